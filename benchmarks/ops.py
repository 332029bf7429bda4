"""Every operation beside its fastest peer, in small calls and large, on the CPU. Writes tables, JSON and a plot."""

import argparse
import json
import math
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks.catalogue import CATALOGUE
from benchmarks.peers import Case, Run, on_arrays
from benchmarks.timing import (
    RESULTS,
    duration,
    environment,
    interleaved,
    ratio,
    table,
    wait_until_idle,
    write_page,
)
from spdtorch import SpdtorchError
from spdtorch.linalg import load_kernels

SIZES = ("1x3", "1x22", "16x8", "64x32", "256x8", "4096x3", "256x22", "32x64", "8x258")  # count x order
DTYPES = {"float64": torch.float64, "float32": torch.float32}
Cell = dict[str, Any]

_ALLOWANCE = 50e-6  # seconds by which a small call may trail
_TURN = 4e-3  # a quicker call is repeated for this long
_LONG = 0.05  # a slower call takes a single turn


class WrongResultError(Exception):
    pass


def is_small(count: int, n: int) -> bool:
    return count <= 64 and n <= 32


def target(operation: str, count: int, n: int) -> float:
    """How many times faster than the fastest peer spdtorch should be."""
    if is_small(count, n) or operation.endswith(" euclid"):
        return 1
    if operation == "mean riemann" and count >= 100:
        return 5
    return 3 if operation in ("pairwise logdet", "pairwise wasserstein") else 2


def measure(
    case: Case, rounds: int, wrap: Callable[[Run], Run] = lambda run: run, arrays: bool = False
) -> Cell:
    """Check every contender and time each once, then time spdtorch and the peers that come close, in turns.

    With ``arrays`` spdtorch runs on NumPy arrays too, and the slower form counts.
    """
    ours = {"spdtorch": case.ours} | ({"spdtorch arrays": on_arrays(case.ours)} if arrays else {})
    runs = {name: wrap(run) for name, run in (ours | case.peers).items()}
    errors, first = {}, {}
    for name, run in runs.items():
        try:
            start = time.perf_counter()
            result = run()
            seconds = time.perf_counter() - start
        except Exception as error:  # a peer that cannot do the job is no rival
            if name in ours:
                raise
            print(f"{name} failed: {str(error)[:80]}", file=sys.stderr)
            continue
        errors[name] = case.error(result)
        if errors[name] < 0.05:
            first[name] = seconds if seconds > _TURN else min(interleaved({name: run}, 2, 0, True)[name])
        elif name in ours:
            raise WrongResultError(f"spdtorch's result is off by {errors[name]}")
    peers = sorted(set(first) - set(ours), key=first.__getitem__)
    rivals = [name for name in peers[:3] if first[name] < 2 * first[peers[0]]]
    repeats = {name: max(1, int(_TURN / first[name])) for name in (*ours, *rivals)}
    longest = max(first[name] for name in repeats)
    wait_until_idle()  # the reference may have woken BLAS's threads
    times = interleaved(
        {name: runs[name] for name in repeats},
        1 if longest > _LONG else rounds,
        settle=0.12 * (longest > _TURN),  # quick calls start no threads
        warm=True,
        repeats=repeats,
    )
    if longest > _LONG:  # set-up hardly shows in so long a first call
        times = {name: [*values, first[name]] for name, values in times.items()}
    medians = first | {name: statistics.median(values) for name, values in times.items()}
    mine = max(ours, key=medians.__getitem__)
    best = min(rivals, key=medians.__getitem__, default=mine)
    median, low, high = ratio(times[best], times[mine])
    cell = {"size": case.size, "peer": best, "ratio": median, "low": low, "high": high}
    return cell | {"seconds": medians | {"spdtorch": medians[mine]}, "errors": errors}


def _judge(operation: str, dtype: str, count: int, n: int, rounds: int) -> Cell:
    small, goal = is_small(count, n), target(operation, count, n)
    cell = measure(CATALOGUE[operation](count, n, DTYPES[dtype], torch.device("cpu")), rounds, arrays=small)
    behind = cell["seconds"]["spdtorch"] * (1 - cell["ratio"])
    met = cell["ratio"] >= goal or (small and behind <= _ALLOWANCE)
    rivalled = not cell["peer"].startswith("spdtorch")
    cell |= {
        "rivalled": rivalled,
        "operation": operation,
        "dtype": dtype,
        "count": count,
        "n": n,
        "small": small,
    }
    return cell | {"target": goal, "met": met, "behind": behind}


def details(cells: list[Cell]) -> str:
    header = [
        "operation",
        "dtype",
        "n",
        "batch",
        "spdtorch",
        "fastest peer",
        "its time",
        "ratio (range)",
        "errors",
    ]
    rows = [
        [
            *(cell[key] for key in ("operation", "dtype", "n", "size")),
            duration(cell["seconds"]["spdtorch"]),
            cell["peer"],
            duration(cell["seconds"][cell["peer"]]),
            f"{cell['ratio']:.1f} ({cell['low']:.1f} to {cell['high']:.1f})",
            f"{cell['errors']['spdtorch']:.0e}, {cell['errors'][cell['peer']]:.0e}",
        ]
        for cell in cells
    ]
    return (
        table(header, rows)
        + "\n\nErrors are spdtorch's and the peer's, relative; for `mean riemann`, the residual."
    )


def _number(ratio: float) -> str:
    """Round down, so that a miss never reads as its target."""
    return f"{math.floor(10 * ratio) / 10:.1f}" if ratio >= 1 else f"{math.floor(100 * ratio) / 100:.2f}"


def _text(cell: Cell) -> str:
    if not cell["rivalled"]:
        return "no peer is right"
    text = _number(cell["ratio"])
    text += f", +{duration(cell['behind'])}" if cell["small"] and cell["behind"] > 0 else ""
    return text if cell["met"] else f"**{text}**"


def _by(cells: list[Cell], key: Callable[[Cell], str]) -> dict[str, list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return groups


def _function(cell: Cell) -> str:
    return cell["operation"].split()[0].rstrip(",")


def _summary(cells: list[Cell]) -> str:
    def describe(some: list[Cell]) -> list[str]:
        if not some:
            return ["", ""]
        ratios = [cell["ratio"] for cell in some]
        spread = f"{_number(statistics.median(ratios))} ({_number(min(ratios))} to {_number(max(ratios))})"
        return [spread, f"{sum(cell['met'] for cell in some)} of {len(some)}"]

    rows = [
        [name, *describe([c for c in own if c["small"]]), *describe([c for c in own if not c["small"]])]
        for name, own in (_by(cells, _function) | {"**all**": cells}).items()
    ]
    return table(["", "small calls: median (range)", "met", "large calls: median (range)", "met"], rows)


def _grid(cells: list[Cell], sizes: list[list[int]]) -> str:
    rows = [
        [name, "/".join(dict.fromkeys(str(c["target"]) for c in own if not c["small"])), *map(_text, own)]
        for name, own in _by(cells, lambda cell: cell["operation"]).items()
    ]
    return table(["", "target if large", *(f"{count:,} of {n} x {n}" for count, n in sizes)], rows)


def _plot(cells: list[Cell], path: Path) -> None:
    from matplotlib.figure import Figure

    names, ticks = list(_by(cells, _function)), [0.1, 0.2, 0.5, 1, 2, 5, 10, 20]
    figure = Figure(figsize=(9, 1.5 + 0.27 * len(names)), layout="constrained")
    titles = {True: "Small calls: 1 to 64 matrices, up to 32 x 32", False: "More or larger matrices"}
    for axes, (small, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        axes.axvspan(0.08, 1, color="0.94")
        axes.axvline(1, color="0.2", linewidth=1)
        for name, own in _by([cell for cell in cells if cell["small"] == small], _function).items():
            ratios, row = [min(max(cell["ratio"], 0.085), 28) for cell in own], names.index(name)
            middle = statistics.median(cell["ratio"] for cell in own)
            axes.plot(
                ratios, [row] * len(own), "o", color="#0072b2", alpha=0.25, markersize=4, markeredgewidth=0
            )
            axes.plot(min(max(middle, 0.085), 28), row, "D", color="#d55e00", markersize=6)
            axes.text(32, row, f"{_number(middle)}x", va="center", fontsize=9, color="#a84a00")
        axes.set(xscale="log", xlim=(0.08, 30), ylim=(len(names) - 0.4, -0.6))
        axes.set_title(title, fontsize=11)
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
        axes.set_yticks(range(len(names)), names)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        "spdtorch's speed over the fastest peer's. A dot is one metric, size and dtype; the diamond is their median."
        "\nIn the grey part the peer is faster. A dot at an edge lies beyond it.",
        fontsize=10,
    )
    figure.savefig(path, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one small size and one large, in float64")
    parser.add_argument("--sizes", nargs="+", help="count x order, such as 16x8")
    parser.add_argument("--dtypes", nargs="+", choices=list(DTYPES))
    parser.add_argument("--only", nargs="+", help="parts of the operations' names, such as mean or riemann")
    parser.add_argument(
        "--out", type=Path, help="default: docs/results for a full run, else outputs/benchmarks"
    )
    options = parser.parse_args(arguments)
    partly = options.quick or options.sizes or options.dtypes or options.only
    folder = options.out or (Path("outputs/benchmarks") if partly else RESULTS)
    sizes = [
        list(map(int, size.split("x")))
        for size in options.sizes or (SIZES[2:5:2] if options.quick else SIZES)
    ]
    dtypes = options.dtypes or list(DTYPES)[: 1 if options.quick else 2]
    if not (names := [name for name in CATALOGUE if any(part in name for part in options.only or [""])]):
        parser.error(f"no operation matches: they are {', '.join(CATALOGUE)}")
    warnings.simplefilter("ignore")
    load_kernels()

    cells, wrong = [], []
    for (count, n), dtype, name in product(sizes, dtypes, names):
        try:
            cells.append(_judge(name, dtype, count, n, rounds=5 if is_small(count, n) else 3))
            print(name, dtype, f"{count}x{n}", _text(cells[-1]), file=sys.stderr)
        except (WrongResultError, SpdtorchError) as error:  # the other cells are still worth having
            wrong.append(f"FAILED: {name}, {dtype}, {count}x{n}: {error}")

    compared = [cell for cell in cells if cell["rivalled"]]
    sections = [
        "![Each function's speed over its fastest peer's](ops.png)",
        "Each figure is how many times faster spdtorch is than the fastest peer: see [the method](../speed.md#method). "
        "A small call, of 1 to 64 matrices up to 32 x 32, meets its target if it is as fast or within 50 us; where it "
        "trails, the difference follows the ratio. Bold cells miss their target. Tables of distances, iterative "
        "means and covariances take fewer matrices than their column says where a peer would take too long. "
        "[The JSON](ops.json) has each cell's batch, times, range, peers and errors.",
        *wrong,
        _summary(compared),
        *(
            f"## {dtype}\n\n{_grid(own, sizes)}"
            for dtype, own in _by(cells, lambda cell: cell["dtype"]).items()
        ),
    ]
    write_page("ops", "Operations on the CPU", "python -m benchmarks.ops", *sections, folder=folder)
    record = {"environment": environment(), "cells": cells}
    rounded = json.loads(json.dumps(record), parse_float=lambda text: float(f"{float(text):.3g}"))
    (folder / "ops.json").write_text(json.dumps(rounded, separators=(",", ":")) + "\n")
    _plot(compared, folder / "ops.png")
    if wrong:
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    main()
