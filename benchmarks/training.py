"""A whole SPDNet training step, forward, backward and optimiser, beside SPD Learn's."""

import argparse
import statistics
from collections.abc import Callable, Sequence
from itertools import pairwise, product
from pathlib import Path

import torch
from spd_learn import modules
from torch import Tensor
from torch.nn import Module

from benchmarks.peers import Run, related
from benchmarks.timing import RESULTS, duration, interleaved, ratio, table, write_page
from spdtorch.linalg import load_kernels
from spdtorch.nn import RiemannianAdam, SPDNet

CLASSES = 45
SHAPES = (22, 12), (63, 29), (93, 70, 50, 30)  # EEG; hand actions; the SPDNet paper's for body actions
TOLERANCE = {torch.float32: 1e-2, torch.float64: 1e-6}


def twins(sizes: Sequence[int], batch_norm: bool, dtype: torch.dtype) -> tuple[SPDNet, Module]:
    """Return our network and SPD Learn's, with the same weights."""
    ours, layers = SPDNet(sizes, CLASSES, batch_norm, dtype=dtype), []
    for bimap, (size, out_size) in zip(ours.maps, pairwise(sizes), strict=True):
        layers.append(modules.BiMap(size, out_size, dtype=dtype))
        bimap.load_state_dict({"weight": layers[-1].weight[0]})
        layers += [modules.SPDBatchNormMeanVar(out_size, dtype=dtype)] if batch_norm else []
        layers.append(modules.ReEig(1e-4, dtype=dtype))
    linear = torch.nn.Linear(ours.classifier.in_features, CLASSES, dtype=dtype)
    linear.load_state_dict(ours.classifier.state_dict())
    return ours, torch.nn.Sequential(*layers, modules.LogEig(), linear)


def stepper(net: Module, optimiser: Callable[..., torch.optim.Optimizer], x: Tensor) -> Run:
    labels, update = torch.arange(len(x)) % CLASSES, optimiser(net.parameters(), lr=1e-3)

    def step() -> None:
        update.zero_grad()
        torch.nn.functional.cross_entropy(net(x), labels).backward()
        update.step()

    return step


def measure(rounds: int, sizes: Sequence[int], batch_norm: bool, count: int, dtype: torch.dtype) -> list[str]:
    torch.manual_seed(0)
    x = related(count, sizes[0], dtype)
    x = x / x.diagonal(0, -2, -1).mean(-1)[:, None, None]  # so that a relative floor equals an absolute one
    ours, theirs = twins(sizes, batch_norm, dtype)
    with torch.no_grad():
        expected = theirs(x)
        error = float((ours(x) - expected).norm() / expected.norm())
    if not error < TOLERANCE[dtype]:
        raise AssertionError(f"the two networks' logits differ by {error:.1e}")
    steps = {"ours": stepper(ours, RiemannianAdam, x), "theirs": stepper(theirs, torch.optim.Adam, x)}
    for step in steps.values():
        step()  # the first builds the optimiser's state
    seconds = interleaved(steps, rounds)
    case = [", ".join(map(str, sizes)), "yes" if batch_norm else "no", str(count), str(dtype)[6:]]
    lead = "{:.1f} ({:.1f} to {:.1f})".format(*ratio(seconds["theirs"], seconds["ours"]))
    return [*case, *(duration(statistics.median(times)) for times in seconds.values()), lead, f"{error:.0e}"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the smallest network and batch only")
    parser.add_argument("--out", type=Path, help="the folder to write to")
    options = parser.parse_args(arguments)
    load_kernels()
    shapes, counts, rounds = (SHAPES[:1], [30], 1) if options.quick else (SHAPES, [30, 256], 5)
    cases = product(shapes, (False, True), counts, TOLERANCE)
    header = [
        "sizes",
        "batch norm",
        "batch",
        "dtype",
        "spdtorch",
        "SPD Learn",
        "times faster",
        "logits differ by",
    ]
    write_page(
        "training",
        "A training step",
        "python -m benchmarks.training",
        "Forward, backward and Adam, with default options, from the same weights, on synthetic matrices. Both batch "
        "norms take one Karcher step. spdtorch differentiates through that mean; SPD Learn holds it constant.",
        table(header, [measure(rounds, *case) for case in cases]),
        folder=options.out or (Path("outputs/benchmarks") if options.quick else RESULTS),
    )


if __name__ == "__main__":
    main()
