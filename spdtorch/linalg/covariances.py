"""Covariance matrices of sequences of equal or unequal length."""

from collections.abc import Sequence

import torch
from torch import Tensor

from spdtorch.linalg.batching import map_batch
from spdtorch.linalg.cholesky import identity
from spdtorch.linalg.products import gram
from spdtorch.linalg.tracing import opaque, public, tracked
from spdtorch.linalg.validation import as_floats, require, validated
from spdtorch.runtime.errors import OptionError

Shrinkage = float | str | None
_ESTIMATORS = ("ledoit_wolf", "oas")


@public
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
    """Return ``sum((x_t - mean) (x_t - mean)^T) / (frames - 1)``: ``(..., frames, F) -> (..., F, F)``.

    Args:
        x: Sequences, or a list of tensors ``(frames, F)`` of any lengths.
        lengths: ``(...)``, the leading frames that count. The rest may hold anything, NaN too.
        mask: ``(..., frames)``, True for the frames that count; in place of ``lengths``.
        window: Take a covariance of every ``window`` frames, ``step`` apart: ``(..., windows, F, F)``.
        shrinkage: Return ``(1 - s) C + s trace(C) / F I``, with ``s`` given in [0, 1] or estimated for
            each sequence by ``"ledoit_wolf"`` or ``"oas"``, as scikit-learn estimates it.
        check: Refuse fewer than two frames and values that are not finite. This synchronises a GPU.

    It stays accurate when the mean is far larger than the spread.

    >>> covariance(torch.tensor([[[0.0], [2.0], [9.0]], [[1.0], [2.0], [3.0]]]), lengths=[2, 3]).flatten()
    tensor([2., 1.])
    """
    if shrinkage not in (None, *_ESTIMATORS) and (isinstance(shrinkage, str) or not 0 <= shrinkage <= 1):  # type: ignore[operator]
        raise OptionError(f"shrinkage must be in [0, 1], 'ledoit_wolf' or 'oas', not {shrinkage!r}")
    if isinstance(x, list | tuple):
        if lengths is not None or mask is not None:
            raise OptionError("a list of sequences has its own lengths: drop lengths and mask")
        x, lengths = _pad(x)
    x = as_floats(x)  # type: ignore[arg-type]
    if x.ndim < 2 or x.shape[-1] == 0:
        raise OptionError(f"expected sequences of shape (..., frames, features), not {tuple(x.shape)}")
    mask = _frames_that_count(x, lengths, mask, check)
    if window is not None:
        if not 2 <= window <= x.shape[-2] or step < 1:
            raise OptionError(f"need 2 <= window <= {x.shape[-2]} frames and step >= 1, not {window} and {step}")
        x = x.unfold(-2, window, step).mT
        mask = None if mask is None else mask.unfold(-1, window, step)
    if x.shape[-2] < 2:
        raise OptionError(f"a covariance needs at least 2 frames, not {x.shape[-2]}")
    if mask is not None and check:
        enough = require(mask.sum(-1) >= 2, "a covariance needs at least 2 frames that count")
        mask = mask & enough[..., None] if opaque(mask) else mask

    def estimate(x: Tensor, mask: Tensor | None = None) -> list[Tensor]:
        return [_estimate(x, mask, shrinkage)]

    inputs = [x] if mask is None else [x, mask]
    (result,) = estimate(*inputs) if tracked(*inputs) else map_batch(estimate, x.shape[:-2], *inputs)
    # Any NaN or overflow shows in the trace.
    return validated(result, result.diagonal(0, -2, -1).mean(-1)[..., None, None]) if check else result


def _pad(sequences: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
    sequences = [as_floats(sequence) for sequence in sequences]
    if len({(s.shape[1:], s.dtype) for s in sequences}) != 1 or sequences[0].ndim != 2:
        raise OptionError("expected one or more tensors (frames, features) with the same features and dtype")
    return torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True), [len(s) for s in sequences]


def _frames_that_count(
    x: Tensor, lengths: Tensor | Sequence[int] | None, mask: Tensor | None, check: bool
) -> Tensor | None:
    if lengths is not None:
        if mask is not None:
            raise OptionError("give lengths or mask, not both")
        lengths = torch.as_tensor(lengths, device=x.device)
        if lengths.shape != x.shape[:-2] or (lengths.is_floating_point() and lengths.numel()):
            raise OptionError(f"lengths must be integers of shape {tuple(x.shape[:-2])}, one for each sequence")
        if check:
            lengths = lengths * require(lengths <= x.shape[-2], f"a length exceeds the {x.shape[-2]} frames")
        return torch.arange(x.shape[-2], device=x.device) < lengths[..., None]
    if mask is not None:
        mask = torch.as_tensor(mask, device=x.device)
        if mask.dtype != torch.bool or mask.shape != x.shape[:-1]:
            raise OptionError(f"mask must be booleans of shape {tuple(x.shape[:-1])}, one for each frame")
    return mask


def _estimate(x: Tensor, mask: Tensor | None, shrinkage: Shrinkage) -> Tensor:
    keep = None if mask is None else mask[..., None]
    frames = x.shape[-2] if keep is None else keep.sum(-2, keepdim=True).to(x.dtype)
    x = x if keep is None else x.where(keep, 0)
    for _ in range(2):  # the second pass removes the rounding error of a large mean
        x = x - x.sum(-2, keepdim=True) / frames
        x = x if keep is None else x.where(keep, 0)
    result = gram(x.mT) / (frames - 1)
    if shrinkage is None:
        return result

    n = x.shape[-1]
    level = result.diagonal(0, -2, -1).mean(-1)[..., None, None]
    if not isinstance(shrinkage, str):
        return (1 - shrinkage) * result + shrinkage * level * identity(result)
    unit = level.masked_fill(level == 0, 1)  # fourth powers would overflow in the data's own units
    spread = (result / unit - identity(result)).square().sum((-2, -1), keepdim=True)
    if shrinkage == "oas":
        noise = (spread + n + n * n) / (frames + 1)
    else:
        norms = x.square().sum(-1, keepdim=True) / unit * (frames / (frames - 1))
        noise = (norms.square().sum(-2, keepdim=True) / frames - spread - n) / frames
    amount = (noise / spread.masked_fill(spread == 0, 1)).clamp(0, 1)
    return (1 - amount) * result + amount * level * identity(result)
