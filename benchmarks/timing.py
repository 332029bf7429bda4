"""Timing contenders side by side, and writing the tables."""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

RESULTS = Path(__file__).parent.parent / "docs" / "results"
_PACKAGES = ("torch", "numpy", "numba", "pyriemann", "geoopt", "spd_learn")
_SETTLE = 0.12  # BLAS and OpenMP threads spin for a while after a call, and would slow the next contender


def wait_until_idle(most: float = _SETTLE) -> None:
    """Wait for the process's other threads to stop spinning, but no longer than ``most`` seconds."""
    end = time.perf_counter() + most
    while time.perf_counter() < end:
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def interleaved(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 5,
    settle: float = _SETTLE,
    warm: bool = False,
    repeats: Mapping[str, int] | None = None,
) -> dict[str, list[float]]:
    """Return seconds a call for each contender and round.

    Unless they are ``warm`` already, a first call warms each up, and tells how often a round repeats a quick one.
    """
    repeats = dict(repeats or dict.fromkeys(contenders, 1))
    for name, run in () if warm else contenders.items():
        start = time.perf_counter()
        run()
        repeats[name] = max(1, int(0.02 / (time.perf_counter() - start)))
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            wait_until_idle(settle)
            if repeats[name] > 1:
                run()  # a quick call is timed as in a loop, with warm caches
            start = time.perf_counter()
            for _ in range(repeats[name]):
                run()
            seconds[name].append((time.perf_counter() - start) / repeats[name])
    return seconds


def product_rate(dtype: str = "float64") -> float:
    """Return NumPy's operations a second on a large matrix product."""
    x, y = np.random.default_rng(0).normal(size=(2, 2000, 2000)).astype(dtype)
    return 2 * len(x) ** 3 / min(interleaved({"product": lambda: x @ y}, rounds=3)["product"])


def ratio(slow: Sequence[float], fast: Sequence[float]) -> tuple[float, float, float]:
    """Return the median, least and greatest of the round-by-round ratios."""
    ratios = [a / b for a, b in zip(slow, fast, strict=True)]
    return statistics.median(ratios), min(ratios), max(ratios)


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds * scale:.0f} {unit}"


def environment() -> dict[str, str]:
    """Describe the hardware and the versions."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    blas = {
        f"{i['internal_api']} {i.get('architecture', '')}"
        for i in threadpool_info()
        if i["user_api"] == "blas"
    }
    facts = {"processor": found[1] if found else platform.processor(), "cores": str(os.cpu_count())}
    facts |= {"NumPy's BLAS": ", ".join(sorted(blas)), "Python": platform.python_version()}
    installed = {dist.name.lower().replace("-", "_"): dist.version for dist in metadata.distributions()}
    return facts | {name: installed[name] for name in _PACKAGES if name in installed}


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def write_page(name: str, title: str, command: str, *sections: str, folder: Path = RESULTS) -> Path:
    """Print a page of results, and write it to ``folder`` with its command, hardware and versions."""
    facts = "; ".join(f"{key} {value}" for key, value in environment().items())
    page = "\n\n".join([f"# {title}", f"Written by `{command}`. Measured with: {facts}.", *sections]) + "\n"
    print(page)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.md").write_text(page, encoding="utf-8")
    return folder / f"{name}.md"
