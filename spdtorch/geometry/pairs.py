"""Tables over all pairs of two sets, a chunk of pairs at a time."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from spdtorch.geometry.operand import Operand
from spdtorch.linalg.backends.batching import Tensors, map_tiles, split
from spdtorch.linalg.constants import constant
from spdtorch.linalg.differences import distances_by_differences, prefers_differences
from spdtorch.linalg.interop.tracing import opaque, public, readable, tracked
from spdtorch.linalg.products import gram, symmetrise
from spdtorch.linalg.sliced import fingerprints, sliced_squared_distances, slices
from spdtorch.linalg.validation import EPS, as_floats
from spdtorch.runtime.devices import run_chunked
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.memory import chunks, get_budget
from spdtorch.runtime.threads import thread_map

Formula = Callable[[Operand, Operand], Tensor]
TermsOfSet = dict[str, Tensor]

TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-5}  # the relative error allowed in a squared distance
_FEW_PAIRS = 2**12


def root(squared: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero."""
    if not tracked(squared):
        return squared.relu().sqrt_()
    zero = squared <= 0
    return squared.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def zero_where_equal(squared: Tensor, a: Operand, b: Operand) -> Tensor:
    """Remove the distance that rounding leaves between equal matrices, and keep the derivatives."""
    if not opaque(squared) and squared.is_cpu and not (a.corners() == b.corners()).any():
        return squared  # one entry tells most matrices apart
    return squared - squared.detach() * (a.matrix == b.matrix).all((-2, -1))


def over_pairs(function: Formula, a: Operand, b: Operand) -> Tensor:
    """Apply ``function`` to the listed pairs, holding a chunk of them at a time, in the backward pass too."""

    def some(chunk: slice, *_: Tensor) -> Tensor:
        return function(a.select(chunk), b.select(chunk))

    inputs, count = (*a.terms.values(), *b.terms.values()), len(a)
    size = math.prod(a.terms["matrix"].shape[1:])
    if count < 2 or count * size * 256 < min(2**25, get_budget()):
        return function(a, b)
    if tracked(*inputs):
        pieces = chunks(count, 256 * size)
        if len(pieces) > 1 and not opaque(*inputs):
            return torch.cat([checkpoint(some, piece, *inputs, use_reentrant=False) for piece in pieces])
        return torch.cat([some(piece) for piece in pieces])
    if inputs[0].is_cpu:
        return torch.cat(thread_map(some, split(count, 8 * size)))
    return torch.cat(list(run_chunked(some, count, 128 * size, inputs[0].device)))


def _list_pairs(
    _: torch.dtype, device: torch.device, top: int, height: int, width: int, alone: bool
) -> Tensors:
    """Return the row and column of each pair in a band of a table, and its position in the flattened band."""
    i, j = torch.triu_indices(height, width, top + 1 if alone else -height, device=device)
    return i + top, j, i * width + j


_kept_pairs = constant(_list_pairs)


def all_pairs(function: Formula, a: TermsOfSet, b: TermsOfSet | None) -> Tensor:
    """Return the table of ``function``; without ``b``, symmetric with a zero diagonal."""
    x, width = a["matrix"], (b or a)["matrix"].shape[0]

    def band(rows: slice) -> Tensor:
        height = rows.stop - rows.start
        sizes = rows.start, height, width, not b
        i, j, places = (
            _kept_pairs(x, *sizes) if height * width <= _FEW_PAIRS else _list_pairs(x.dtype, x.device, *sizes)
        )
        values = over_pairs(function, Operand(a, i), Operand(b or a, j))
        filled = values if b else values.new_zeros(height * width).index_copy(0, places, values)
        return filled.view(height, width)

    bands = [band(rows) for rows in chunks(x.shape[0], 256 * width) or [slice(0, 0)]]
    table = torch.cat(bands) if len(bands) > 1 else bands[0]
    return table if b else table + table.mT


def _squared_gaps(a: Operand, b: Operand) -> Tensor:
    return zero_where_equal((a.vector - b.vector).double().square().sum(-1), a, b)


def _squares_leave_range(rows: Tensor) -> bool:
    """Whether float32 may not hold the squared differences of these rows, as in MEG's units."""
    low, high = map(float, torch.linalg.vector_norm(rows.detach(), dim=-1).aminmax())
    return low < 1e-10 or high > 1e18


def _whole_or_tiled(tile: Callable[[slice, slice], Tensor], u: Tensor, v: Tensor, alone: bool) -> Tensor:
    return (
        tile(slice(0, len(u)), slice(0, len(v)))
        if tracked(u, v)
        else map_tiles(tile, u, None if alone else v)
    )


def _without_reading(a: TermsOfSet, b: TermsOfSet | None, squared: bool) -> Tensor:
    """`flat_pairs` by a few exact products, which need not look for near pairs."""
    sets = [(slices(terms["vector"]), fingerprints(terms["matrix"])) for terms in ([a, b] if b else [a])]
    (left, left_marks), (right, right_marks) = sets[0], sets[-1]

    def tile(rows: slice, columns: slice) -> Tensor:
        table = sliced_squared_distances([x[rows] for x in left], [x[columns] for x in right])
        zero = (left_marks[rows, None] == right_marks[columns]) | (table < 0)
        table = table - table.detach() * zero
        if not b and rows == columns:
            table = symmetrise(table)
        return (table if squared else root(table)).to(a["vector"].dtype)

    return _whole_or_tiled(tile, a["vector"], (b or a)["vector"], not b)


def flat_pairs(a: TermsOfSet, b: TermsOfSet | None, squared: bool, check: bool) -> Tensor:
    """Return Euclidean distances between two sets' ``vector`` ``(N, K)``, each standing for its ``matrix``."""
    other = b or a
    u, v = a["vector"], other["vector"]
    if opaque(u, v) or not u.numel() * v.numel():
        result = all_pairs(_squared_gaps, a, b)
        return (result if squared else root(result)).to(u.dtype)
    if not readable(check, u, v):
        return _without_reading(a, b, squared)
    if u.dtype == torch.float32 and (_squares_leave_range(u) or (b and _squares_leave_range(v))):
        wide = {**a, "vector": u.double()}, b and {**b, "vector": v.double()}
        return flat_pairs(*wide, squared, check).float()

    if prefers_differences(u, v):
        return distances_by_differences(u, v, squared)

    # |u - v|^2 = |u|^2 + |v|^2 - 2 u.v, by one product. Pairs for which that cancels are redone from u - v.
    centre = v.detach().mean(0).nan_to_num_(0, 0, 0)  # what all rows share would only cancel
    left = u - centre
    right = v - centre if b else left
    left_norms, right_norms = (
        x.square().sum(-1) if tracked(x) else x.norm(dim=-1).square() for x in (left, right)
    )
    margin, noise = 8 * EPS[u.dtype] / TOLERANCE[u.dtype], EPS[u.dtype] * float(centre.square().sum())

    def tile(rows: slice, columns: slice) -> Tensor:
        diagonal = not b and rows == columns
        norms = left_norms[rows, None] + right_norms[columns]
        table = torch.add(norms, gram(left[rows], None if diagonal else right[columns]), alpha=-2)
        slack = torch.sub(table.detach(), norms.detach(), alpha=margin)
        if diagonal:
            table.fill_diagonal_(0)
            slack.fill_diagonal_(torch.inf)
        if not slack.min() > noise:
            i, j = (slack <= noise).nonzero(as_tuple=True)
            exact = over_pairs(_squared_gaps, Operand(a, i + rows.start), Operand(other, j + columns.start))
            table.index_put_((i, j), exact.to(table.dtype))
        return table if squared else root(table)

    return _whole_or_tiled(tile, u, v, not b)


@public
def euclidean_distances(
    u: Tensor, v: Tensor | None = None, squared: bool = False, check: bool = True
) -> Tensor:
    """Return ``|u_i - v_j|`` for rows ``(N, K)`` and ``(M, K)``, by one matrix product: ``(N, M)``.

    Near pairs are recomputed from their difference. Finding them synchronises a GPU; with ``check=False``
    it takes products that do not cancel instead: one in float64 for float32 rows, six for float64 rows.

    >>> euclidean_distances(torch.tensor([[0.0, 0.0], [3.0, 4.0]]))
    tensor([[0., 5.],
            [5., 0.]])
    """
    sets = [as_floats(x) for x in ([u] if v is None else [u, v])]
    if any(x.ndim != 2 or x.shape[1] != u.shape[1] for x in sets):
        raise OptionError(f"expected rows (N, K) and (M, K), not {[tuple(x.shape) for x in sets]}")
    sets = [x.to(torch.promote_types(sets[0].dtype, sets[-1].dtype)) for x in sets]
    a, *b = ({"vector": x, "matrix": x[:, None]} for x in sets)
    return flat_pairs(a, b[0] if b else None, squared, check)
