"""Eigenvalues and eigenvectors, plain and generalised."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.batching import map_lapack
from spdtorch.linalg.backends.interface import Evaluation
from spdtorch.linalg.factors import whitener
from spdtorch.linalg.interop.hermitian import to_complex, to_real
from spdtorch.linalg.interop.tracing import differentiated, opaque, operator, public
from spdtorch.linalg.products import identity, matmul, sandwich, symmetric_part, torch_matmul
from spdtorch.linalg.routes import Call
from spdtorch.linalg.spectral.dispatch import eigenpairs
from spdtorch.linalg.spectral.refinement import doubtful
from spdtorch.linalg.validation import EPS, as_matrices


def _adjoint(x: Tensor) -> Tensor:
    """``x.mH`` in memory: torch's own conjugate is a lazy view, which not every operator takes."""
    return torch.complex(x.real.mT, -x.imag.mT) if x.is_complex() else x.mT


def _with_positive_peaks(rows: Tensor) -> Tensor:
    """Turn each row so that its largest entry is real and positive."""
    entries = rows.detach()
    sizes = entries.real.square().addcmul(entries.imag, entries.imag) if rows.is_complex() else entries.abs()
    peaks = rows.gather(-1, sizes.argmax(-1, keepdim=True))
    return rows * _adjoint(peaks.sgn()).mT


def _by_torch(z: Tensor) -> tuple[Tensor, Tensor]:
    w, v = torch.linalg.eigh(z.nan_to_num(0, 0, 0))
    return w.where(z.sum((-2, -1)).isfinite()[:, None], torch.nan), _with_positive_peaks(v.mT)


def _by_real_form(z: Tensor, check: bool) -> tuple[Tensor, Tensor]:
    """Each eigenvalue of the real form comes twice, and either of its two vectors gives the complex one."""
    w, v = eigenpairs(to_real(z), check, None)
    rows = torch.view_as_complex(v[:, ::2].unflatten(-1, (z.shape[-1], 2))).conj_physical()
    excess = torch_matmul(rows, _adjoint(rows)).sub_(identity(rows))
    tied = torch.view_as_real(excess).flatten(1).norm(dim=1) > EPS[v.dtype] ** 0.5
    rows = rows.sub(torch_matmul(excess, rows), alpha=0.5)  # a Newton-Schulz step, which squares the error
    # At a tie, two rows may even be one complex vector. This matrix has the same eigenvectors, and no ties.
    ranks = torch.arange(v.shape[-1], dtype=v.dtype, device=v.device)[:, None]
    rows[tied] = map_lapack(_by_torch, to_complex(matmul(v[tied].mT, ranks * v[tied])))[1]
    return w[:, ::2], _with_positive_peaks(rows)


@operator(
    "(Tensor z, bool check) -> (Tensor, Tensor)",
    lambda z, _: (z.new_empty(z.shape[:-1], dtype=z.dtype.to_real()), z.new_empty(z.shape)),
)
def _complex_eigenpairs(z: Tensor, check: bool) -> tuple[Tensor, Tensor]:
    """`eigenpairs` of Hermitian matrices. For large ones torch's solver is quicker, but too coarse for mixed units."""
    flat = z.reshape(-1, *z.shape[-2:])
    if z.is_cpu and 2 * z.shape[-1] <= thresholds.LANE_ORDER:
        w, v = map_lapack(partial(_by_real_form, check=False), flat)
    else:
        w, v = map_lapack(_by_torch, flat)
        mixed = doubtful(Call("eigen"), flat.real, None, Evaluation(v, w)) if check or z.is_cpu else None
        if mixed is not None:
            w[mixed], v[mixed] = _by_real_form(flat[mixed], check)
    return w.contiguous().view(z.shape[:-1]), v.contiguous().view(z.shape)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return torch_matmul(a, b) if a.is_complex() else matmul(a, b)


def _ties(w: Tensor) -> Tensor:
    """Return which pairs of eigenvalues differ only by rounding."""
    a, b = w.detach()[..., :, None], w.detach()[..., None, :]
    return (a - b).abs() <= 16 * EPS[w.dtype] * a.abs().maximum(b.abs())


class _Eigh(Function):
    """Attaches the derivative of ``x`` to its eigenvalues and eigenvectors. None of it turns the vectors of a tie."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(w := w.clone(), v := v.clone())
        return w, v

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        (w, v), (by_values, by_vectors) = ctx.saved_tensors, grads
        turns = _product(_adjoint(v), by_vectors)
        gaps = (w[..., None, :] - w[..., :, None]).masked_fill(_ties(w), torch.inf)
        inner = (turns - _adjoint(turns)) * (0.5 / gaps) + by_values.diag_embed()
        result = _product(_product(v, inner), _adjoint(v)) / 2
        return result + _adjoint(result), None, None


def _eigh(x: Tensor, check: bool, is_complex: bool) -> tuple[Tensor, Tensor]:
    """`eigh` of symmetric matrices, which may be the real form of complex ones."""
    x = to_complex(symmetric_part(x, check)) if is_complex else x
    w, rows = _complex_eigenpairs(x.detach(), check) if is_complex else eigenpairs(x.detach(), check, None)
    v = rows.mT
    if not differentiated(x):
        return w, v
    if not opaque(x):
        return _Eigh.apply(x, w, v)
    # In this basis x is diagonal already, so torch's solver only lends the derivatives that a transform needs.
    change = _product(_product(_adjoint(v), x - x.detach()), v)
    change = ((change + _adjoint(change)) / 2).masked_fill(_ties(w) & (identity(w) == 0), 0)
    nudges = (4 * EPS[w.dtype] * w.abs()).masked_fill(w == 0, torch.finfo(w.dtype).tiny / EPS[w.dtype])
    distinct = w + nudges * torch.arange(w.shape[-1], device=w.device)  # or it would divide zero by zero
    moved, turn = torch.linalg.eigh(distinct.diag_embed() + change)
    return w + (moved - moved.detach()), _product(v, turn)


@public
def eigh(x: Tensor, base: Tensor | None = None, check: bool = True) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues ``w`` ``(..., n)``, ascending, and eigenvectors ``v`` ``(..., n, n)`` in columns.

    Args:
        x: Symmetric or Hermitian matrices ``(..., n, n)``, which may be indefinite.
        base: Positive definite matrices that broadcast against ``x``. Then ``x v = base v diag(w)``, and
            ``v^H base v = I``, as in ``scipy.linalg.eigh``.
        check: As for `logm`.

    Each vector's largest entry is real and positive. Vectors have no derivative at repeated eigenvalues, and a large
    one near them. For a function of the matrix use `funm`, which has no such trouble.

    >>> eigh(torch.tensor([[2.0, 1.0], [1.0, 2.0]]))[0]
    tensor([1., 3.])
    """
    given = [x] if base is None else [x, base]
    is_complex = any(isinstance(matrix, Tensor) and matrix.is_complex() for matrix in given)
    given = as_matrices(*(map(to_real, given) if is_complex else given))
    if base is None:
        w, v = _eigh(given[0], check, is_complex)
        # The solver has turned the vectors already, but how far it did has a derivative too.
        return w, _with_positive_peaks(v.mT).mT if differentiated(v) else v
    (x, base), dtype = given, torch.promote_types(given[0].dtype, given[1].dtype)
    inverse = whitener(x, base, check)
    w, v = _eigh(sandwich(inverse, symmetric_part(x, check, wide=True)), check, is_complex)
    v = _product(_adjoint(to_complex(inverse) if is_complex else inverse), v)
    v = v.to(torch.promote_types(dtype, torch.complex64) if is_complex else dtype)
    return w.to(dtype), _with_positive_peaks(v.mT).mT
