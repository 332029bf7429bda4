"""The one place that picks an algorithm for a function of symmetric matrices, and vouches for the result."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from spdtorch.linalg import eigen
from spdtorch.linalg.batching import map_chunks
from spdtorch.linalg.products import symmetrise
from spdtorch.linalg.scalars import evaluate
from spdtorch.linalg.tracing import operator
from spdtorch.linalg.validation import EPS, examine, refuse, well_formed


def _shapes(x, p, factor, name, method, check, bounds, vectors):
    rows = x.shape[-1] if vectors else 0
    return x.new_empty(x.shape), x.new_empty(*x.shape[:-2], rows), x.new_empty(*x.shape[:-2], rows, x.shape[-1])


@operator(
    "(Tensor x, Tensor? p, Tensor? factor, str name, str method, bool check, float[]? bounds, bool vectors)"
    " -> (Tensor, Tensor, Tensor)",
    _shapes,
)
def spectral(x, p, factor, name, method, check, bounds, vectors):
    shape = x.shape
    batch, n = shape[:-2], shape[-1]
    x = x.reshape(-1, n, n)

    def run(x, p=None):
        ok = well_formed(x)
        w, v = eigen.eigh(symmetrise(x).nan_to_num(0, 0, 0))
        return eigen.compose(evaluate(name, w, p), v), w, v, ok

    y, w, v, ok = map_chunks(run, x, *([] if p is None else [p.reshape(-1)]))
    if check:
        if name != "exp":
            ok &= w.amin(-1) > 4 * EPS[x.dtype] * w.amax(-1)
        if not ok.all():
            examine(x[~ok], (~ok).nonzero(), batch, name != "exp")
    if not vectors:
        w, v = w[:, :0], v[:, :0]
    return y.contiguous().view(shape), w.contiguous().view(*batch, w.shape[1]), v.contiguous().view(*batch, v.shape[1], n)


def eigenvalues(x: Tensor) -> Tensor:
    return torch.linalg.eigvalsh(x)
