"""Euclidean distances by matrix products that do not cancel, for a device on which no value may be read.

``|u - v|^2 = |u|^2 + |v|^2 - 2 u.v`` loses near pairs to rounding, and finding those pairs would make a GPU wait.
So each row is cut into slices of so few bits that their products are exact (Ozaki et al. 2012). Only products with
the small remainder are rounded.
"""

import math

import torch
from torch import Tensor

from spdtorch.linalg.products import gram


def slices(rows: Tensor) -> list[Tensor]:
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


def sliced_squared_distances(u: list[Tensor], v: list[Tensor]) -> Tensor:
    """Return the table of ``|u_i - v_j|^2`` in float64, from the rows' `slices`."""
    if len(u) == 1:
        return _gap_products((u[0], u[0]), (v[0], v[0]))

    def terms(high: Tensor, low: Tensor, rest: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The square of a sum of three, largest terms first."""
        return [(high, high), (high, 2 * low), (low, low), (torch.add(rest, high + low, alpha=2), rest)]

    first, *others = map(_gap_products, terms(*u), terms(*v))
    return sum(others, first)


def fingerprints(x: Tensor) -> Tensor:
    """Return a 64-bit hash of each of ``x`` ``(N, ...)``. Integer sums do not depend on their order."""
    words = (x.detach().flatten(1) + 0.0).contiguous().view(torch.int32)  # the sum turns -0 into 0
    position = torch.arange(1, words.shape[1] + 1, device=x.device) * 0x1E3779B97F4A7C15
    return (words * ((position ^ (position >> 29)) * 0x3F58476D1CE4E5B9 | 1)).sum(-1)
