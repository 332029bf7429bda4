"""A handful of whole jobs, each beside its fastest peer, on the CPU. Writes a table and the README's picture."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from pyriemann import estimation, tangentspace
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import Tensor

import spdtorch
from benchmarks import main_job, training
from benchmarks.catalogue import CATALOGUE
from benchmarks.ops import Cell, measure, spread, times_faster
from benchmarks.peers import Case, Run, against, as_array, matrices, pyriemann, related, tensor_peers
from benchmarks.timing import RESULTS, duration, table, write_page
from spdtorch.linalg import load_kernels
from spdtorch.models import Covariances, TangentSpace
from spdtorch.reference import spd as reference


def _eeg(trials: int) -> Case:
    random, labels = np.random.default_rng(0), np.arange(trials) % 4
    sources = random.normal(size=(trials, 22, 500))
    sources[np.arange(trials), labels] *= 1.2
    train, test = np.split(1e-5 * random.normal(size=(22, 22)) @ sources, 2)

    def decode(covariances: Callable[[], Any], vectors: Callable[[], Any]) -> Any:
        pipeline = make_pipeline(covariances(), vectors(), LogisticRegression())
        return pipeline.fit(train, labels[: len(train)]).predict_proba(test)

    peer = partial(decode, estimation.Covariances, tangentspace.TangentSpace)
    size = f"{trials} trials of 22 channels, tangent space"
    return Case(size, partial(decode, Covariances, TangentSpace), {"pyRiemann": peer}, against(peer()))


def _diffusion_tensors(side: int) -> Case:
    image = matrices(side**3, 3, 10)

    def smooth(log: Run, exp: Run) -> Any:
        logs = torch.as_tensor(log(image)).reshape(side, side, side, 9)
        for axis in range(3):
            logs = logs.unfold(axis, 3, 1).mean(-1)
        return exp(logs.reshape(-1, 3, 3))

    logs, exps = tensor_peers("logm"), tensor_peers("expm")
    peers: dict[str, Run] = {name: partial(smooth, logs[name], exps[name]) for name in logs}
    peers["NumPy"] = partial(smooth, lambda x: reference.logm(x.numpy()), lambda x: reference.expm(x.numpy()))
    size = f"{side**3:,} tensors of 3 x 3, log-Euclidean"
    return Case(size, partial(smooth, spdtorch.logm, spdtorch.expm), peers, against(peers["NumPy"]()))


def _connectomes(count: int) -> Case:
    x = related(count, 100, torch.float64)
    peers: dict[str, Run] = {"NumPy": partial(reference.pairwise_distance, x.numpy(), "riemann")}
    peers |= pyriemann("distance", "pairwise_distance", x, metric="riemann")
    error = against(reference.pairwise_distance(x[:4].numpy(), "riemann"))
    ours = partial(spdtorch.pairwise_distance, x, metric="riemann")
    return Case(f"{count} of 100 regions, Riemannian distances", ours, peers, lambda d: error(d[:4, :4]))


def _spdnet(count: int) -> Case:
    torch.manual_seed(0)
    x = related(count, 63, torch.float32)
    x = x / x.diagonal(0, -2, -1).mean(-1)[:, None, None]  # so that a relative floor equals an absolute one
    ours, theirs = training.twins((63, 29), False, torch.float32)
    error = against(as_array(theirs(x)))

    def stepper(net: torch.nn.Module) -> Run:
        labels, optimiser = torch.arange(count) % training.CLASSES, torch.optim.Adam(net.parameters())

        def step() -> Tensor:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits := net(x), labels).backward()
            optimiser.step()
            return logits

        return step

    return Case(
        f"one step on {count} matrices of 63 x 63", stepper(ours), {"SPD Learn": stepper(theirs)}, error
    )


def _one_matrix(operation: str, dtype: torch.dtype, size: str, n: int) -> Case:
    case = CATALOGUE[operation](1, n, dtype, torch.device("cpu"))
    return Case(size.format(n=n, half=n // 2), case.ours, case.peers, case.error)


def _walks(count: int) -> Case:
    job = main_job.Job(count)
    expected, size = job.numpy(), f"{count} walks of 43 markers, nearest mean"
    return Case(size, job.spdtorch, {"NumPy": job.numpy}, lambda labels: float(np.mean(labels != expected)))


_fid = partial(
    _one_matrix, "singular distance wasserstein", torch.float64, "{n:,} features, of rank {half:,}"
)
_shampoo = partial(_one_matrix, "powm", torch.float32, "an inverse fourth root of {n:,} x {n:,}")

# Each with its size, and the size for --quick.
JOBS: dict[str, tuple[Callable[[int], Case], int, int]] = {
    "Decode EEG": (_eeg, 576, 16),
    "Smooth a diffusion MRI": (_diffusion_tensors, 48, 4),
    "Compare connectomes": (_connectomes, 40, 4),
    "Train an SPDNet": (_spdnet, 256, 4),
    "Score images by FID": (_fid, 2048, 32),
    "Precondition with Shampoo": (_shampoo, 1024, 32),
    "Recognise emotion": (_walks, 128, 16),
}


def _plot(cells: dict[str, Cell], path: Path) -> None:
    """Draw two bars for each job, with the longer across the whole width."""
    figure = Figure(figsize=(9, 0.5 + 0.62 * len(cells)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.95, 1.42), ylim=(len(cells) - 0.45, -1.15))
    axes.set_axis_off()
    write = partial(axes.text, va="center", fontsize=10)
    write(0, -0.8, "time on the CPU, beside the fastest peer", color="0.35")
    write(1.39, -0.8, "times faster", ha="right", color="0.35")
    for row, (name, cell) in enumerate(cells.items()):
        write(-0.92, row - 0.18, name, fontsize=13, weight="bold")
        write(-0.92, row + 0.2, cell["size"], color="0.35")
        write(
            1.39,
            row,
            f"{times_faster(cell['ratio'])}x",
            ha="right",
            fontsize=18,
            weight="bold",
            color="#0067a5",
        )
        longest = max(cell["seconds"][who] for who in ("spdtorch", cell["peer"]))
        for who, y, colour in (("spdtorch", row - 0.18, "#0067a5"), (cell["peer"], row + 0.18, "0.85")):
            length, label = cell["seconds"][who] / longest, f"{who}, {duration(cell['seconds'][who])}"
            axes.barh(y, length, 0.34, color=colour)
            if length < 0.6:
                write(length + 0.015, y, label)
            else:
                write(length - 0.015, y, label, ha="right", color="white" if who == "spdtorch" else "black")
    figure.savefig(path, dpi=130)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that everything runs")
    parser.add_argument("--out", type=Path, help="default: docs/results, or outputs/benchmarks if quick")
    options = parser.parse_args(arguments)
    folder = options.out or (Path("outputs/benchmarks") if options.quick else RESULTS)
    warnings.simplefilter("ignore")
    load_kernels()
    cells = {
        name: measure(make(tiny if options.quick else size), rounds=1 if options.quick else 3, slow=2)
        for name, (make, size, tiny) in JOBS.items()
    }
    rows = [
        [
            name,
            cell["size"],
            duration(cell["seconds"]["spdtorch"]),
            cell["peer"],
            duration(cell["seconds"][cell["peer"]]),
            spread(cell["ratio"], cell["low"], cell["high"]),
        ]
        for name, cell in cells.items()
    ]
    write_page(
        "jobs",
        "Whole jobs on the CPU",
        "python -m benchmarks.jobs",
        "![Each job's time with spdtorch and with its fastest peer](jobs.png)",
        "The inputs are synthetic, in the shapes that these jobs have. Both sides' results are checked in the same "
        "run: see [the method](../library/speed.md#method).",
        table(["job", "input", "spdtorch", "fastest peer", "its time", "times faster (range)"], rows),
        folder=folder,
    )
    _plot(cells, folder / "jobs.png")


if __name__ == "__main__":
    main()
