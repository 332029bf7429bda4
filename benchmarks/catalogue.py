"""Every timed operation: the main ones of `peers`, and each other function and metric that a peer has too."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import torch
from pyriemann import classification, tangentspace
from sklearn.covariance import ledoit_wolf, oas
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from spd_learn.functional import clamp_eigvals

import spdtorch
from benchmarks.peers import (
    LARGE,
    OPERATIONS,
    SCALARS,
    Case,
    MakeCase,
    Run,
    against,
    as_array,
    find,
    matrices,
    on_arrays,
    pyriemann,
    related,
)
from spdtorch import ConvergenceError
from spdtorch.geometry import METRICS
from spdtorch.linalg import rectify
from spdtorch.models import NearestNeighbours, Prototype, Tangent
from spdtorch.reference import spd as reference

_CHECKED = 4  # leading results that are compared with the reference
_MOST_ITERATIONS = 50  # pyRiemann's default


class Inputs:
    """Two batches of matrices, two single ones, and short tangent vectors. A batch of one is a plain matrix."""

    def __init__(self, count: int, n: int, dtype: torch.dtype) -> None:
        every = related(2 * count + 2, n, dtype)
        self.x, self.y = (batch.squeeze(0) for batch in every[2:].split(count))
        self.base, self.other = every[:2]
        self.u, self.v = 0.01 * self.x, 0.01 * self.y


def _case(count: int, ours: Run, peers: dict[str, Run], whole: bool = False) -> Case:
    """The reference is the first peer in float64, on the leading matrices unless the ``whole`` batch counts."""
    first: Any = next(iter(peers.values()))

    def precise(arg: Any) -> Any:
        if not isinstance(arg, np.ndarray):
            return arg
        return as_array(
            arg[:_CHECKED] if len(arg) == count and arg.shape[0] != arg.shape[1] and not whole else arg
        )

    return Case(f"{count:,}", ours, peers, against(first.func(*map(precise, first.args), **first.keywords)))


# For each of spdtorch's functions: pyRiemann's module and function, their arguments, and the metrics of both.
# Under `euclid` each is one addition, which nobody waits for.
_METRICS = tuple(metric for metric in METRICS if metric != "euclid")
_TANGENT = ("logchol", "logeuclid", "riemann")
_MAPS: dict[str, tuple[str, str, Callable[[Inputs], tuple[Any, ...]], tuple[str, ...]]] = {
    "distance": ("distance", "distance", lambda i: (i.x, i.y), _METRICS),
    "geodesic": (
        "geodesic",
        "geodesic",
        lambda i: (i.x, i.y, 0.3),
        (*_TANGENT, "chol", "thompson", "wasserstein"),
    ),
    "log_map": ("tangentspace", "log_map", lambda i: (i.x, i.base), (*_TANGENT, "wasserstein")),
    "exp_map": ("tangentspace", "exp_map", lambda i: (i.v, i.base), (*_TANGENT, "wasserstein")),
    "transport": ("tangentspace", "transport", lambda i: (i.v, i.base, i.other), _TANGENT),
    "inner": ("tangentspace", "innerproduct", lambda i: (i.u, i.v, i.base), _TANGENT),
    "norm": ("tangentspace", "norm", lambda i: (i.v, i.base), _TANGENT),
    # Under the other metrics pyRiemann's coordinates are those of `log_map`, and not orthonormal.
    "to_tangent": (
        "tangentspace",
        "tangent_space",
        lambda i: (i.x, i.base),
        ("riemann", "wasserstein"),
    ),
    "from_tangent": (
        "tangentspace",
        "untangent_space",
        lambda i: (spdtorch.linalg.pack(i.v), i.base),
        ("riemann", "wasserstein"),
    ),
}
_UNWHITENED = {("log_map", "riemann"): {"C12": True}, ("exp_map", "riemann"): {"Cm12": True}}


def _map(name: str, metric: str, count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    module, theirs, arguments, _metrics = _MAPS[name]
    args = arguments(Inputs(count, n, dtype))
    peers = pyriemann(module, theirs, *args, metric=metric, **_UNWHITENED.get((name, metric), {}))
    case = _case(count, partial(getattr(spdtorch, name), *args, metric=metric), peers)
    if metric != "logdet":
        return case
    # pyRiemann takes the determinant of a product, which is too coarse for a reference.
    pairs = np.stack([as_array(x.view(-1, n, n)[:_CHECKED]) for x in args], 1)
    error = against(np.array([reference.pairwise_distance(pair, metric)[0, 1] for pair in pairs]))
    return replace(case, error=lambda result: error(result.reshape(-1)))


def _distance_gradient(metric: str, count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    def gradient(distance: Callable[..., Any], x: Any, y: Any) -> Any:
        x = x.detach().requires_grad_()
        (result,) = torch.autograd.grad(distance(x, y, metric=metric).sum(), x)
        return result

    inputs, theirs = Inputs(count, n, dtype), find("pyriemann.geometry.distance", "distance")
    x, y = inputs.x.view(-1, n, n), inputs.y.view(-1, n, n)
    expected = gradient(theirs, x[:_CHECKED].double(), y[:_CHECKED].double())
    error = against(as_array(expected + expected.mT))
    peers: dict[str, Run] = {"pyRiemann tensors": lambda: gradient(theirs, x, y)}
    return Case(f"{count:,}", lambda: gradient(spdtorch.distance, x, y), peers, lambda g: error(g + g.mT))


def _pairwise(metric: str, count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    vectorised = metric in ("euclid", "harmonic", "logchol")  # pyRiemann loops in Python over other pairs
    count = max(2, min(count, 1000 if vectorised else 16))
    x = related(count, n, dtype)
    peers = pyriemann("distance", "pairwise_distance", x, metric=metric)
    error = against(
        pyriemann("distance", "pairwise_distance", x[:4].double(), metric=metric)["pyRiemann arrays"]()
    )
    ours = partial(spdtorch.pairwise_distance, x, metric=metric)
    return Case(f"{count:,} x {count:,}", ours, peers, lambda table: error(table[:4, :4]))


def _iterations_to(ours: Callable[..., Any], theirs: Callable[..., Any]) -> int:
    """Return how many of the peer's iterations reach spdtorch's residual: its own ``tol`` measures something else."""
    centre = None
    for iterations in range(1, _MOST_ITERATIONS):
        centre = theirs(tol=0, maxiter=1, init=centre)
        with suppress(ConvergenceError):
            ours(init=torch.as_tensor(centre), max_iter=1)  # which only tests the residual
            return iterations
    return _MOST_ITERATIONS


def _average(name: str, metric: str, count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    iterative = name == "median" or metric in ("logdet", "wasserstein")
    x = related(max(min(count, 512) if iterative else count, 3), n, dtype)
    ours, peers = partial(getattr(spdtorch, name), x, metric), pyriemann(name, f"{name}_{metric}", x)
    if iterative:
        ours = partial(ours, tol=1e-6 if dtype == torch.float64 else 1e-3)
        iterations = _iterations_to(ours, peers["pyRiemann arrays"])
        peers = {peer: partial(run, tol=0, maxiter=iterations) for peer, run in peers.items()}
    return _case(len(x), ours, peers, whole=True)


def _both_solvers(plain: Run, x: torch.Tensor) -> dict[str, Run]:
    return {
        "NumPy": partial(plain, np.linalg.eigh, x.numpy()),
        "torch eigh": partial(plain, torch.linalg.eigh, x),
    }


def _power(count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    """The inverse fourth root, which Shampoo takes."""

    def plain(eigh: Callable[..., Any], x: Any) -> Any:
        w, v = eigh(x)
        return v * w[:, None] ** -0.25 @ v.mT

    x = related(count, n, dtype)
    peers = _both_solvers(plain, x) | ({} if n >= LARGE else pyriemann("base", "powm", x, -0.25))
    expected = plain(np.linalg.eigh, as_array(x[:_CHECKED]))
    return Case(f"{count:,}", partial(spdtorch.powm, x, -0.25), peers, against(expected))


def _rectify(count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    x = Inputs(count, n, dtype).x
    peers: dict[str, Run] = {
        "NumPy": partial(reference.spectral, x.numpy(), lambda w: np.maximum(w, 1e-2)),
        "SPD Learn": partial(clamp_eigvals.apply, x, 1e-2),
    }
    return _case(count, partial(rectify, x, 1e-2), peers)


def _eigh(count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    x = related(count, n, dtype)

    def error(result: Any) -> float:
        w, v = (as_array(part[:_CHECKED]) for part in result)
        return against(as_array(x[:_CHECKED]))(v * np.sort(w)[:, None] @ v.mT)

    return Case(f"{count:,}", partial(spdtorch.eigh, x), _both_solvers(call, x), error)


def _singular(count: int, n: int, dtype: torch.dtype, seed: int = 0) -> torch.Tensor:
    """Covariances of half as many samples as features."""
    factor = matrices(count, n, 100, seed)[..., : (n + 1) // 2]
    return (factor @ factor.mT).to(dtype)


def _singular_power(exponent: float, count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    """A root, or Shampoo's pseudo-inverse root."""

    def plain(eigh: Callable[..., Any], x: Any) -> Any:
        w, v = eigh(x)
        kept = w > rtol * w[:, -1:]
        return v * (kept * (abs(w) + ~kept) ** exponent)[:, None] @ v.mT

    x, rtol = _singular(count, n, dtype), 1e-5
    ours = partial(spdtorch.sqrtm, x) if exponent == 0.5 else partial(spdtorch.powm, x, exponent, rtol=rtol)
    expected = plain(np.linalg.eigh, as_array(x[:_CHECKED]))
    return Case(f"{count:,}", ours, _both_solvers(plain, x), against(expected))


def _frechet(count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    """FID's distance between singular covariances."""

    def by_eigenvalues(x: Any, y: Any) -> Any:
        roots = torch.linalg.eigvals(x @ y).sqrt().real.sum(-1)
        return ((x + y).diagonal(0, -2, -1).sum(-1) - 2 * roots).sqrt()

    x, y = (_singular(count, n, dtype, seed) for seed in (0, 1))
    half = (n + 1) // 2
    a, b = (matrices(count, n, 100, seed)[:_CHECKED, :, :half].numpy() for seed in (0, 1))
    squares = (a**2 + b**2).sum((1, 2)) - 2 * np.linalg.svd(a.mT @ b, compute_uv=False).sum(-1)
    peers: dict[str, Run] = {"torchmetrics' formula": partial(by_eigenvalues, x, y)}
    return Case(f"{count:,}", partial(spdtorch.distance, x, y, "wasserstein"), peers, against(squares**0.5))


def _complex(name: str, count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    lower, mixing = (
        torch.linalg.cholesky(related(2 * count, n, dtype)),
        matrices(2 * count, n, 100, seed=2).to(dtype),
    )
    factor = torch.complex(lower, lower @ mixing.tril(-1))
    x, y = (factor @ factor.mH).split(count)
    if name == "distance":
        peers = pyriemann("distance", "distance", x, y, metric="riemann")
        return _case(count, partial(spdtorch.distance, x, y, "riemann"), peers)
    if name == "mean":
        return _case(count, partial(spdtorch.mean, x), pyriemann("mean", "mean_logeuclid", x), whole=True)
    return _case(count, partial(getattr(spdtorch, name), x), pyriemann("base", name, x))


def _congruence(count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    inputs = Inputs(count, n, dtype)
    plain = partial(lambda x, w: w @ x @ w.mT, inputs.x, inputs.base)
    return _case(
        count, partial(spdtorch.congruence, *plain.args), {"NumPy": on_arrays(plain), "torch": plain}
    )


def _whiten(count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    def plain(x: Any, base: Any) -> Any:
        inverse_root = reference.invsqrtm(base)
        return inverse_root @ x @ inverse_root

    inputs = Inputs(count, n, dtype)
    ours = partial(spdtorch.whiten, inputs.x, inputs.base)
    return _case(count, ours, {"NumPy": on_arrays(partial(plain, *ours.args))})


def _shrunk(name: str, count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    def each(frames: Any) -> Any:  # scikit-learn divides by the number of frames, not by one less
        return (
            np.stack([{"ledoit_wolf": ledoit_wolf, "oas": oas}[name](part)[0] for part in frames]) * 200 / 199
        )

    frames = torch.randn(min(count, 32), 200, n, dtype=dtype, generator=torch.Generator().manual_seed(0))
    ours = partial(spdtorch.covariance, frames, shrinkage=name)
    return _case(len(frames), ours, {"scikit-learn": partial(each, frames.numpy())})


def _classifier(ours: Any, theirs: Any, count: int, n: int, dtype: torch.dtype, _: torch.device) -> Case:
    """Fit and predict two classes that differ in scale. The error is the share of wrong labels."""
    labels = np.arange(max(4, min(count, 512))) % 2
    scales = (1 + 99 * labels[:, None, None]).astype(np.float32)
    x, y = (part.numpy() * scales for part in related(2 * len(labels), n, dtype).split(len(labels)))
    mine, peer = (partial(lambda make: make().fit(x, labels).predict(y), make) for make in (ours, theirs))
    return Case(
        f"{len(x):,}", mine, {"pyRiemann arrays": peer}, lambda found: float(np.mean(found != labels))
    )


_CLASSIFIERS: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    "Prototype logeuclid": (partial(Prototype, "logeuclid"), partial(classification.MDM, "logeuclid")),
    "Prototype riemann": (partial(Prototype, "riemann"), partial(classification.MDM, "riemann")),
    "NearestNeighbours": (NearestNeighbours, partial(classification.KNearestNeighbor, 1, "logeuclid")),
    "Tangent": (Tangent, lambda: make_pipeline(tangentspace.TangentSpace("logeuclid"), RidgeClassifier())),
}

CATALOGUE: dict[str, MakeCase] = {
    **{name: make for name, make in OPERATIONS.items() if not name.startswith(("pairwise", "mean"))},
    "powm": _power,
    "rectify": _rectify,
    "eigh": _eigh,
    "singular sqrtm": partial(_singular_power, 0.5),
    "singular powm": partial(_singular_power, -0.25),
    "singular distance wasserstein": _frechet,
    **{f"complex {name}": partial(_complex, name) for name in ("logm", "distance", "mean")},
    "congruence": _congruence,
    "whiten": _whiten,
    **{f"covariance {name}": partial(_shrunk, name) for name in ("ledoit_wolf", "oas")},
    **{
        f"{name} {metric}": partial(_map, name, metric) for name in _MAPS for metric in sorted(_MAPS[name][3])
    },
    **{
        f"backward of distance {name}": partial(_distance_gradient, name) for name in ("logeuclid", "riemann")
    },
    **{f"pairwise {metric}": partial(_pairwise, metric) for metric in METRICS if metric != "kullback"},
    # pyRiemann's iteration stops short of the Thompson mean. It has no such mean or table for `kullback`.
    **{
        f"mean {metric}": partial(_average, "mean", metric)
        for metric in _METRICS
        if metric not in ("thompson", "kullback")
    },
    **{f"median {metric}": partial(_average, "median", metric) for metric in ("euclid", "riemann")},
    **{f"classifiers {name}": partial(_classifier, *pair) for name, pair in _CLASSIFIERS.items()},
}
CATALOGUE.update(OPERATIONS)  # which have more peers


def is_timed(name: str, n: int) -> bool:
    """Large matrices take seconds, so the larger they are, the fewer operations are timed on them."""
    if n >= 2 * LARGE:
        return name in ("logm", "singular sqrtm", "singular distance wasserstein")
    return n < LARGE or name in (*SCALARS, "powm") or name.startswith("singular")
