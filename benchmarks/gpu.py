"""Accuracy and speed on a GPU: every operation, each route to `logm` and the main job, beside the peers there.

With ``--tests`` the device tests run first. The page is saved after every step, so that a kill loses only that step.
"""

import argparse
import faulthandler
import json
import re
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import spdtorch
from benchmarks.main_job import Job
from benchmarks.ops import DTYPES, Cell, WrongResultError, measure, spread
from benchmarks.peers import OPERATIONS, Case, Run, matrices, plain_eigh
from benchmarks.timing import duration, environment, interleaved, table, write_page
from spdtorch.linalg.backends import thresholds
from spdtorch.linalg.backends.interface import Backend
from spdtorch.linalg.routes import TRITON
from spdtorch.runtime.devices import resolve_device

# Orders and batches. Before torch 2.12 the peers solve one matrix at a time above n = 32, so these stay modest.
_LOGM = {3: 16_000, 8: 16_000, 22: 16_000, 32: 8192, 64: 2048, 138: 1024, 258: 4096}
_MINI_BATCHES = {4: 64, 22: 64}  # for `logm`, where launches cost more than arithmetic
_OTHERS = {22: 2048, 138: 96}
_SHARE = 128  # of a large batch, which is all that the serial peers get; their times are scaled up


def _reaches_batched_solver(x: Tensor) -> bool:
    """Whether ``torch.linalg.eigh`` calls cuSOLVER's ``XsyevBatched``, which came with CUDA 12.6.2."""
    has_solver = x.is_cuda and tuple(map(int, (torch.version.cuda or "0").split("."))) >= (12, 6)
    return has_solver and (x.shape[-1] <= 32 or torch.__version__ >= "2.12")


def _log_by_batched_solver(x: Tensor) -> Tensor:
    return torch.cat([plain_eigh("logm", part) for part in x.split(1024 if x.shape[-1] > 32 else 16_000)])


def _log_by(backend: Backend, x: Tensor) -> Tensor:
    return backend.function("log", x, None, True, False).value


def _trials() -> list[Cell]:
    """Which orders and batches the Triton kernel won on this card."""
    return [
        {
            "dtype": str(dtype),
            "n": n,
            "trial": f"a race on {count}" if count else "soundness",
            "passed": passed,
        }
        for (_, dtype, n, count), passed in TRITON.verdicts.items()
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
    if x.is_cuda and n <= thresholds.TRITON_ORDER:  # both sides of the trial, whichever won it
        for name, backend in {"Triton kernel alone": TRITON.kernel, "torch alone": TRITON.plain}.items():
            contenders[name] = partial(_log_by, backend, x)
    if _reaches_batched_solver(x):
        contenders["cuSOLVER XsyevBatched"] = partial(_log_by_batched_solver, x)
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
        raise WrongResultError("the main job's predictions differ from the reference's")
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


def _test_command(device: torch.device) -> list[str]:
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short", "--device", str(device), "--device-only"]
    # What only a real card can show goes first, in case the time runs out.
    first = [f"tests/linalg/test_{name}.py" for name in ("triton", "no_waits", "gpu_path", "solver_calls")]
    return [*command, "--keep-duplicates", *first, "tests"]


def _tests(command: list[str], seconds: float, log: Path) -> str:
    """Run tests for so long at most, and return the lines of their report that name failures."""
    with log.open("w") as output:
        run = subprocess.Popen(command, stdout=output, stderr=output, cwd=Path(__file__).parents[1])
    try:
        run.wait(seconds)
    except subprocess.TimeoutExpired:
        with suppress(ValueError, subprocess.TimeoutExpired):  # Windows cannot send this
            run.send_signal(signal.SIGINT)  # pytest then tells why the tests so far failed
            run.wait(15)
    finally:
        run.kill()
        run.wait()
    lines = log.read_text(errors="replace").splitlines()
    passed = sum(" PASSED" in line for line in lines)
    failures = [line for line in lines if re.search(r"\b(FAILED|ERROR)\b|^E  ", line)]
    return "\n".join(
        [f"{passed} passed. The last line of {log.name}: {''.join(lines[-1:])}", *failures[:200]]
    )


def _details(cells: list[Cell]) -> str:
    header = ["operation", "dtype", "n", "batch", "spdtorch", "peer", "its time", "ratio (range)", "errors"]
    rows = [
        [
            *(cell[key] for key in ("operation", "dtype", "n", "size")),
            duration(cell["seconds"]["spdtorch"]),
            cell["peer"],
            duration(cell["seconds"][cell["peer"]]),
            spread(cell["ratio"], cell["low"], cell["high"]),
            f"{cell['errors']['spdtorch']:.0e}, {cell['errors'][cell['peer']]:.0e}",
        ]
        for cell in cells
    ]
    note = "Errors are spdtorch's and the fastest peer's, relative; for `mean riemann`, the residual."
    return f"{table(header, rows)}\n\n{note}"


@dataclass
class Report:
    folder: Path
    device: torch.device
    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    tests: str = "They were not run."
    logs: list[Cell] = field(default_factory=list)
    job: dict[str, str] = field(default_factory=dict)
    cells: list[Cell] = field(default_factory=list)

    def save(self) -> None:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "the CPU"
        header = ["n", "batch", "contender", "time", "over spdtorch's", "relative error"]
        rows = [
            [
                *(row[key] for key in header[:3]),
                duration(row["seconds"]) + "*" * row["scaled"],
                f"{row['ratio']:.1f}",
                f"{row['error']:.0e}",
            ]
            for row in self.logs
        ]
        trials = _trials()
        verdicts = table(list(trials[0]), [list(t.values()) for t in trials]) if trials else "None was held."
        sections = [
            f"## The device tests\n\n```text\n{self.tests}\n```",
            f"## `logm`, float64\n\n{table(header, rows)}\n\n\\* Timed on {_SHARE} matrices and scaled up.",
            "## Trials of the Triton kernel\n\n" + verdicts,
            "## The main job\n\n" + table(list(self.job), [list(self.job.values())]),
            "## Every operation\n\n" + _details(self.cells),
            *self.failed,
            *([f"Not run: {', '.join(self.skipped)}."] if self.skipped else []),
        ]
        with redirect_stdout(None):  # a page after every step would bury the progress
            write_page(
                "gpu", f"Operations on {name}", "python -m benchmarks.gpu", *sections, folder=self.folder
            )
        record = {"logm": self.logs, "main job": self.job, "cells": self.cells, "trials": trials}
        record |= {
            "environment": environment() | {"device": name},
            "skipped": self.skipped,
            "failed": self.failed,
        }
        (self.folder / "gpu.json").write_text(json.dumps(record, indent=1) + "\n")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that everything runs")
    parser.add_argument(
        "--tests", action="store_true", help="run the device tests, for up to a third of the time"
    )
    parser.add_argument("--minutes", type=float, default=10, help="stop within this time, whatever is left")
    parser.add_argument("--out", type=Path, default=Path("outputs/benchmarks"))
    options = parser.parse_args(arguments)
    device, seconds = resolve_device(options.device), 60 * options.minutes
    last_start = time.monotonic() + 0.85 * seconds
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
    report = Report(options.out, device)

    def operation(name: str, dtype: str, n: int, count: int) -> None:
        report.cells.append(
            {"operation": name, "dtype": dtype, "n": n}
            | run(OPERATIONS[name](count, n, DTYPES[dtype], device))
        )

    def log(n: int, count: int) -> None:
        report.logs.extend(_logm(count, n, device, run))

    def tests() -> None:
        report.tests = _tests(_test_command(device), seconds / 3, options.out / "tests.log")

    steps: dict[str, Callable[[], None]] = {"the device tests": tests} if options.tests else {}
    steps |= {f"logm of {count} at n = {n}": partial(log, n, count) for n, count in sizes}
    steps["the main job"] = lambda: report.job.update(
        _main_job(device, *((16, 100) if options.quick else (10_000, 1200)))
    )
    for dtype in ["float64"] if options.quick else DTYPES:
        for name in OPERATIONS:
            for n, count in ({5: 8} if options.quick else _OTHERS).items():
                steps[f"{name} ({dtype}, n = {n})"] = partial(operation, name, dtype, n, count)
    report.skipped = list(steps)
    report.save()
    # This ends even a hung kernel.
    faulthandler.dump_traceback_later(0.97 * seconds, exit=True, file=sys.__stderr__ or 2)
    try:
        while report.skipped and time.monotonic() < last_start:
            print(step := report.skipped[0], file=sys.stderr)
            try:
                steps[step]()
            except Exception as error:  # time on a card is too dear to lose the other steps
                report.failed.append(f"FAILED: {step}: {error!r}")
            del report.skipped[0]
            report.save()
    finally:
        faulthandler.cancel_dump_traceback_later()
    print(f"Wrote {options.out / 'gpu.md'}")
    if report.failed:
        raise SystemExit("\n".join(report.failed))


if __name__ == "__main__":
    main()
