"""Covariance matrices of sequences of equal or unequal length."""

import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from spdtorch.linalg.backends.batching import map_batch, map_chunks
from spdtorch.linalg.interop.hermitian import as_complex, hermitian, to_complex
from spdtorch.linalg.interop.tracing import opaque, public, tracked
from spdtorch.linalg.products import gram, identity
from spdtorch.linalg.routes import backend_for
from spdtorch.linalg.validation import as_floats, clearly_finite, require, validated
from spdtorch.runtime.errors import OptionError

Shrinkage = float | str | None
_TOO_SHORT = "a covariance needs at least 2 frames"


def _side_by_side(x: Tensor) -> Tensor:
    """Return each complex feature as two real ones. Their covariance holds half of each term twice."""
    return torch.view_as_real(as_complex(x)).flatten(-2)


@public
@hermitian(x=_side_by_side, result=lambda real: 2 * to_complex(real).mT.contiguous())
def covariance(
    x: Tensor | Sequence[Tensor],
    lengths: Tensor | Sequence[int] | None = None,
    *,
    mask: Tensor | None = None,
    window: int | None = None,
    step: int = 1,
    shrinkage: Shrinkage = None,
    check: bool = True,
) -> Tensor:
    """Return ``sum((x_t - mean) (x_t - mean)^H) / (frames - 1)``: ``(..., frames, F) -> (..., F, F)``.

    Args:
        x: Sequences, or a list of tensors ``(frames, F)`` of any lengths.
        lengths: ``(...)``, the leading frames that count. The rest may hold anything, NaN too.
        mask: ``(..., frames)``, True for the frames that count; in place of ``lengths``.
        window: Take a covariance of every ``window`` frames, ``step`` apart: ``(..., windows, F, F)``.
        shrinkage: Return ``(1 - s) C + s trace(C) / F I``, with ``s`` given in [0, 1] or estimated for
            each sequence by ``"ledoit_wolf"`` or ``"oas"``, as scikit-learn estimates it; for complex
            sequences, from their real and imaginary parts side by side, as pyRiemann does.
        check: Refuse fewer than two frames and values that are not finite. This synchronises a GPU.

    It stays accurate when the mean is far larger than the spread.

    >>> covariance(torch.tensor([[[0.0], [2.0], [9.0]], [[1.0], [2.0], [3.0]]]), lengths=[2, 3]).flatten()
    tensor([2., 1.])
    """
    is_amount = isinstance(shrinkage, Real | torch.SymFloat) and 0 <= shrinkage <= 1
    if not (is_amount or shrinkage in (None, "ledoit_wolf", "oas")):
        raise OptionError(
            f"shrinkage must be a Python number in [0, 1], 'ledoit_wolf' or 'oas', not {shrinkage!r}"
        )
    if window is None and step != 1:
        raise OptionError("step is the distance between windows: give window too")
    if isinstance(x, list | tuple):
        if lengths is not None or mask is not None or window is not None:
            raise OptionError(
                "a list of sequences takes no lengths, mask or window: pass one tensor for those"
            )
        result = _of_list([as_floats(sequence) for sequence in x], shrinkage)
    else:
        result = _of_tensor(as_floats(x), shrinkage, lengths, mask, window, step, check)
    if not check or clearly_finite(result):
        return result
    return validated(result, result.diagonal(0, -2, -1).amax(-1)[..., None, None])


def _of_list(sequences: list[Tensor], shrinkage: Shrinkage) -> Tensor:
    if len({(s.shape[1:], s.dtype) for s in sequences}) != 1 or sequences[0].ndim != 2:
        raise OptionError("expected one or more tensors (frames, features) with the same features and dtype")
    first, sizes = sequences[0], [s.shape[0] for s in sequences]
    if min(sizes) < 2:
        raise OptionError(f"{_TOO_SHORT}, and sequence {sizes.index(min(sizes))} has {min(sizes)}")
    if tracked(*sequences) or not first.is_cpu:
        return _of_tensor(pad_sequence(sequences, batch_first=True), shrinkage, sizes)
    n, lengths = first.shape[1], torch.tensor(sizes, device="cpu")
    fused = None if shrinkage == "ledoit_wolf" else backend_for(first).fused_covariance(first.dtype)

    def of_chunk(indices: Tensor, lengths: Tensor) -> list[Tensor]:
        part = sequences[int(indices[0]) : int(indices[-1]) + 1]
        if fused:
            return [_shrink(fused(torch.cat(part), lengths.cumsum(0) - lengths, lengths), lengths, shrinkage)]
        if n * int(lengths.max()) < 2**14:  # padding short sequences costs less than a call for each
            return [_of_tensor(pad_sequence(part, batch_first=True), shrinkage, lengths)]
        return [torch.stack([_plain(sequence, None, shrinkage) for sequence in part])]

    item_bytes = max(*sizes, n) * n * first.element_size()
    cost = sum(sizes) * n * (n + 80) // 8  # in the units of `batching.work`
    indices = torch.arange(len(sizes), device="cpu")
    return map_chunks(of_chunk, indices, lengths, item_bytes=item_bytes, cost=cost, least=1)[0]


def _of_tensor(
    x: Tensor,
    shrinkage: Shrinkage,
    lengths: Tensor | Sequence[int] | None,
    mask: Tensor | None = None,
    window: int | None = None,
    step: int = 1,
    check: bool = False,
) -> Tensor:
    if x.ndim < 2 or x.shape[-1] == 0:
        raise OptionError(f"expected sequences of shape (..., frames, features), not {tuple(x.shape)}")
    batch, (frames, n) = x.shape[:-2], x.shape[-2:]
    if frames < 2:
        raise OptionError(f"{_TOO_SHORT}, not {frames}")
    whole = not isinstance(window, float) and not isinstance(step, float)
    if window is not None and not (whole and 2 <= window <= frames and step >= 1):
        raise OptionError(
            f"need integers 2 <= window <= {frames} frames and step >= 1, not {window} and {step}"
        )
    lengths, mask = _valid_frames(x, lengths, mask, check)
    plain = tracked(x, *(t for t in (lengths, mask) if t is not None))
    # Ledoit-Wolf shrinkage needs the centred frames, which a fused kernel does not keep.
    fused = None if plain or shrinkage == "ledoit_wolf" else backend_for(x).fused_covariance(x.dtype)
    if lengths is not None and (window is not None or not fused):
        mask = torch.arange(frames, device=x.device) < lengths[..., None]

    if fused and mask is None:  # every sequence or window is a range of rows in one table of frames
        table = x.reshape(-1, n).contiguous()
        starts = torch.arange(0, table.shape[0], frames, device=x.device).view(batch)
        if window is not None:
            starts = starts[..., None] + torch.arange(0, frames - window + 1, step, device=x.device)
        sizes = torch.full_like(starts, window or frames) if lengths is None else lengths.clamp(0, frames)

        def of_ranges(starts: Tensor, sizes: Tensor) -> list[Tensor]:
            return [_shrink(fused(table, starts, sizes), sizes, shrinkage)]

        temporary = 1 if shrinkage is None else n * n * x.element_size()  # the kernel itself needs no chunks
        return map_batch(of_ranges, starts.shape, starts, sizes, item_bytes=temporary, least=1)[0]

    if window is not None:
        x, mask = x.unfold(-2, window, step).mT, None if mask is None else mask.unfold(-1, window, step)
    if mask is not None and check:
        enough = require(mask.sum(-1) >= 2, f"{_TOO_SHORT} that count")
        mask = mask & enough[..., None] if opaque(mask) else mask
    if plain:
        return _plain(x, mask, shrinkage)

    def of_chunk(x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        if not fused or mask is None:
            return [_plain(x, mask, shrinkage)]
        sizes = mask.sum(-1)
        return [_shrink(fused(x[mask], sizes.cumsum(0) - sizes, sizes), sizes, shrinkage)]

    inputs = [x] if mask is None else [x, mask]
    if window is not None and math.prod(batch) > 1:
        # Flattening overlapping windows would copy them all at once.
        rows = [t.reshape(-1, *t.shape[len(batch) :]) for t in inputs]
        (result,) = map_chunks(lambda *part: map_batch(of_chunk, part[0].shape[:2], *part), *rows)
        return result.unflatten(0, batch)
    return map_batch(of_chunk, x.shape[:-2], *inputs, item_bytes=max(x.shape[-2:]) * n * x.element_size())[0]


def _valid_frames(
    x: Tensor, lengths: Tensor | Sequence[int] | None, mask: Tensor | None, check: bool
) -> tuple[Tensor | None, Tensor | None]:
    if lengths is not None:
        if mask is not None:
            raise OptionError("give lengths or mask, not both")
        lengths = torch.as_tensor(lengths, device=x.device)
        if lengths.shape != x.shape[:-2] or (lengths.is_floating_point() and lengths.numel()):
            raise OptionError(
                f"lengths must be integers of shape {tuple(x.shape[:-2])}, one for each sequence"
            )
        lengths = lengths.long()
        if check:
            fits = (lengths >= 2) & (lengths <= x.shape[-2])
            lengths = lengths * require(fits, f"{_TOO_SHORT}, and a length cannot exceed the tensor's")
    if mask is not None:
        mask = torch.as_tensor(mask, device=x.device)
        if mask.dtype != torch.bool or mask.shape != x.shape[:-1]:
            raise OptionError(f"mask must be booleans of shape {tuple(x.shape[:-1])}, one for each frame")
    return lengths, mask


def _plain(x: Tensor, mask: Tensor | None, shrinkage: Shrinkage) -> Tensor:
    keep = None if mask is None else mask[..., None]
    lengths = x.new_full(x.shape[:-2], x.shape[-2]) if mask is None else mask.sum(-1).to(x.dtype)
    frames = lengths[..., None, None]
    x = x if keep is None else x.where(keep, 0)
    for _ in range(2):  # the second pass removes the rounding error of a large mean
        x = x - x.sum(-2, keepdim=True) / frames
        x = x if keep is None else x.where(keep, 0)
    return _shrink(gram(x.mT) / (frames - 1).clamp_min(0), lengths, shrinkage, x)


def _shrink(result: Tensor, lengths: Tensor, shrinkage: Shrinkage, centred: Tensor | None = None) -> Tensor:
    if shrinkage is None:
        return result
    n, frames, eye = result.shape[-1], lengths[..., None, None].to(result.dtype), identity(result)
    level = result.diagonal(0, -2, -1).mean(-1)[..., None, None]
    if not isinstance(shrinkage, str):
        return (1 - shrinkage) * result + shrinkage * level * eye
    unit = level.masked_fill(level == 0, 1)  # fourth powers would overflow in the data's own units
    spread = (result / unit - eye).square().sum((-2, -1), keepdim=True)
    if centred is None or shrinkage == "oas":
        noise = (spread + n + n * n) / (frames + 1)
    else:
        norms = centred.square().sum(-1, keepdim=True) / unit * (frames / (frames - 1))
        noise = (norms.square().sum(-2, keepdim=True) / frames - spread - n) / frames
    amount = (noise / spread.masked_fill(spread == 0, 1)).clamp(0, 1)
    return (1 - amount) * result + amount * level * eye
