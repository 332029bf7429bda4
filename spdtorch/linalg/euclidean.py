"""Tables of Euclidean distances, by matrix products.

``|u - v|^2 = |u|^2 + |v|^2 - 2 u.v`` loses near pairs to rounding, so those are redone from their difference. Where
finding them would make a GPU wait, each row is instead cut into slices of so few bits that their products are exact
(Ozaki et al. 2012). Only products with the small remainder are then rounded.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from spdtorch.linalg.backends.batching import map_tiles
from spdtorch.linalg.interop.tracing import opaque, public, tracked
from spdtorch.linalg.pairs import TOLERANCE, Operand, TermsOfSet, all_pairs, over_pairs, root
from spdtorch.linalg.products import gram, squared_norm, symmetrise
from spdtorch.linalg.routes import backend_for
from spdtorch.linalg.validation import EPS, as_floats
from spdtorch.runtime.errors import OptionError


def _slices(rows: Tensor) -> list[Tensor]:
    """Return float64 rows that add up to ``rows`` ``(N, K)``. Products of all but the last are exact."""
    if rows.dtype == torch.float32:  # float64 has twice the bits already
        return [rows.double()]
    bits = (48 - math.ceil(math.log2(rows.shape[1]))) // 2  # K products and their sums fit a mantissa
    unit = rows.detach().abs().amax(-1, keepdim=True).clamp_min(1e-150).log2().ceil().exp2()
    parts = []
    for _ in range(2):
        unit = unit * 2.0**-bits
        parts.append((rows.detach() / unit).round_().mul_(unit))
        rows = rows - parts[-1]
    return [*parts, rows]


def _gap_products(u: tuple[Tensor, Tensor], v: tuple[Tensor, Tensor]) -> Tensor:
    """Return the table of ``(u[0]_i - v[0]_j) . (u[1]_i - v[1]_j)``."""
    own = torch.linalg.vecdot(*u)[:, None] + torch.linalg.vecdot(*v)
    if u[0] is u[1]:
        return own.sub(gram(u[0], v[0]), alpha=2)
    return own - gram(u[0], v[1]) - gram(u[1], v[0])


def _sliced_squared_distances(u: list[Tensor], v: list[Tensor]) -> Tensor:
    """Return the table of ``|u_i - v_j|^2`` in float64, from the rows' `_slices`."""
    if len(u) == 1:
        return _gap_products((u[0], u[0]), (v[0], v[0]))

    def terms(high: Tensor, low: Tensor, rest: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The square of a sum of three, largest terms first."""
        return [(high, high), (high, 2 * low), (low, low), (torch.add(rest, high + low, alpha=2), rest)]

    first, *others = map(_gap_products, terms(*u), terms(*v))
    return sum(others, first)


def _fingerprints(x: Tensor) -> Tensor:
    """Return a 64-bit hash of each of ``x`` ``(N, ...)``. Integer sums do not depend on their order."""
    words = (x.detach().flatten(1) + 0.0).contiguous().view(torch.int32)  # the sum turns -0 into 0
    position = torch.arange(1, words.shape[1] + 1, device=x.device) * 0x1E3779B97F4A7C15
    return (words * ((position ^ (position >> 29)) * 0x3F58476D1CE4E5B9 | 1)).sum(-1)


def _squared_gaps(a: Operand, b: Operand) -> Tensor:
    return (a.vector - b.vector).double().square().sum(-1)


def _squares_leave_range(rows: Tensor) -> bool:
    """Whether float32 may not hold the squared differences of these rows, as in MEG's units."""
    low, high = map(float, torch.linalg.vector_norm(rows.detach(), dim=-1).aminmax())
    return low < 1e-10 or high > 1e18


Tile = Callable[[slice, slice], Tensor]  # the squared distances for some rows and columns of a table


def _by_exact_products(sets: list[TermsOfSet]) -> Tile:
    """These need not look for near pairs."""
    prepared = [(_slices(terms["vector"]), _fingerprints(terms["matrix"])) for terms in sets]
    (left, left_marks), (right, right_marks) = prepared[0], prepared[-1]

    def tile(rows: slice, columns: slice) -> Tensor:
        table = _sliced_squared_distances([x[rows] for x in left], [x[columns] for x in right])
        zero = (left_marks[rows, None] == right_marks[columns]) | (table < 0)
        table = table - table.detach() * zero
        return symmetrise(table) if len(sets) == 1 and rows == columns else table

    return tile


def _by_one_product(sets: list[TermsOfSet]) -> Tile:
    """Near pairs are found, and redone from their difference."""
    a, b = sets[0], sets[-1]
    centre = b["vector"].detach().mean(0).nan_to_num_(0, 0, 0)  # what all rows share would only cancel
    centred, eps = [terms["vector"] - centre for terms in sets], EPS[centre.dtype]
    squares = [squared_norm(x.unsqueeze(-2)) for x in centred]
    margin, noise = 8 * eps / TOLERANCE[centre.dtype], eps * float(centre.square().sum())

    def tile(rows: slice, columns: slice) -> Tensor:
        diagonal = len(sets) == 1 and rows == columns
        norms = squares[0][rows, None] + squares[-1][columns]
        table = torch.add(norms, gram(centred[0][rows], None if diagonal else centred[-1][columns]), alpha=-2)
        slack = torch.sub(table.detach(), norms.detach(), alpha=margin)
        if diagonal:
            table.fill_diagonal_(0)
            slack.fill_diagonal_(torch.inf)
        if not slack.min() > noise:
            i, j = (slack <= noise).nonzero(as_tuple=True)
            exact = over_pairs(_squared_gaps, Operand(a, i + rows.start), Operand(b, j + columns.start))
            table.index_put_((i, j), exact.to(table.dtype))
        return table

    return tile


def flat_pairs(sets: list[TermsOfSet], squared: bool, check: bool) -> Tensor:
    """Return Euclidean distances within one set or between two. A ``vector`` ``(N, K)`` stands for its ``matrix``."""
    u, v, alone = sets[0]["vector"], sets[-1]["vector"], len(sets) == 1

    def finish(table: Tensor) -> Tensor:
        return (table if squared else root(table)).to(u.dtype)

    if opaque(u, v) or u.numel() == 0 or v.numel() == 0:
        return finish(all_pairs(_squared_gaps, sets[0], None if alone else sets[1], check))
    if not (check or u.is_cpu):
        tile = _by_exact_products(sets)
    elif u.dtype == torch.float32 and any(_squares_leave_range(terms["vector"]) for terms in sets):
        wide = [{**terms, "vector": terms["vector"].double()} for terms in sets]
        return flat_pairs(wide, squared, check).float()
    elif not tracked(u, v) and (by_differences := backend_for(u).fused_distances(u, v)):
        return by_differences(u, v, squared)
    else:
        tile = _by_one_product(sets)
    if tracked(u, v):
        return finish(tile(slice(0, len(u)), slice(0, len(v))))
    return map_tiles(lambda rows, columns: finish(tile(rows, columns)), u, None if alone else v)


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
    return flat_pairs([{"vector": x, "matrix": x[:, None]} for x in sets], squared, check)
