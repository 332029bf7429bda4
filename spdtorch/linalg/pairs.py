"""A formula over many pairs of matrices, a chunk of pairs at a time."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from spdtorch.linalg.backends.batching import is_small, map_batch, split
from spdtorch.linalg.interop.tracing import opaque, tracked
from spdtorch.linalg.validation import EPS
from spdtorch.runtime.devices import run_chunked
from spdtorch.runtime.errors import MatrixError, OptionError
from spdtorch.runtime.memory import chunks
from spdtorch.runtime.threads import thread_map

TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-5}  # the relative error allowed in a squared distance
_COPIES, _RECORDED_COPIES = 16, 32  # float64 matrices that a formula holds for a pair; and under autograd


@dataclass
class Operand:
    """One side of a list of pairs: named ``terms`` ``(N, ...)`` of N matrices, and which of the N each pair takes.

    Reading a term as an attribute gathers it for the pairs, so a formula copies only what it uses. The term
    ``matrix`` is the caller's input.

    >>> Operand({"matrix": torch.tensor([[[1.0]], [[2.0]]])}, torch.tensor([1, 1, 0])).matrix.flatten()
    tensor([2., 2., 1.])
    """

    terms: dict[str, Tensor]
    rows: Tensor | range
    check: bool = False  # whether a formula may wait for a GPU

    @property
    def count(self) -> int:
        return len(self.rows) if isinstance(self.rows, range) else self.rows.shape[0]

    def __getattr__(self, name: str) -> Tensor:
        if name not in self.__dict__.get("terms", ()):
            raise AttributeError(name)
        return self.gather(self.terms[name])

    def gather(self, values: Tensor) -> Tensor:
        """Turn a value for each matrix into a value for each pair."""
        if isinstance(self.rows, range):
            return values if self.count == values.shape[0] else values[self.rows.start : self.rows.stop]
        if values.shape[0] == 1:  # one matrix against many
            return values.expand(self.count, *values.shape[1:])
        return values.index_select(0, self.rows)

    @property
    def index(self) -> Tensor:
        if isinstance(self.rows, range):
            return torch.arange(self.rows.start, self.rows.stop, device=self.terms["matrix"].device)
        return self.rows

    def select(self, pairs: Tensor | slice) -> "Operand":
        return self.with_rows(self.rows[pairs] if isinstance(pairs, slice) else self.index[pairs])

    def repeated(self, rows: Tensor) -> "Operand":
        """`with_rows` for its own, broadcast. A range that they do not repeat is kept, since it needs no copies."""
        is_kept = isinstance(self.rows, range) and self.count == rows.numel()
        return self if is_kept else self.with_rows(rows.flatten())

    def with_rows(self, rows: Tensor | range) -> "Operand":
        return Operand(self.terms, rows, self.check)


class Estimate(NamedTuple):
    """A squared distance from a formula whose terms may cancel, and its rounding error in units of eps."""

    squared: Tensor
    error: Tensor

    def is_accurate(self, dtype: torch.dtype) -> Tensor:
        """Which pairs are within the `TOLERANCE` for matrices of this precision."""
        return self.squared > self.error * (EPS[self.squared.dtype] / TOLERANCE[dtype])


TermsOfSet = dict[str, Tensor]
Formula = Callable[[Operand, Operand], Tensor]


def root(squared: Tensor) -> Tensor:
    """A square root whose gradient at zero is zero."""
    if not tracked(squared):
        return squared.relu().sqrt_()
    zero = squared <= 0
    return squared.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


def quick_or_exact(
    quick: Callable[[Operand, Operand], Estimate], exact: Formula, a: Operand, b: Operand
) -> Tensor:
    """Give each pair its ``quick`` estimate if that is known to be accurate, or else the ``exact`` one."""
    matrices = a.terms["matrix"]
    if opaque(matrices) or not (a.check or matrices.is_cpu):
        return exact(a, b)
    estimate = quick(a, b)
    rest = ~estimate.is_accurate(matrices.dtype)
    if not rest.any():
        return estimate.squared
    return estimate.squared.masked_scatter(rest, exact(a.select(rest), b.select(rest)))


def _zero_where_equal(squared: Tensor, a: Operand, b: Operand) -> Tensor:
    """Remove the distance that rounding leaves between equal matrices, and keep the derivatives."""
    if opaque(squared) or not squared.is_cpu:
        return squared - squared.detach() * (a.matrix == b.matrix).all((-2, -1))
    first, second = (side.gather(side.terms["matrix"].detach()[:, -1, 0]) for side in (a, b))
    equal = first == second  # one entry tells most matrices apart
    if not equal.any():
        return squared
    equal = equal.masked_scatter(equal, (a.select(equal).matrix == b.select(equal).matrix).all((-2, -1)))
    return squared - squared.detach() * equal


def over_pairs(formula: Formula, a: Operand, b: Operand) -> Tensor:
    """Apply ``formula`` to the listed pairs, holding a chunk of them at a time, in the backward pass too."""

    def some(chunk: slice, *_: Tensor) -> Tensor:
        pairs = a.select(chunk), b.select(chunk)
        return _zero_where_equal(formula(*pairs), *pairs)

    terms, count = (*a.terms.values(), *b.terms.values()), a.count
    matrix_bytes = 8 * math.prod(a.terms["matrix"].shape[1:])
    free_size = isinstance(count, torch.SymInt)  # as torch.export leaves it; any test of it would fix it
    if free_size or count < 2 or is_small(count * matrix_bytes, _RECORDED_COPIES):
        return _zero_where_equal(formula(a, b), a, b)
    if tracked(*terms):
        pieces = chunks(count, _RECORDED_COPIES * matrix_bytes)
        if len(pieces) > 1 and not opaque(*terms):
            return torch.cat([checkpoint(some, piece, *terms, use_reentrant=False) for piece in pieces])
        parts = [some(piece) for piece in pieces]
    elif terms[0].is_cpu:
        parts = thread_map(some, split(count, matrix_bytes))
    else:
        parts = list(run_chunked(some, count, _COPIES * matrix_bytes, terms[0].device))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _operand(terms: TermsOfSet, check: bool) -> Operand:
    """Return all of a batch of matrices, in order. ``terms`` have its shape before their own."""
    batch = terms["matrix"].shape[:-2]
    count = math.prod(batch)
    if len(batch) != 1:
        terms = {name: term.reshape(count, *term.shape[len(batch) :]) for name, term in terms.items()}
    rows = torch.arange(count, device=terms["matrix"].device) if opaque(terms["matrix"]) else range(count)
    return Operand(terms, rows, check)


def matched_pairs(formula: Formula, a: TermsOfSet, b: TermsOfSet, check: bool) -> Tensor:
    """Return ``formula`` for two batches that broadcast, in the shape that they broadcast to."""
    left, right = _operand(a, check), _operand(b, check)
    shape, other = a["matrix"].shape[:-2], b["matrix"].shape[:-2]
    if opaque(a["matrix"], b["matrix"]) or shape != other:
        rows, columns = torch.broadcast_tensors(left.index.view(shape), right.index.view(other))
        shape = rows.shape
        left, right = left.repeated(rows), right.repeated(columns)
    return over_pairs(formula, left, right).view(shape)


def in_chunks(function: Callable[..., Tensor], *matrices: Tensor, item_bytes: int = 0) -> Tensor:
    """Apply ``function`` a chunk of the batch at a time, so that all its steps run in the cache and on all cores.

    That is for like batches, beside single matrices. In others, a matrix would be factorised again and again.
    """
    batches = [x for x in matrices if x.ndim > 2]
    if tracked(*matrices) or len({x.shape for x in batches}) != 1:
        return function(*matrices)

    def some(*parts: Tensor) -> list[Tensor]:
        remaining = iter(parts)
        return [function(*(next(remaining) if x.ndim > 2 else x for x in matrices))]

    batch, cost = batches[0].shape[:-2], batches[0].nbytes  # at least a unit of work a byte
    with suppress(MatrixError, OptionError):  # the whole batch raises it again, with its own positions
        return map_batch(some, batch, *batches, item_bytes=item_bytes, cost=cost)[0]
    return function(*matrices)


def all_pairs(formula: Formula, a: TermsOfSet, b: TermsOfSet | None, check: bool) -> Tensor:
    """Return the table ``(..., N, M)`` of ``formula``, for batches ``(..., N)`` and ``(..., M)``.

    Without ``b`` it is that of ``a`` against itself: symmetric, with a zero diagonal.
    """
    first, second = _operand(a, check), _operand(b or a, check)
    rows, columns = first.index.view(a["matrix"].shape[:-2]), second.index.view((b or a)["matrix"].shape[:-2])
    width = columns.shape[-1]

    def band(part: slice) -> Tensor:
        height = part.stop - part.start
        i, j = torch.triu_indices(height, width, part.start + 1 if b is None else -height, device=rows.device)
        left, right = torch.broadcast_tensors(
            rows[..., part].index_select(-1, i), columns.index_select(-1, j)
        )
        values = over_pairs(formula, first.with_rows(left.flatten()), second.with_rows(right.flatten()))
        values = values.view(left.shape)
        if b is None:
            values = values.new_zeros(*left.shape[:-1], height * width).index_copy(-1, i * width + j, values)
        return values.unflatten(-1, (height, width))

    # A pair's indices and results take a few numbers, so even their list is made a band of rows at a time.
    parts = chunks(rows.shape[-1], 8 * _RECORDED_COPIES * columns.numel()) or [slice(0, 0)]
    table = torch.cat([band(part) for part in parts], -2)
    return table + table.mT if b is None else table
