"""The algorithms for a function of symmetric matrices ``(B, n, n)``, behind one signature.

Each returns ``f(x)``, numbers ``(B, k)`` whose extremes bound the spectrum, and the eigenvectors if it found
them; the numbers are then the eigenvalues. Under ``check`` they are NaN for a matrix that is not well formed.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from spdtorch.linalg import eigen
from spdtorch.linalg.batching import Tensors
from spdtorch.linalg.cpu import calls
from spdtorch.linalg.cpu.loading import loaded
from spdtorch.linalg.iterations import Bounds, by_products
from spdtorch.linalg.products import symmetrise
from spdtorch.linalg.scalars import evaluate
from spdtorch.linalg.validation import SKEW, well_formed


@dataclass
class Call:
    """Which function to apply, and how."""

    name: str
    method: str = "auto"
    check: bool = False
    bounds: Bounds | None = None

    @property
    def positive(self) -> bool:
        """Whether the function needs a positive definite matrix."""
        return self.name not in ("exp", "rectify")


def on_host(x: Tensor) -> bool:
    """Whether ``x`` takes the CPU's routes and not a GPU's."""
    return x.is_cpu


def solve(x: Tensor, check: bool, vectors: bool = True, jacobi: bool = True) -> tuple[Tensor, Tensor]:
    """Decompose in torch, keeping what is not finite away from the solver."""
    host = on_host(x)
    if host and 0 < x.shape[0] <= 256:  # the fewest calls: one test for all, against the corner entries
        skew = x - x.mT
        worst = skew.max().item()
        if worst == 0:
            return eigen.eigh(x, vectors)
        if worst < SKEW[x.dtype] * min(map(abs, x[:, 0, 0].tolist())):
            return eigen.eigh(x.sub(skew, alpha=0.5), vectors)
    sound = well_formed(x) if check else x.isfinite().all((-2, -1))
    x = symmetrise(x)
    if host and sound.all():
        return eigen.eigh(x, vectors)
    x.nan_to_num_(0, 0, 0)
    w, v = (
        eigen.jacobi(x)
        if jacobi and not host and x.shape[-1] <= eigen.JACOBI_ORDER
        else eigen.eigh_in_chunks(x, vectors)
    )
    return w.where(sound[:, None], torch.nan), v


def plain(call: Call, x: Tensor, p: Tensor | None = None) -> Tensors:
    w, v = solve(x, call.check, jacobi=call.method != "eigh")
    return eigen.compose(evaluate(call.name, w, p), v), w, v


def lanes(call: Call, x: Tensor, p: Tensor | None = None) -> Tensors:
    kernels = loaded(x)
    assert kernels
    w, v = calls.decompose(kernels, x, True, SKEW[x.dtype] if call.check else math.inf)
    return calls.multiply(kernels, v.mT, v, True, evaluate(call.name, w, p)), w, v


def direct(call: Call, x: Tensor, p: Tensor | None = None) -> Tensors:
    kernels = loaded(x)
    assert kernels
    y, ends = calls.resolve(kernels, x, call.name, SKEW[x.dtype] if call.check else math.inf)
    if math.isnan(ends.sum()):
        declined = ends[:, 0].isnan()
        y[declined], w, _ = lanes(call, x[declined])
        ends[declined] = torch.stack([w.amin(-1), w.amax(-1)], -1)
    return y, ends


def products(call: Call, x: Tensor, p: Tensor | None = None) -> Tensors:
    y, ends = by_products(x, call.name, p, call.bounds)
    return y, ends.where(well_formed(x)[:, None], torch.nan) if call.check else ends
