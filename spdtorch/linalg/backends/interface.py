"""The interface to all kernels, and its implementation in plain torch. `routes.backend_for` picks one.

A subclass overrides what it does faster, and leaves to ``super()`` the shapes that it cannot take. Methods get
ordinary tensors that autograd does not record, and do not raise for an invalid matrix: they mark it.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from spdtorch.linalg.backends import eigensolver, thresholds
from spdtorch.linalg.backends.batching import Tensors, map_batch, map_lapack
from spdtorch.linalg.backends.eigensolver import Eigen
from spdtorch.linalg.backends.torch_products import compose, evaluate, symmetrise, torch_matmul
from spdtorch.linalg.validation import SKEW, clear_pivots
from spdtorch.runtime.devices import capturing


class Evaluation(NamedTuple):
    """A function of symmetric matrices ``(B, n, n)``."""

    value: Tensor
    spectrum: Tensor  # (B, k): the eigenvalues or, without `vectors`, any numbers whose extremes bound them
    vectors: Tensor | None = None  # eigenvectors in rows


class Factorisation(NamedTuple):
    factor: Tensor  # lower triangular, or NaN
    valid: Tensor | None  # (...): which are clearly symmetric and definite; None if all, or unchecked


def torch_cholesky(x: Tensor, known_symmetric: bool = False) -> Tensor:
    """Return the lower Cholesky factor of the symmetric part, differentiably; NaN where there is none."""
    # LAPACK stores by columns, so by way of the transposes neither matrix has to be rearranged.
    upper, failed = torch.linalg.cholesky_ex((x if known_symmetric else symmetrise(x)).mT, upper=True)
    return upper.mT.masked_fill((failed > 0)[..., None, None], torch.nan)


class Backend:
    """Plain torch on the CPU."""

    tries_products = False  # whether method="auto" times `newton_schulz` against `function`
    least_chunk = 1  # how many matrices `function` needs at once to run at full speed

    def eigh(self, x: Tensor, check: bool, vectors: bool = True) -> Eigen:
        """`decompose` by torch's own solver, as ``method="eigh"`` asks."""
        return Eigen(*map_lapack(lambda part: eigensolver.guarded(eigensolver.eigh, part, check, vectors), x))

    def decompose(self, x: Tensor, check: bool, vectors: bool = True) -> Eigen:
        """Decompose ``(B, n, n)``. Eigenvalues are NaN if a matrix is not finite or, with ``check``, not symmetric."""
        return self.eigh(x, check, vectors)

    def sort_eigen(self, w: Tensor, v: Tensor) -> Eigen:
        """Return `decompose`'s results ascending, with each vector's largest entry positive. It may overwrite them."""
        w, order = w.sort()
        v = v.take_along_dim(order[..., None], -2)
        return Eigen(w, v.mul_(v.gather(-1, v.abs().argmax(-1, keepdim=True)).sign()))

    def function(self, name: str, x: Tensor, p: Tensor | None, check: bool, vectors: bool) -> Evaluation:
        """Apply a function (see `evaluate`) to ``(B, n, n)``. The spectrum is NaN as for `decompose`.

        With ``check`` it may also be NaN, with no value, for a matrix that is singular or nearly so.
        """
        w, v = self.decompose(x, check)
        return Evaluation(self.compose(evaluate(name, w, p), v), w, v)

    def compose(self, values: Tensor, v: Tensor) -> Tensor:
        """Return the symmetric matrices with these eigenvalues ``(B, n)`` and eigenvectors in rows."""
        return compose(values, v)

    def multiply(self, a: Tensor, b: Tensor, known_symmetric: bool) -> Tensor:
        """Return ``a @ b``, broadcasting. If it is ``known_symmetric``, make it exactly so; one triangle will do."""
        return torch_matmul(a, b, known_symmetric)

    def congruence(self, x: Tensor, w: Tensor) -> Tensor:
        """Return ``w @ x @ w.mT`` for a symmetric ``x``, exactly symmetric and broadcasting."""
        return self.multiply(self.multiply(w, x, False), w.mT, True)

    def differential(self, h: Tensor, v: Tensor, slopes: Tensor) -> Tensor:
        """Return ``v^T (slopes * (v h v^T)) v`` for the symmetric part of ``h``: the Daleckii-Krein formula.

        ``v`` has eigenvectors in its rows, ``slopes`` is symmetric and has its shape, and ``h`` broadcasts.
        """
        rotated = self.multiply(self.multiply(v, h, False), v.mT, False)
        return symmetrise(self.multiply(self.multiply(v.mT, rotated.mul_(slopes), False), v, False))

    def symmetric_part(self, x: Tensor, limit: float) -> tuple[Tensor, Tensor]:
        """Return that of ``(B, n, n)``, and which are finite with an asymmetry of at most ``limit`` of their size."""
        skew, largest = (x - x.mT).amax((1, 2)), x.abs().amax((1, 2))
        return symmetrise(x), skew.sub_(largest, alpha=limit) <= 0

    def cholesky(self, x: Tensor, dtype: torch.dtype, check: bool) -> Factorisation:
        """Factorise the symmetric parts of ``(..., n, n)`` in ``dtype``."""

        def run(x: Tensor) -> Tensors:
            if not check:
                return (torch_cholesky(x.to(dtype)),)
            part, valid = self.symmetric_part(x.to(dtype), SKEW[x.dtype])
            factor = torch_cholesky(part, known_symmetric=True)
            return factor, valid & clear_pivots(x, factor)

        factor, *valid = map_batch(run, x.shape[:-2], x, least=1)
        return Factorisation(factor, valid[0] if check else None)

    def invert_lower(self, factor: Tensor) -> Tensor:
        """Invert lower triangular matrices ``(..., n, n)``. Here that is differentiable."""
        eye = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
        return torch.linalg.solve_triangular(factor, eye, upper=False)

    # Fused operations. Where a backend has none, the caller's differentiable formula runs.

    def exactly_symmetric(self, x: Tensor) -> bool:
        """Whether one quick pass, which must not wait for a GPU, finds all of ``x`` finite and equal to ``x.mT``."""
        return False

    def fused_slopes(self, name: str, w: Tensor, p: Tensor | None) -> Tensor | None:
        """Return `autograd.divided_differences`."""
        return None

    def fused_covariance(self, dtype: torch.dtype) -> Callable[[Tensor, Tensor, Tensor], Tensor] | None:
        """Return ``f(frames, starts, lengths)``: the covariance of each range of the rows of ``frames``."""
        return None

    def fused_log_determinants(self, a: Tensor) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None:
        """Return ``f(a, rows, b, columns)``: the results of `products.log_determinants_of_sums`, as two columns."""
        return None

    def fused_distances(self, u: Tensor, v: Tensor) -> Callable[[Tensor, Tensor, bool], Tensor] | None:
        """Return ``f(u, v, squared)``: all distances between rows, if that beats a matrix product for these."""
        return None


class GpuBackend(Backend):
    """Plain torch on an accelerator: within cuSOLVER's limits, and with few waits for the device."""

    tries_products = True

    def decompose(self, x: Tensor, check: bool, vectors: bool = True) -> Eigen:
        # Elementwise sweeps take hundreds or thousands of launches. They serve only where cuSOLVER would need
        # gigabytes of workspace, or would synchronise while a graph is captured.
        count, n, _ = x.shape
        many_and_tiny = n <= thresholds.ELEMENTWISE_ORDER and count > thresholds.ELEMENTWISE_BATCH
        if many_and_tiny or (n <= thresholds.TRITON_ORDER and capturing(x.device)):
            return eigensolver.guarded(eigensolver.jacobi, x, check, vectors)
        return self.eigh(x, check, vectors)
