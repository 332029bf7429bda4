"""The functions, modules and estimators that the other benchmarks leave out, on a small and a large input."""

import argparse
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyriemann import classification, tangentspace
from pyriemann.geometry import base, distance, geodesic, mean, median
from pyriemann.geometry import tangentspace as maps
from sklearn.covariance import ledoit_wolf, oas
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from spd_learn import modules
from torch import Tensor

import spdtorch
from benchmarks.main_job import Job
from benchmarks.peers import Run, matrices, related
from benchmarks.timing import RESULTS, duration, interleaved, table, write_page
from spdtorch import nn
from spdtorch.geometry import METRICS
from spdtorch.io import Recording
from spdtorch.linalg import load_kernels
from spdtorch.models import Kapur, Learned, Multiview, NearestNeighbours, Prototype, Tangent
from spdtorch.motion.descriptor import Descriptor, Moments
from spdtorch.motion.descriptor.views import Views
from spdtorch.reference import pipeline, spd

Row = tuple[str, Run, str, Run]


def _functions(count: int, n: int) -> Iterator[Row]:
    x, y = related(2 * count, n, torch.float64).split(count)
    v, origin = 1e-6 * matrices(count, n, 10), y[0]

    def pair(
        name: str, ours: Callable[..., Any], peer: Callable[..., Any], *args: Any, **options: Any
    ) -> Row:
        arrays = [arg.numpy() if isinstance(arg, Tensor) else arg for arg in args]
        return name, partial(ours, *args, **options), "pyRiemann", partial(peer, *arrays, **options)

    yield pair("powm", spdtorch.powm, base.powm, x, 0.3)
    for metric in METRICS:
        one_to_one = getattr(distance, f"distance_{metric}")
        yield pair(f"distance {metric}", partial(spdtorch.distance, metric=metric), one_to_one, x, y)
    for metric in ("euclid", "logchol", "kullback_sym"):
        some = x[:40] if metric == "kullback_sym" else x
        yield pair(
            f"pairwise {metric}", spdtorch.pairwise_distance, distance.pairwise_distance, some, metric=metric
        )
    for metric in ("euclid", "logchol", "kullback_sym", "logdet", "wasserstein"):
        tol = {"tol": 1e-8} if metric in ("logdet", "wasserstein") else {}
        yield pair(
            f"mean {metric}", partial(spdtorch.mean, metric=metric), getattr(mean, f"mean_{metric}"), x, **tol
        )
    yield pair(
        "median riemann", partial(spdtorch.median, metric="riemann"), median.median_riemann, x, tol=1e-5
    )
    for metric in ("logeuclid", "riemann", "wasserstein"):
        whole = {"C12": True} if metric == "riemann" else {}
        back = {"Cm12": True} if metric == "riemann" else {}
        yield pair(f"geodesic {metric}", spdtorch.geodesic, geodesic.geodesic, x, y, 0.3, metric=metric)
        yield pair(
            f"log_map {metric}", spdtorch.log_map, partial(maps.log_map, **whole), x, origin, metric=metric
        )
        yield pair(
            f"exp_map {metric}", spdtorch.exp_map, partial(maps.exp_map, **back), v, origin, metric=metric
        )
    for metric in ("logeuclid", "riemann"):
        yield pair(f"transport {metric}", spdtorch.transport, maps.transport, v, origin, x[0], metric=metric)
    vectors = spdtorch.to_tangent(x, origin, "riemann")
    yield pair("to_tangent riemann", spdtorch.to_tangent, maps.tangent_space, x, origin, metric="riemann")
    yield pair(
        "from_tangent riemann", spdtorch.from_tangent, maps.untangent_space, vectors, origin, metric="riemann"
    )

    frames = torch.randn(count, 200, n, dtype=torch.float64)
    for name, estimator in (("ledoit_wolf", ledoit_wolf), ("oas", oas)):
        each = partial(lambda estimator: [estimator(sequence) for sequence in frames.numpy()], estimator)
        yield f"covariance {name}", partial(spdtorch.covariance, frames, shrinkage=name), "scikit-learn", each
    windows = partial(spd.covariance, frames.unfold(1, 50, 25).mT.numpy())
    yield "covariance windows", partial(spdtorch.covariance, frames, window=50, step=25), "NumPy", windows

    def step(layers: Any, reduced: int = n // 2) -> Run:
        net = torch.nn.Sequential(layers.BiMap(n, reduced), layers.ReEig(1e-4), layers.LogEig()).double()
        return lambda: net(x).square().sum().backward()

    yield "BiMap, ReEig, LogEig and backward", step(nn), "SPD Learn", step(modules)

    labels = np.arange(count) % 2

    def fit_predict(model: Any) -> Run:
        return lambda: model.fit(x.numpy(), labels).predict(y.numpy())

    for metric in ("logeuclid", "riemann"):
        peer = fit_predict(classification.MDM(metric))
        yield f"Prototype {metric}", fit_predict(Prototype(metric)), "pyRiemann", peer
    if count <= 300:
        peer = fit_predict(classification.KNearestNeighbor(1, "logeuclid"))
        yield "NearestNeighbours", fit_predict(NearestNeighbours()), "pyRiemann", peer
    peer = fit_predict(make_pipeline(tangentspace.TangentSpace("logeuclid"), RidgeClassifier()))
    yield "Tangent", fit_predict(Tangent()), "pyRiemann and ridge", peer


def _pipeline(count: int) -> Iterator[Row]:
    job = Job(count)
    clips = [Recording(clip, job.markers, job.rate) for clip in job.clips]

    def covariances() -> object:
        return [spd.covariance(pipeline.features(clip, job.rate, job.torso)) for clip in job.clips]

    def whole(describer: Any, model: Any) -> Run:
        return lambda: make_pipeline(describer, model).fit(clips, job.labels).predict(clips)

    for describer in (Descriptor(), Moments(), Views()):
        yield (
            type(describer).__name__,
            partial(describer.fit_transform, clips),
            "NumPy covariances",
            covariances,
        )
    for describer, model in ((Views(), Multiview()), (Moments(), Kapur()), (Descriptor(), Learned())):
        name = f"{type(model).__name__}, from clips to labels"
        yield name, whole(describer, model), "Prototype", whole(Descriptor(), Prototype())


def _timed(rows: Iterator[Row], rounds: int) -> dict[str, list[str]]:
    cells = {}
    for name, ours, peer_name, peer in rows:
        mine, theirs = map(statistics.median, interleaved({"ours": ours, "peer": peer}, rounds, 0.1).values())
        lead = theirs / mine
        cells[name] = [peer_name, duration(mine), f"{lead:.2f}" if lead < 1 else f"{lead:.1f}"]
    return cells


def _table(columns: dict[str, dict[str, list[str]]]) -> str:
    header = ["", "beside", *(title for size in columns for title in (size, "times faster"))]
    first = next(iter(columns.values()))
    rows = [
        [name, cells[0], *(cell for column in columns.values() for cell in column.get(name, [""] * 3)[1:])]
        for name, cells in first.items()
    ]
    return table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the small inputs only, written to outputs/")
    quick = parser.parse_args().quick
    warnings.simplefilter("ignore")
    load_kernels()
    sizes, counts = ([(10, 6)], [10]) if quick else ([(10, 6), (2000, 12), (100, 90)], [10, 80])
    functions = {f"{count:,} of {n} x {n}": _timed(_functions(count, n), 3) for count, n in sizes}
    estimators = {f"{count} walks": _timed(_pipeline(count), 1) for count in counts}
    write_page(
        "interfaces",
        "The other interfaces",
        "python -m benchmarks.interfaces",
        "Float64, with `check=True`; the median of three turns each. A ratio below 1 is a loss. pyRiemann takes arrays "
        "and checks nothing, whereas spdtorch factorises every matrix to check it, even under `euclid`.",
        _table(functions),
        "These have no peer, so each stands beside a stated baseline. One turn, on synthetic walks of 43 markers.",
        _table(estimators),
        folder=Path("outputs/benchmarks") if quick else RESULTS,
    )


if __name__ == "__main__":
    main()
