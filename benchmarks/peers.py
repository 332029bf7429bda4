"""The main operations: their inputs, spdtorch's call, and each peer's best way to do the same."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

import spdtorch
from spdtorch.reference import spd as reference

Run = Callable[..., Any]  # it needs no arguments
LARGE = 1000  # from this order, only the peers' two kinds of LAPACK are timed: the others wrap the same
SCALARS: dict[str, Callable[[Tensor], Tensor]] = {
    "logm": torch.log,
    "sqrtm": torch.sqrt,
    "invsqrtm": torch.rsqrt,
    "expm": torch.exp,
}
_GEOOPT = {"logm": "sym_logm", "sqrtm": "sym_sqrtm", "invsqrtm": "sym_inv_sqrtm1", "expm": "sym_expm"}
_SPD_LEARN = {
    "logm": "matrix_log",
    "sqrtm": "matrix_sqrt",
    "invsqrtm": "matrix_inv_sqrt",
    "expm": "matrix_exp",
}


@dataclass(frozen=True)
class Case:
    """``error`` scores any contender's result against the float64 reference."""

    size: str
    ours: Run
    peers: dict[str, Run]
    error: Callable[[Any], float]


def on_arrays(run: Run) -> Run:
    """Return the same call with NumPy arrays in place of its tensors."""
    if not isinstance(run, partial):
        return run
    arrays = (arg.cpu().numpy() if isinstance(arg, Tensor) else arg for arg in run.args)
    return partial(run.func, *arrays, **run.keywords)


def find(module: str, name: str) -> Any:
    """Return a peer's function, or None when the peer is not installed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return getattr(import_module(module), name)
    except ImportError:
        return None


def as_array(x: Any) -> Any:
    array = x.numpy(force=True) if isinstance(x, Tensor) else np.asarray(x)
    return array.astype(np.promote_types(array.dtype, np.float64))


def against(expected: Any) -> Callable[[Any], float]:
    """The relative error, over as many leading results as ``expected`` has."""

    def error(result: Any) -> float:
        leading = as_array(result[: len(expected)] if np.ndim(expected) else result)
        return float(np.linalg.norm(leading - expected) / np.linalg.norm(expected))

    return error


@lru_cache(8)
def matrices(count: int, n: int, condition: float, seed: int = 0) -> Tensor:
    """Log-uniform spectra with random eigenvectors. Past 4,096, or 64 large ones, they repeat at other scales."""
    generator = torch.Generator().manual_seed(seed)
    distinct = min(count, 4096 if n <= 32 else 64)
    q = torch.linalg.qr(torch.randn(distinct, n, n, dtype=torch.float64, generator=generator)).Q
    spectra = condition ** -torch.rand(distinct, 1, n, dtype=torch.float64, generator=generator)
    spectra[..., 0], spectra[..., -1] = 1, 1 / condition
    x = q * spectra @ q.mT
    scales = 0.25 + torch.rand(count, 1, 1, dtype=torch.float64, generator=generator)
    return (x + x.mT)[torch.arange(count) % distinct].mul_(scales)


def _condition(dtype: torch.dtype) -> float:
    return 1e6 if dtype == torch.float64 else 1e4


@lru_cache(4)
def related(count: int, n: int, dtype: torch.dtype) -> Tensor:
    """Like one data set's descriptors: a shared ill-conditioned shape, each off it by a condition of 100."""
    shape = torch.linalg.cholesky(matrices(1, n, _condition(dtype) / 10, seed=1))
    x = shape @ matrices(count, n, 100) @ shape.mT
    return (x + x.mT).to(dtype)


def plain_eigh(name: str, x: Tensor) -> Tensor:
    w, v = torch.linalg.eigh(x)
    return v * SCALARS[name](w).unsqueeze(-2) @ v.mT


def tensor_peers(name: str) -> dict[str, Callable[[Tensor], Tensor]]:
    spd_learn = find("spd_learn.functional", _SPD_LEARN[name])
    peers = {
        "torch eigh": partial(plain_eigh, name),
        "pyRiemann tensors": find("pyriemann.geometry.base", name),
        "geoopt": find("geoopt.linalg", _GEOOPT[name]),
        "SPD Learn": spd_learn and spd_learn.apply,
    }
    return {peer: function for peer, function in peers.items() if function}


def pyriemann(module: str, name: str, *args: Any, **options: Any) -> dict[str, Run]:
    if not (function := find(f"pyriemann.geometry.{module}", name)):
        return {}
    run = partial(function, *args, **options)
    return {"pyRiemann arrays": on_arrays(run), "pyRiemann tensors": run}


def function(name: str, count: int, n: int, dtype: torch.dtype, device: torch.device) -> Case:
    x = matrices(count, n, _condition(dtype)).to(device)
    x = (spdtorch.logm(x) if name == "expm" else x).to(dtype)
    oracle = getattr(reference, name)
    peers: dict[str, Run] = {peer: partial(run, x) for peer, run in tensor_peers(name).items()}
    peers |= {"NumPy": partial(oracle, x.cpu().numpy())} | pyriemann("base", name, x)
    if n >= LARGE:
        peers = {peer: peers[peer] for peer in ("torch eigh", "NumPy")}
    return Case(f"{count:,}", partial(getattr(spdtorch, name), x), peers, against(oracle(as_array(x[:4]))))


def gradient(count: int, n: int, dtype: torch.dtype, device: torch.device) -> Case:
    x = matrices(count, n, _condition(dtype)).to(device, dtype)
    weights = matrices(count, n, 10, seed=1).to(device, dtype)

    def run(log: Callable[[Tensor], Tensor], x: Tensor = x) -> Tensor:
        x = x.detach().requires_grad_()
        return torch.autograd.grad(log(x), x, weights[: len(x)].to(x.dtype))[0]

    expected = as_array(run(partial(plain_eigh, "logm"), x[:4].double()))  # float64 has no ties here
    peers: dict[str, Run] = {peer: partial(run, log) for peer, log in tensor_peers("logm").items()}
    return Case(f"{count:,}", partial(run, spdtorch.logm), peers, lambda g: against(expected)((g + g.mT) / 2))


def covariance(ragged: bool, count: int, n: int, dtype: torch.dtype, device: torch.device) -> Case:
    count = min(count, max(4, 12_000 // n))
    generator = torch.Generator().manual_seed(0)
    x = (torch.randn(count, 600, n, generator=generator, dtype=dtype) + 3).to(device)
    lengths = torch.randint(300, 601, (count,), generator=generator) if ragged else torch.full((count,), 600)
    pieces = [sequence[:length] for sequence, length in zip(x, lengths.tolist(), strict=True)]
    arrays, lengths = [piece.cpu().numpy() for piece in pieces], lengths.to(device)

    def batched() -> Tensor:
        if not ragged:
            centred = x - x.mean(1, keepdim=True)
            return centred.mT @ centred / 599
        keep, frames = (
            (torch.arange(600, device=device) < lengths[:, None])[..., None],
            lengths[:, None, None],
        )
        centred = (x - (x * keep).sum(1, keepdim=True) / frames) * keep
        return centred.mT @ centred / (frames - 1)

    peers: dict[str, Run] = {
        "torch": batched,
        "NumPy loop": lambda: [reference.covariance(a) for a in arrays],
    }
    if not ragged:
        peers["NumPy"] = partial(reference.covariance, x.cpu().numpy())
        for peer, run in pyriemann("covariance", "covariances", x.mT.contiguous(), estimator="scm").items():
            peers[peer] = run  # divides by 600, which the error's tolerance allows for
    ours = partial(spdtorch.covariance, x, lengths if ragged else None)
    expected = np.stack([reference.covariance(as_array(a)) for a in arrays[:8]])

    def error(result: Any) -> float:
        return min(against(expected)(result), against(expected * 599 / 600)(result))

    return Case(f"{count:,} x 600 frames", ours, peers, error)


def pairwise(metric: str, count: int, n: int, dtype: torch.dtype, device: torch.device) -> Case:
    # A flat metric decomposes each matrix; the others, each pair. pyRiemann loops in Python over most of those.
    most = 2000 if metric == "logeuclid" else min(math.isqrt((64 if metric == "logdet" else 16) * count), 500)
    count = max(2, min(count, most))
    x = related(count, n, dtype).to(device)
    peers: dict[str, Run] = {"NumPy": partial(reference.pairwise_distance, x.cpu().numpy(), metric)}
    if metric in ("logeuclid", "riemann") or count <= 16:
        peers |= pyriemann("distance", "pairwise_distance", x, metric=metric)
    expected = reference.pairwise_distance(as_array(x[:4]), metric)
    ours = partial(spdtorch.pairwise_distance, x, metric=metric)
    return Case(f"{count:,} x {count:,}", ours, peers, lambda table: against(expected)(table[:4, :4]))


def mean(metric: str, count: int, n: int, dtype: torch.dtype, device: torch.device) -> Case:
    count = max(2, count if metric == "logeuclid" else min(count, max(256, count // 8)))
    x = related(count, n, dtype).to(device)
    if metric == "logeuclid":
        peers: dict[str, Run] = {"NumPy": partial(reference.mean_logeuclid, x.cpu().numpy())}
        peers |= pyriemann("mean", "mean_logeuclid", x)
        return Case(
            f"{count:,}", partial(spdtorch.mean, x), peers, against(reference.mean_logeuclid(as_array(x)))
        )
    tol = 1e-8 if dtype == torch.float64 else 1e-4  # rounding the mean to float32 leaves 1e-5
    peers = pyriemann("mean", "mean_riemann", x, tol=tol, maxiter=200)
    ours = partial(spdtorch.mean, x, "riemann", tol=tol)
    return Case(
        f"{count:,}", ours, peers, lambda centre: reference.riemann_residual(as_array(centre), as_array(x))
    )


MakeCase = Callable[[int, int, torch.dtype, torch.device], Case]  # from the count and order of the matrices

OPERATIONS: dict[str, MakeCase] = {
    **{name: partial(function, name) for name in SCALARS},
    "logm and backward": gradient,
    "covariance": partial(covariance, False),
    "covariance, unequal": partial(covariance, True),
    **{
        f"pairwise {name}": partial(pairwise, name)
        for name in ("logeuclid", "riemann", "logdet", "wasserstein")
    },
    **{f"mean {name}": partial(mean, name) for name in ("logeuclid", "riemann")},
}
