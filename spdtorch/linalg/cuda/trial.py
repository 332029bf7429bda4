"""What a kernel must show on a card before it is used: that it is right, and that it is faster."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from spdtorch.linalg.backends.interface import Backend
from spdtorch.linalg.backends.torch_products import compose, evaluate
from spdtorch.linalg.validation import EPS
from spdtorch.runtime.devices import seconds

_FUNCTIONS = ("log", "exp", "sqrt", "invsqrt", "power", "rectify", "rectified_log")
_PARAMETERS = {"power": -0.3, "rectify": 0.1, "rectified_log": 0.1}
_CONDITIONS = (1.0, 2.0, 1e2, 1e4)
COMPARED = 33  # matrices: more than one program takes


def sample(count: int, n: int) -> Tensor:
    """Return SPD matrices in float64 on the CPU, with equal, close and spread eigenvalues up to 1.

    The caller's own matrices would not do: they may be invalid, or as easy as the identity.
    """
    spectra = np.geomspace(1, 1 / np.resize(_CONDITIONS, count), n, axis=1)
    q = np.linalg.qr(np.random.default_rng(0).normal(size=(count, n, n)))[0]
    return compose(torch.from_numpy(spectra), torch.from_numpy(q))


def require_agreement(backend: Backend, x: Tensor) -> None:
    """Raise unless ``backend`` gives what the CPU's eigensolver gives in float64, and marks invalid matrices."""
    exact, n = _on_host(x), x.shape[-1]
    w, columns = torch.linalg.eigh(exact)
    rounding = 10 * EPS[x.dtype]

    def require(what: str, found: Tensor, expected: Tensor, bound: Tensor | float) -> None:
        if not ((_on_host(found) - expected).flatten(1).norm(dim=1) <= bound).all():
            raise ArithmeticError(f"its {what} differs from the eigensolver's")

    for name in _FUNCTIONS:
        p = x.new_full((len(x),), _PARAMETERS[name]) if name in _PARAMETERS else None
        values = evaluate(name, w, None if p is None else _on_host(p))
        size = values.abs().amax(-1).clamp(min=1)
        bound = rounding * (math.sqrt(n) * w[:, -1] / w[:, 0] + n) * size  # as documented for the logarithm
        require(name, backend.function(name, x, p, True, False).value, compose(values, columns.mT), bound)
    require("spectrum", backend.decompose(x, True, False).values.sort().values, w, rounding * n)
    require("decomposition", compose(*map(_on_host, backend.decompose(x, True))), exact, rounding * n)

    spoilt = x[:4].clone()
    spoilt[0, 0, 0], spoilt[1, -1, 0] = math.nan, math.inf
    spoilt[2, 0, -1] += 1
    if backend.decompose(spoilt, True).values.isnan().all(-1).tolist() != [True, True, n > 1, False]:
        raise ArithmeticError("it does not mark exactly the invalid matrices")


def _on_host(x: Tensor) -> Tensor:
    return x.cpu().double()


def is_faster(backend: Backend, rival: Backend, x: Tensor) -> bool:
    """Whether ``backend`` takes the logarithm of ``x`` sooner, at the best of three runs each."""

    def best(one: Backend) -> float:
        return min(seconds(partial(one.function, "log", x, None, True, False), x.device) for _ in range(3))

    return best(backend) < best(rival)
