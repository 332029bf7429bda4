"""Every operation beside its fastest peer, on the CPU. Writes tables and JSON."""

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

from benchmarks.catalogue import CATALOGUE, is_timed
from benchmarks.first_call import first_calls
from benchmarks.peers import Case, Run
from benchmarks.timing import (
    RESULTS,
    environment,
    interleaved,
    ratio,
    table,
    wait_until_idle,
    write_page,
)
from spdtorch import SpdtorchError
from spdtorch.linalg import load_kernels

SIZES = {  # count x order
    "float64": ("4096x3", "256x22", "32x64", "8x258", "1x1024", "1x2048"),
    "float32": ("256x22", "1x1024"),
}
DTYPES = {"float64": torch.float64, "float32": torch.float32}
Cell = dict[str, Any]

_TARGET = 2  # times as fast as the fastest peer
_NO_GAP = 2e-4  # seconds; nobody waits for a smaller difference, either way
_TURN = 4e-3  # a quick call is repeated for this long, and at least twice


class WrongResultError(Exception):
    pass


def measure(
    case: Case, rounds: int, wrap: Callable[[Run], Run] = lambda run: run, slow: float = 0.05
) -> Cell:
    """Check every contender and time each once, then time spdtorch and the peers that come close, in turns.

    Calls of more than ``slow`` seconds take one more turn instead of ``rounds``, and the better of the two counts.
    """
    runs = {name: wrap(run) for name, run in ({"spdtorch": case.ours} | case.peers).items()}
    errors: dict[str, float] = {}
    first: dict[str, float] = {}
    for name, run in runs.items():
        try:
            wait_until_idle(0.12 * (max(first.values(), default=0) > slow))  # a long first call counts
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
        1 if longest > slow else rounds,
        settle=0.12 * (longest > _TURN),  # quick calls start no threads
        warm=True,
        repeats=repeats,
    )
    if longest > slow:
        times = {name: [min(*values, first[name])] for name, values in times.items()}
    medians = first | {name: statistics.median(values) for name, values in times.items()}
    best = min(rivals, key=medians.__getitem__, default="spdtorch")
    median, low, high = ratio(times[best], times["spdtorch"])
    cell = {"size": case.size, "peer": best, "ratio": median, "low": low, "high": high}
    return cell | {"seconds": medians, "errors": errors}


def _is_gap(cell: Cell) -> bool:
    return abs(cell["seconds"]["spdtorch"] - cell["seconds"][cell["peer"]]) >= _NO_GAP


def times_faster(ratio: float) -> str:
    """Round down, so that a miss never reads as its target."""
    return f"{math.floor(10 * ratio) / 10:.1f}" if ratio >= 1 else f"{math.floor(100 * ratio) / 100:.2f}"


def spread(middle: float, low: float, high: float) -> str:
    return f"{times_faster(middle)} ({times_faster(low)} to {times_faster(high)})"


def _text(cell: Cell) -> str:
    if cell["peer"] == "spdtorch":
        return "no peer is right"
    if not _is_gap(cell):
        return "no gap"
    return times_faster(cell["ratio"]) if cell["ratio"] >= _TARGET else f"**{times_faster(cell['ratio'])}**"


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
        middle = spread(statistics.median(ratios), min(ratios), max(ratios))
        return [middle, f"{sum(ratio >= _TARGET for ratio in ratios)} of {len(ratios)}"]

    groups = _by(cells, _function) | {"**all**": cells}
    rows = [[name, *describe(own)] for name, own in groups.items() if own]
    return table(["", "median (range)", f"at least {_TARGET}x"], rows)


def _grid(cells: list[Cell]) -> str:
    columns = _by(cells, lambda cell: "{count:,} of {n} x {n}, {dtype}".format(**cell))
    texts = {(cell["operation"], size): _text(cell) for size, own in columns.items() for cell in own}
    names = _by(cells, lambda cell: cell["operation"])
    return table(
        ["", *columns], [[name, *(texts.get((name, size), "") for size in columns)] for name in names]
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="256x22 in float64 alone")
    parser.add_argument("--sizes", nargs="+", help="count x order, such as 16x8")
    parser.add_argument("--dtypes", nargs="+", choices=list(DTYPES))
    parser.add_argument("--only", nargs="+", help="words of the operations' names, such as mean or riemann")
    parser.add_argument(
        "--out", type=Path, help="default: docs/results, or outputs/benchmarks for a selection"
    )
    options = parser.parse_args(arguments)
    partly = options.quick or options.sizes or options.dtypes or options.only
    folder = options.out or (Path("outputs/benchmarks") if partly else RESULTS)
    sizes = options.sizes or (["256x22"] if options.quick else None)
    dtypes = options.dtypes or (["float64"] if options.quick else list(DTYPES))
    names = [name for name in CATALOGUE if not options.only or {*options.only} & {*re.findall(r"\w+", name)}]
    if not names:
        parser.error(f"no operation matches: they are {', '.join(CATALOGUE)}")
    warnings.simplefilter("ignore")
    load_kernels()

    cells, wrong = [], []
    columns = [(dtype, size) for dtype in dtypes for size in sizes or SIZES[dtype]]
    for (dtype, size), name in product(columns, names):
        count, n = map(int, size.split("x"))
        if not (options.only or is_timed(name, n)):
            continue
        try:
            cell = measure(CATALOGUE[name](count, n, DTYPES[dtype], torch.device("cpu")), rounds=3)
            cells.append(cell | {"operation": name, "dtype": dtype, "count": count, "n": n})
            print(name, dtype, size, _text(cell), file=sys.stderr)
        except (WrongResultError, SpdtorchError) as error:  # the other cells are still worth having
            wrong.append(f"FAILED: {name}, {dtype}, {size}: {error}")

    sections = [
        "Each figure is how many times faster spdtorch is than the fastest peer: "
        "see [the method](../library/speed.md#method). "
        f"Bold ones are under {_TARGET}. Where the two differ by under 0.2 ms there is no gap, and the summary "
        "leaves the cell out. Tables of distances, iterative means and covariances take fewer matrices than "
        "their column says where a peer would take too long. [The JSON](ops.json) has each cell's batch, times, "
        "range, peers and errors.",
        *wrong,
        _summary(list(filter(_is_gap, cells))),
        f"## Each operation\n\n{_grid(cells)}",
        *([] if partly else [f"## The first call\n\n{first_calls()}"]),
    ]
    command = shlex.join(["python", "-m", "benchmarks.ops", *(arguments or sys.argv[1:])])
    write_page("ops", "Operations on the CPU", command, *sections, folder=folder)
    record = {"environment": environment(), "cells": cells}
    rounded = json.loads(json.dumps(record), parse_float=lambda text: float(f"{float(text):.3g}"))
    (folder / "ops.json").write_text(json.dumps(rounded, separators=(",", ":")) + "\n")
    if wrong:
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    main()
