"""Every operation beside its fastest peer, on the CPU. Writes JSON, the tables and a plot."""

import argparse
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import spdtorch
from benchmarks.peers import OPERATIONS, Case, Run, matrices, plain_eigh
from benchmarks.timing import (
    RESULTS,
    duration,
    environment,
    interleaved,
    product_rate,
    ratio,
    table,
    write_page,
)
from spdtorch.linalg import load_kernels
from spdtorch.linalg.batching import work

ORDERS = (3, 8, 22, 64, 138, 258, 400)
DTYPES = {"float64": torch.float64, "float32": torch.float32}
Cell = dict[str, Any]


def target(operation: str, n: int) -> float:
    if operation.endswith("m"):
        return 5 if n <= 8 else 2
    if operation.startswith("covariance") or (operation == "logm and backward" and n > 32):
        return 1.5
    return {"pairwise logdet": 3, "pairwise wasserstein": 3, "mean riemann": 4}.get(operation, 2)


def measure(case: Case, rounds: int, wrap: Callable[[Run], Run] = lambda run: run) -> Cell:
    """Check every contender and time each once, then time spdtorch and the two fastest peers in turns."""
    errors, first = {}, {}
    for name, run in {"spdtorch": case.ours, **case.peers}.items():
        try:
            start = time.perf_counter()
            result = wrap(run)()
            seconds = time.perf_counter() - start
        except Exception as error:  # a peer that cannot do the job is no rival
            if name == "spdtorch":
                raise
            print(f"{name} failed: {str(error)[:80]}", file=sys.stderr)
            continue
        errors[name] = case.error(result)
        if errors[name] < 0.05:
            first[name] = seconds
    if "spdtorch" not in first:
        raise SystemExit(f"spdtorch's result is off by {errors['spdtorch']}")
    peers = sorted(set(first) - {"spdtorch"}, key=first.__getitem__)
    close = {name: wrap(case.peers[name]) for name in peers if first[name] < 3 * first[peers[0]]}
    if len(close) > 1:  # first calls pay for set-up
        first |= {name: values[0] for name, values in interleaved(close, 1, warm=True).items()}
    quickest = min(map(first.__getitem__, close), default=0.0)
    rivals = [name for name in sorted(close, key=first.__getitem__)[:2] if first[name] < 1.5 * quickest]
    runs = {"spdtorch": wrap(case.ours), **{name: close[name] for name in rivals}}
    times = interleaved(runs, rounds, warm=True)
    medians = first | {name: statistics.median(values) for name, values in times.items()}
    best = min(rivals, key=medians.__getitem__, default="spdtorch")
    median, low, high = ratio(times[best], times["spdtorch"])
    cell = {"size": case.size, "peer": best, "ratio": median, "low": low, "high": high}
    return cell | {"seconds": medians, "errors": errors}


def small_calls(orders: list[int], rounds: int) -> list[list[object]]:
    """One matrix and eight against plain torch."""
    rows: list[list[object]] = []
    for n in orders:
        for count in (1, 8):
            x = matrices(count, n, 1e6).squeeze(0)
            runs = {"plain": partial(plain_eigh, "logm", x), "ours": partial(spdtorch.logm, x)}
            for run in runs.values():  # one-off set-up would leave a round with a single, cold call
                run()
            plain, ours = map(statistics.median, interleaved(runs, 2 * rounds + 1, settle=0.02).values())
            miss = "" if ours - plain <= max(50e-6, 0.2 * plain) else " (over)"
            rows.append([n, count, duration(plain), duration(ours) + miss])
    return rows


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


def _grid(cells: list[Cell], dtype: str, orders: list[int]) -> str:
    rows: dict[str, list[str]] = {}
    for cell in cells:
        if cell["dtype"] == dtype:
            goal = target(cell["operation"], cell["n"])
            share = f", {cell['share']:.0%}" if "share" in cell else ""
            met = cell["ratio"] >= goal or cell.get("share", 0) >= 0.8
            text = f"{cell['ratio']:.1f}{share}" if met else f"**{cell['ratio']:.2f}**{share} (target {goal})"
            rows.setdefault(cell["operation"], [cell["operation"]]).append(text)
    return f"## Times faster than the fastest peer, {dtype}\n\n" + table(["n", *orders], rows.values())


def _plot(cells: list[Cell], orders: list[int], path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    for axes, dtype in zip(figure.subplots(1, 2, sharey=True), DTYPES, strict=True):
        for index, operation in enumerate(OPERATIONS):
            if line := [cell for cell in cells if (cell["operation"], cell["dtype"]) == (operation, dtype)]:
                points = [cell["n"] for cell in line], [cell["ratio"] for cell in line]
                axes.loglog(*points, marker=".", label=operation, color=colormaps["tab20"](index))
        axes.axhline(1, color="black", linewidth=1)
        axes.axhline(2, color="grey", linewidth=1, linestyle=":")
        axes.set_xticks(orders, map(str, orders))
        axes.set_yticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
        axes.minorticks_off()
        axes.set(title=dtype, xlabel="n")
    figure.axes[0].set_ylabel("times faster than the fastest peer")
    figure.legend(
        handles=figure.axes[0].get_legend_handles_labels()[0], loc="outside right center", frameon=False
    )
    figure.savefig(path, dpi=110)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="three sizes, smaller batches, one round")
    parser.add_argument("--orders", type=int, nargs="+")
    parser.add_argument("--dtypes", nargs="+", choices=list(DTYPES), default=list(DTYPES))
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the operations' names, or 'small'")
    parser.add_argument(
        "--out", type=Path, help="default: docs/results for a full run, else outputs/benchmarks"
    )
    options = parser.parse_args(arguments)
    whole = not (options.quick or options.orders) and options.only == [""] and len(options.dtypes) == 2
    folder = options.out or (RESULTS if whole else Path("outputs/benchmarks"))
    orders, rounds = (
        options.orders or list(ORDERS[::2][:3] if options.quick else ORDERS),
        1 if options.quick else 3,
    )
    warnings.simplefilter("ignore")

    small = small_calls(orders, rounds) if any(part in "small" for part in options.only) else []
    load_kernels()
    rates = {dtype: product_rate(dtype) for dtype in options.dtypes}
    cells: list[Cell] = []
    for operation, make in OPERATIONS.items():
        for dtype in options.dtypes if any(part in operation for part in options.only) else []:
            for n in orders:
                count = max(16, (10**7 if options.quick else 3 * 10**8) // work(1, n))
                count = count if options.quick else max(32 if n < 400 else 16, count)
                cell = measure(case := make(count, n, DTYPES[dtype], torch.device("cpu")), rounds)
                if case.operations:
                    cell["share"] = case.operations / cell["seconds"]["spdtorch"] / rates[dtype]
                cells.append({"operation": operation, "dtype": dtype, "n": n, **cell})
                print(operation, dtype, n, f"{cell['ratio']:.2f}", cell["peer"], file=sys.stderr)

    header = ["n", "matrices", "plain torch", "spdtorch"]
    sections = [
        "![The ratios against n](ops.png)",
        "Bold cells miss their target. A covariance may instead reach 80% of NumPy's rate on a large product ("
        + ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {dtype}" for dtype, rate in rates.items())
        + "). Its share, counting frames x n^2 operations, follows the ratio.",
        *(_grid(cells, dtype, orders) for dtype in options.dtypes),
        "## Small calls of `logm`, float64\n\nThe allowance is 50 us or 20% over plain `torch.linalg.eigh` code.",
        table(header, small),
        "## Every cell\n\n" + details(cells),
    ]
    write_page("ops", "Operations on the CPU", "python -m benchmarks.ops", *sections, folder=folder)
    record = {"environment": environment(), "cells": cells, "small calls": [header, *small]}
    rounded = json.loads(json.dumps(record), parse_float=lambda text: float(f"{float(text):.3g}"))
    (folder / "ops.json").write_text(json.dumps(rounded) + "\n")
    _plot(cells, orders, folder / "ops.png")


if __name__ == "__main__":
    main()
