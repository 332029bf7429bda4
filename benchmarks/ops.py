"""Every operation beside its fastest peer, on the CPU. Writes tables, JSON and a plot."""

import argparse
import json
import math
import re
import shlex
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks.catalogue import CATALOGUE, FOR_LARGE_MATRICES
from benchmarks.first_call import SCRIPTS, first_call
from benchmarks.peers import LARGE, Case, Run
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

SIZES = ("64x22", "4096x3", "256x22", "32x64", "8x258", "1x1024", "1x2048")  # count x order
DTYPES = {"float64": torch.float64, "float32": torch.float32}
Cell = dict[str, Any]

_TARGET = 2  # times as fast as the fastest peer
_NO_GAP = 2e-4  # seconds; nobody waits for a smaller difference, either way
_TURN = 4e-3  # a quick call is repeated for this long, and at least twice
_LONG = 0.05  # a slower call takes a single turn


class WrongResultError(Exception):
    pass


def measure(case: Case, rounds: int, wrap: Callable[[Run], Run] = lambda run: run) -> Cell:
    """Check every contender and time each once, then time spdtorch and the peers that come close, in turns."""
    runs = {name: wrap(run) for name, run in ({"spdtorch": case.ours} | case.peers).items()}
    errors: dict[str, float] = {}
    first: dict[str, float] = {}
    for name, run in runs.items():
        try:
            wait_until_idle(0.12 * (max(first.values(), default=0) > _LONG))  # a long first call counts
            start = time.perf_counter()
            result = run()
            seconds = time.perf_counter() - start
        except Exception as error:  # a peer that cannot do the job is no rival
            if name == "spdtorch":
                raise
            print(f"{name} failed: {str(error)[:80]}", file=sys.stderr)
            continue
        errors[name] = case.error(result)
        if errors[name] < 0.05:
            first[name] = seconds if seconds > _TURN else min(interleaved({name: run}, 2, 0, True)[name])
        elif name == "spdtorch":
            raise WrongResultError(f"spdtorch's result is off by {errors[name]}")
    peers = sorted(set(first) - {"spdtorch"}, key=first.__getitem__)
    rivals = [name for name in peers[:3] if first[name] < 2 * first[peers[0]]]
    repeats = {
        name: max(1 + (first[name] < 2 * _TURN), int(_TURN / first[name])) for name in ("spdtorch", *rivals)
    }
    longest = max(first[name] for name in repeats)
    wait_until_idle()  # the reference may have woken BLAS's threads
    times = interleaved(
        {name: runs[name] for name in repeats},
        1 if longest > _LONG else rounds,
        settle=0.12 * (longest > _TURN),  # quick calls start no threads
        warm=True,
        repeats=repeats,
    )
    if longest > _LONG:  # the better of two turns
        times = {name: [min(*values, first[name])] for name, values in times.items()}
    medians = first | {name: statistics.median(values) for name, values in times.items()}
    best = min(rivals, key=medians.__getitem__, default="spdtorch")
    median, low, high = ratio(times[best], times["spdtorch"])
    cell = {"size": case.size, "peer": best, "ratio": median, "low": low, "high": high}
    return cell | {"seconds": medians, "errors": errors}


def _is_gap(cell: Cell) -> bool:
    return abs(cell["seconds"]["spdtorch"] - cell["seconds"][cell["peer"]]) >= _NO_GAP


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
    if cell["peer"] == "spdtorch":
        return "no peer is right"
    if not _is_gap(cell):
        return "no gap"
    return _number(cell["ratio"]) if cell["ratio"] >= _TARGET else f"**{_number(cell['ratio'])}**"


def _by(cells: list[Cell], key: Callable[[Cell], str]) -> dict[str, list[Cell]]:
    groups: dict[str, list[Cell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return groups


def _function(cell: Cell) -> str:
    word = cell["operation"].split()[0].rstrip(",")
    return f"{word} input" if word in ("singular", "complex") else word


def _summary(cells: list[Cell]) -> str:
    def describe(some: list[Cell]) -> list[str]:
        ratios = [cell["ratio"] for cell in some]
        spread = f"{_number(statistics.median(ratios))} ({_number(min(ratios))} to {_number(max(ratios))})"
        return [spread, f"{sum(ratio >= _TARGET for ratio in ratios)} of {len(ratios)}"]

    groups = _by(cells, _function) | {"**all**": cells}
    rows = [[name, *describe(own)] for name, own in groups.items() if own]
    return table(["", "median (range)", f"at least {_TARGET}x"], rows)


def _grid(cells: list[Cell]) -> str:
    columns = _by(cells, lambda cell: f"{cell['count']:,} of {cell['n']} x {cell['n']}")
    texts = {(cell["operation"], size): _text(cell) for size, own in columns.items() for cell in own}
    names = _by(cells, lambda cell: cell["operation"])
    return table(
        ["", *columns], [[name, *(texts.get((name, size), "") for size in columns)] for name in names]
    )


def _first_calls() -> str:
    rows = [
        [name, *(f"{first_call(code, stored):.1f}" for stored in (True, False))]
        for name, code in SCRIPTS.items()
    ]
    header = [
        "a whole script, in units of `import torch`",
        "after `pip install`",
        "if it must compile its kernels",
    ]
    return f"## The first call\n\n{table(header, rows)}"


def _plot(cells: list[Cell], path: Path) -> None:
    from matplotlib.figure import Figure

    groups, ticks, (left, right) = _by(cells, _function), [0.5, 1, 2, 5, 10, 20], (0.3, 30)
    figure = Figure(figsize=(8, 1.5 + 0.25 * len(groups)), layout="constrained")
    axes = figure.subplots()
    axes.axvspan(left, 1, color="0.94")
    axes.axvline(1, color="0.2", linewidth=1)
    for row, own in enumerate(groups.values()):
        ratios = [cell["ratio"] for cell in own]
        middle = statistics.median(ratios)
        *dots, diamond = (min(max(ratio, 1.05 * left), right / 1.05) for ratio in (*ratios, middle))
        axes.plot(dots, [row] * len(dots), "o", color="#0072b2", alpha=0.3, markersize=4, markeredgewidth=0)
        axes.plot(diamond, row, "D", color="#d55e00", markersize=6)
        axes.text(1.05 * right, row, f"{_number(middle)}x", va="center", fontsize=9, color="#a84a00")
    axes.set(xscale="log", xlim=(left, right), ylim=(len(groups) - 0.4, -0.6))
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(groups)), list(groups))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(
        "spdtorch's speed over the fastest peer's. A dot is one metric, size and dtype; the diamond is their median."
        "\nIn the grey part the peer is faster. A dot at an edge lies beyond it.",
        fontsize=9,
    )
    figure.savefig(path, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="float64 alone, without 256x22: a few minutes")
    parser.add_argument("--sizes", nargs="+", help="count x order, such as 16x8")
    parser.add_argument("--dtypes", nargs="+", choices=list(DTYPES))
    parser.add_argument("--only", nargs="+", help="words of the operations' names, such as mean or riemann")
    parser.add_argument(
        "--out", type=Path, help="default: docs/results, or outputs/benchmarks for a selection"
    )
    options = parser.parse_args(arguments)
    partly = options.sizes or options.dtypes or options.only
    folder = options.out or (Path("outputs/benchmarks") if partly else RESULTS)
    sizes = options.sizes or [size for size in SIZES if size != "256x22" or not options.quick]
    dtypes = options.dtypes or (["float64"] if options.quick else list(DTYPES))
    names = [name for name in CATALOGUE if not options.only or {*options.only} & {*re.findall(r"\w+", name)}]
    if not names:
        parser.error(f"no operation matches: they are {', '.join(CATALOGUE)}")
    warnings.simplefilter("ignore")
    load_kernels()

    cells, wrong = [], []
    for size, dtype, name in product(sizes, dtypes, names):
        count, n = map(int, size.split("x"))
        if n >= LARGE and name not in FOR_LARGE_MATRICES:
            continue
        try:
            cell = measure(CATALOGUE[name](count, n, DTYPES[dtype], torch.device("cpu")), rounds=3)
            cells.append(cell | {"operation": name, "dtype": dtype, "count": count, "n": n})
            print(name, dtype, size, _text(cell), file=sys.stderr)
        except (WrongResultError, SpdtorchError) as error:  # the other cells are still worth having
            wrong.append(f"FAILED: {name}, {dtype}, {size}: {error}")

    gaps = list(filter(_is_gap, cells))
    sections = [
        "![Each function's speed over its fastest peer's](ops.png)",
        "Each figure is how many times faster spdtorch is than the fastest peer: see [the method](../library/speed.md#method). "
        f"Bold ones are under {_TARGET}. Where the two differ by under 0.2 ms there is no gap, and the summary and "
        "picture leave the cell out. Tables of distances, iterative means and covariances take fewer matrices than "
        "their column says where a peer would take too long. [The JSON](ops.json) has each cell's batch, times, "
        "range, peers and errors.",
        *wrong,
        _summary(gaps),
        *(f"## {dtype}\n\n{_grid(own)}" for dtype, own in _by(cells, lambda cell: cell["dtype"]).items()),
        *([] if partly else [_first_calls()]),
    ]
    command = shlex.join(["python", "-m", "benchmarks.ops", *(arguments or sys.argv[1:])])
    write_page("ops", "Operations on the CPU", command, *sections, folder=folder)
    record = {"environment": environment(), "cells": cells}
    rounded = json.loads(json.dumps(record), parse_float=lambda text: float(f"{float(text):.3g}"))
    (folder / "ops.json").write_text(json.dumps(rounded, separators=(",", ":")) + "\n")
    _plot(gaps, folder / "ops.png")
    if wrong:
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    main()
