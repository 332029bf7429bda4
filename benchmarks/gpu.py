"""Accuracy and speed on a GPU: every operation, each route to `logm` and the main job, beside the peers there."""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import spdtorch
from benchmarks.main_job import Job
from benchmarks.ops import DTYPES, Cell, details, measure
from benchmarks.peers import OPERATIONS, Case, Run, find, matrices
from benchmarks.timing import duration, environment, interleaved, table, write_page
from spdtorch.linalg.backends.interface import Backend
from spdtorch.linalg.routes import TRITON
from spdtorch.runtime.devices import resolve_device

# Orders and batches. Before torch 2.12 the peers solve one matrix at a time above n = 32, so these stay modest.
_LOGM = {3: 16_000, 8: 16_000, 22: 16_000, 32: 8192, 64: 2048, 138: 1024, 258: 4096}
_MINI_BATCHES = {4: 64, 22: 64}  # for `logm`, where launches cost more than arithmetic
_OTHERS = {22: 2048, 138: 96}
_SHARE = 128  # of a large batch, which is all that the serial peers get; their times are scaled up


def batched_solver(x: Tensor) -> Callable[[Tensor], Tensor] | None:
    """The log through cuSOLVER's batched eigensolver, where torch or CuPy reaches it."""
    if not x.is_cuda:
        return None
    eigh: Callable[[Tensor], tuple[Tensor, Tensor]] = torch.linalg.eigh
    if torch.__version__ < "2.12" and x.shape[-1] > 32:
        cupy_eigh, as_cupy = find("cupy.linalg", "eigh"), find("cupy", "from_dlpack")
        if not cupy_eigh:
            return None

        def eigh(part: Tensor) -> tuple[Tensor, Tensor]:
            w, v = cupy_eigh(as_cupy(part))
            return torch.from_dlpack(w), torch.from_dlpack(v)

    def log(x: Tensor) -> Tensor:
        return torch.cat(
            [v * w.log()[:, None] @ v.mT for w, v in map(eigh, x.split(1024 if len(x[0]) > 32 else 16_000))]
        )

    return log


def _log_by(backend: Backend, x: Tensor) -> Tensor:
    return backend.function("log", x, None, True, False).value


def _trials() -> list[Cell]:
    """Which orders and batches the Triton kernel won on this card."""
    return [
        {"dtype": str(dtype), "n": n, "sample": count, "kernel chosen": chosen}
        for (_, dtype, n, count), chosen in TRITON.verdicts.items()
    ]


def _logm(count: int, n: int, device: torch.device, run: Callable[[Case], Cell]) -> list[Cell]:
    """Each method on the whole batch, against all peers."""
    share = count if n <= 32 else min(count, _SHARE)
    small, x = OPERATIONS["logm"](share, n, torch.float64, device), matrices(share, n, 1e6).to(device)
    serial = run(small)
    x = x.repeat(count // share, 1, 1)
    contenders: dict[str, Run] = {
        "method='matmul'": partial(spdtorch.logm, x, method="matmul"),
        "method='matmul', bounds, unchecked": partial(spdtorch.logm, x, "matmul", False, (5e-7, 2.5)),
    }
    if x.is_cuda and n <= TRITON.largest_order:  # both sides of the trial, whichever won it
        for name, backend in {"Triton kernel alone": TRITON.kernel, "torch alone": TRITON.plain}.items():
            contenders[name] = partial(_log_by, backend, x)
    if solver := batched_solver(x):
        contenders["cuSOLVER batched"] = partial(solver, x)
    whole = run(replace(small, size=f"{len(x):,}", ours=partial(spdtorch.logm, x), peers=contenders))
    scaled = {name: seconds * len(x) / share for name, seconds in serial["seconds"].items()}
    seconds, errors = scaled | whole["seconds"], serial["errors"] | whole["errors"]
    return [
        {"n": n, "batch": len(x), "contender": name, "seconds": value, "error": errors[name]}
        | {"ratio": value / seconds["spdtorch"], "scaled": name not in whole["seconds"] and share < len(x)}
        for name, value in seconds.items()
    ]


def _main_job(device: torch.device, count: int, frames: int) -> dict[str, str]:
    """Leave-one-subject-out from host memory. The NumPy reference takes a part of the clips, and is scaled up."""
    job = Job(min(count, 400))
    job.clips = [np.pad(clip, [(0, frames), (0, 0), (0, 0)], "reflect")[:frames] for clip in job.clips]
    start = time.perf_counter()
    expected = job.numpy()
    reference = (time.perf_counter() - start) * count / len(expected)
    if (job.spdtorch(str(device)) != expected).any():
        raise SystemExit("the main job's predictions differ from the reference's")
    again = np.arange(count) % len(expected)
    job.clips, job.labels, job.subjects = (
        [job.clips[i].copy() for i in again],
        job.labels[again],
        job.subjects[again],
    )
    (seconds,) = interleaved({"job": partial(job.spdtorch, str(device))}, rounds=1, warm=True)["job"]
    return {
        "synthetic clips": f"{count:,} of 43 markers x {frames:,} frames",
        "spdtorch": duration(seconds),
        f"NumPy reference, scaled from {len(expected)}": duration(reference),
        "ratio": f"{reference / seconds:.1f}",
    }


def _write(
    folder: Path,
    device: torch.device,
    logs: list[Cell],
    job: dict[str, str],
    cells: list[Cell],
    skipped: list[str],
) -> None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    header = ["n", "batch", "contender", "time", "over spdtorch's", "relative error"]
    rows = [
        [
            r["n"],
            r["batch"],
            r["contender"],
            duration(r["seconds"]) + "*" * r["scaled"],
            f"{r['ratio']:.1f}",
            f"{r['error']:.0e}",
        ]
        for r in logs
    ]
    trials = _trials()
    verdicts = table(list(trials[0]), [list(t.values()) for t in trials]) if trials else "None was held."
    sections = [
        f"## `logm`, float64\n\n{table(header, rows)}\n\n\\* Timed on {_SHARE} matrices and scaled up.",
        "## Trials of the Triton kernel\n\n" + verdicts,
        "## The main job\n\n" + table(list(job), [list(job.values())]),
        "## Every operation\n\n" + details(cells),
        *([f"Not run: {', '.join(skipped)}."] if skipped else []),
    ]
    write_page("gpu", f"Operations on {name}", "python -m benchmarks.gpu", *sections, folder=folder)
    record = {"environment": environment() | {"device": name}, "logm": logs, "main job": job, "cells": cells}
    (folder / "gpu.json").write_text(
        json.dumps(record | {"trials": trials, "skipped": skipped}, indent=1) + "\n"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that everything runs")
    parser.add_argument("--minutes", type=float, default=7, help="start no further operation after this long")
    parser.add_argument("--out", type=Path, default=Path("outputs/benchmarks"))
    options = parser.parse_args(arguments)
    device, deadline = resolve_device(options.device), time.monotonic() + 60 * options.minutes
    warnings.simplefilter("ignore")
    warnings.filterwarnings("default", "spdtorch runs without")  # says why a kernel failed its trial

    def finished(run: Run) -> Run:
        def waited() -> object:
            result = run()
            torch.get_device_module(device).synchronize(device)
            return result

        return waited

    run = partial(measure, rounds=1 if options.quick else 3, wrap=finished)
    sizes = [(3, 16), (40, 4)] if options.quick else [*_MINI_BATCHES.items(), *_LOGM.items()]
    logs: list[Cell] = []
    job: dict[str, str] = {}
    cells: list[Cell] = []

    def operation(name: str, dtype: str, n: int, count: int) -> None:
        cells.append(
            {"operation": name, "dtype": dtype, "n": n}
            | run(OPERATIONS[name](count, n, DTYPES[dtype], device))
        )

    def log(n: int, count: int) -> None:
        logs.extend(_logm(count, n, device, run))

    steps: dict[str, Callable[[], None]] = {
        f"logm of {count} at n = {n}": partial(log, n, count) for n, count in sizes
    }
    steps["the main job"] = lambda: job.update(
        _main_job(device, *((16, 100) if options.quick else (10_000, 1200)))
    )
    for dtype in ["float64"] if options.quick else DTYPES:
        for name in OPERATIONS:
            for n, count in ({5: 8} if options.quick else _OTHERS).items():
                steps[f"{name} ({dtype}, n = {n})"] = partial(operation, name, dtype, n, count)
    skipped = list(steps)
    try:
        while skipped and time.monotonic() < deadline:
            print(skipped[0], file=sys.stderr)
            steps[skipped[0]]()
            del skipped[0]
    finally:  # time on a card is too dear to lose
        _write(options.out, device, logs, job, cells, skipped)


if __name__ == "__main__":
    main()
