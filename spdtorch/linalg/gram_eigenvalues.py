"""Eigenvalues of Gram matrices with estimates of their errors, for the quick formulas of distances."""

from functools import partial
from typing import NamedTuple

from torch import Tensor

from spdtorch.linalg.products import gram, row_maxima
from spdtorch.linalg.routes import backend_for
from spdtorch.linalg.spectral.dispatch import by_svd


class Eigenvalues(NamedTuple):
    values: Tensor
    errors: Tensor  # relative, in units of eps


def _conditions(w: Tensor) -> Tensor:
    """Return each row's largest eigenvalue over each of its eigenvalues."""
    return row_maxima(w).unsqueeze(-1) / w


def gram_eigenvalues(factor: Tensor, inverse: Tensor | None) -> Eigenvalues:
    """Return the eigenvalues of ``factor @ factor.mT``, for a chunk of factors ``(B, n, n)``.

    A solver is accurate relative to the largest eigenvalue. So the factor's ``inverse``, if given, supplies the
    small ones.
    """
    if inverse is None and by_svd(factor):  # its error is relative to the largest singular value
        w = backend_for(factor).gram_eigen(factor).values
        return Eigenvalues(w, _conditions(w).sqrt_().mul_(4))
    decompose = partial(backend_for(factor).decompose, check=False, vectors=False)
    w = decompose(gram(factor)).values
    if inverse is None:
        return Eigenvalues(w, _conditions(w).abs_())
    w, reciprocals = w.sort().values, decompose(gram(inverse)).values.sort(descending=True).values
    errors, other_errors = _conditions(w).abs_(), _conditions(reciprocals).abs_()
    return Eigenvalues(w.where(errors < other_errors, 1 / reciprocals), errors.minimum(other_errors))
