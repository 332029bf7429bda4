"""The command line at scale, timed from outside. The full run needs 20 GB of temporary disk space."""

import argparse
import csv
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from threading import Timer

from benchmarks.timing import RESULTS, table, write_page
from spdtorch.recognition.options import MODEL_OPTIONS

SPDTORCH = (sys.executable, "-m", "spdtorch")
Table = Iterator[list[str]]
_SCALING = ("multiview", "prototype")  # these must finish, however long they take


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float
    status: int
    last_line: str


def measure(*command: str | Path, status: int | None = 0, patience: float = 3600) -> Measured:
    """Run a command in a process of its own, and return its wall time and peak resident memory."""
    with TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=output)
        timer = Timer(patience, process.kill)
        timer.start()
        try:
            _, code, usage = os.wait4(process.pid, 0)
        finally:
            timer.cancel()
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(code)
        output.seek(0)
        text = output.read().strip()
    if status not in (None, process.returncode):
        raise RuntimeError(f"{command} ended with {process.returncode}:\n{text}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measured(seconds, peak / 1e9, process.returncode, text.rpartition("\n")[2])


def memory(arguments: argparse.Namespace) -> Table:
    """Default options, with the report and an empty cache, on synthetic walks of 43 markers and 500 to 900
    frames that are generated as they are needed. Memory is the peak resident size. Models other than
    multiview and prototype may find the prototypes' logs in the cache."""
    small, large = (40, 400) if arguments.quick else (2000, 20000)
    yield ["model", "sequences", "seconds", "GB", "outcome"]

    def run(model: str, count: int) -> Measured:
        options = [f"model={model}", f"data.synthetic.count={count}", f"runtime.cache=cache{count}"]
        if model in _SCALING:
            return measure(*SPDTORCH, "evaluate", *options)
        return measure(*SPDTORCH, "evaluate", *options, status=None, patience=arguments.patience)

    models = arguments.models or sorted(MODEL_OPTIONS)
    for model in filter(models.__contains__, _SCALING):
        first, second = run(model, small), run(model, large)
        yield [model, f"{small:,}", f"{first.seconds:.1f}", f"{first.gigabytes:.2f}", "scored"]
        growth = f"scored, in {second.seconds / first.seconds:.1f}x the time"
        yield [model, f"{large:,}", f"{second.seconds:.1f}", f"{second.gigabytes:.2f}", growth]
    for model in models:
        if model not in _SCALING:
            other = run(model, large)
            cause = other.last_line.removeprefix("spdtorch: error: ").partition(": ")[0]
            outcomes = {
                0: "scored",
                1: f"refused: {cause}",
                -signal.SIGKILL: "stopped before it had finished",
            }
            outcome = outcomes[other.status]
            yield [model, f"{large:,}", f"{other.seconds:.1f}", f"{other.gigabytes:.2f}", outcome]


def cache(arguments: argparse.Namespace) -> Table:
    """`spdtorch evaluate FOLDER model=prototype` on synthetic C3D files of 43 markers and 500 to 900 frames,
    beside `benchmarks/scale_peer.py`. Cold means an empty spdtorch cache, not a cold disk. Warm is
    the median of three reruns."""
    count = 24 if arguments.quick else 1000
    folder = "walks"
    measure(*SPDTORCH, "synthesize", folder, f"data.synthetic.count={count}")
    peer = measure(sys.executable, Path(__file__).with_name("scale_peer.py"), folder, "peer.csv").seconds
    yield [f"{count:,} files", "seconds", "ratio", "same label as the script"]
    yield ["ezc3d and pyRiemann", f"{peer:.1f}", "", ""]
    for options in ([], ["report=false"]):
        before, beside = peer, "the script"
        for state in ("cold", "warm"):
            places = ["hydra.run.dir=run", f"runtime.cache=cache-{len(options)}"]
            command = *SPDTORCH, "evaluate", folder, "model=prototype", *places, *options
            seconds = median(measure(*command).seconds for _ in range(3 if state == "warm" else 1))
            same = sum(map(str.__eq__, predicted("run/predictions.csv"), predicted("peer.csv")))
            ratio = f"{before / seconds:.1f}x as fast as {beside}"
            yield [", ".join([state, *options]), f"{seconds:.1f}", ratio, f"{same / count:.1%}"]
            before, beside = seconds, "cold"


def subjects(arguments: argparse.Namespace) -> Table:
    """Seconds for `spdtorch evaluate` with default options and its report, on synthetic C3D files that are
    dealt among few subjects and then among many. The cache already holds their descriptors."""
    count, many = (80, 40) if arguments.quick else (2000, 500)
    measure(*SPDTORCH, "synthesize", "walks", f"data.synthetic.count={count}")
    measure(*SPDTORCH, "extract", "walks")
    with Path("walks/labels.csv").open(newline="") as file:
        clips = sorted((row["label"], row["file"]) for row in csv.DictReader(file))
    for people in (10, many):
        rows = (f"{name},p{i % people},{label}" for i, (label, name) in enumerate(clips))
        Path(f"walks/{people}.csv").write_text("\n".join(["file,subject,label", *rows]))
    yield [f"{count:,} clips", "10 subjects", f"{many} subjects", "ratio"]
    for option in ("recentre=false", "recentre=true"):
        few, most = (measure(*SPDTORCH, "evaluate", f"walks/{n}.csv", option).seconds for n in (10, many))
        yield [f"`{option}`", f"{few:.1f}", f"{most:.1f}", f"{most / few:.1f}x"]


def predicted(path: str) -> list[str]:
    with Path(path).open(newline="") as file:
        return [row["predicted"] for row in csv.DictReader(file)]


def respond(key: Path, folder: Path, participants: int) -> None:
    """Write the files of scripted participants who always give the first answer."""
    study = json.loads(key.read_text())
    answers = [
        {"trial": n, "choice": 0, "milliseconds": 900, "views": 1} for n in range(len(study["trials"]))
    ]
    folder.mkdir()
    for name in map(str, range(participants)):
        response = {
            "format": study["format"],
            "study": study["study"],
            "participant": name,
            "answers": answers,
        }
        (folder / f"{name}.json").write_text(json.dumps(response))


def commands(arguments: argparse.Namespace) -> Table:
    """Seconds for each command with default options on synthetic C3D files. `extract` starts from an empty
    cache, which the later commands use. The baseline is a Python that only imports its libraries."""
    sizes = (40,) if arguments.quick else (40, 400)
    imports = {
        "": "pass",
        "hydra": "import hydra",
        "numpy": "import hydra, numpy",
        "matplotlib": "import hydra, matplotlib.figure",
        "torch": "import hydra, torch, sklearn.base",
        "torch, matplotlib": "import hydra, torch, sklearn.base, matplotlib.figure",
    }
    lines = {
        "--help": "",
        "evaluate --help": "hydra",
        "evaluate modle=knn": "hydra",
        "synthesize DATA data.synthetic.count=N": "numpy",
        "extract DATA": "torch",
        "inspect DATA": "numpy",
        "evaluate DATA hydra.run.dir=DATA-run": "torch, matplotlib",
        "fit DATA out=DATA.npz": "torch",
        "predict DATA.npz DATA": "torch",
        "compare DATA-run": "matplotlib",
        "view DATA": "numpy",
        "study DATA out=DATA-study": "numpy",
        "study score DATA-study.key.json DATA-responses": "matplotlib",
    }
    baseline = {name: measure(sys.executable, "-c", code).seconds for name, code in imports.items()}
    yield ["spdtorch", *(f"{size} clips" for size in sizes), "baseline", "which imports"]
    for line, needs in lines.items():
        seconds = []
        for size in sizes:
            if line.startswith("study score"):
                respond(Path(f"data{size}-study.key.json"), Path(f"data{size}-responses"), size // 4)
            words = line.replace("DATA", f"data{size}").replace("=N", f"={size}").split()
            seconds.append(measure(*SPDTORCH, *words, status=2 if "modle" in line else 0).seconds)
        libraries = imports[needs].removeprefix("import ") if needs else "nothing"
        yield [f"`{line}`", *(f"{value:.2f}" for value in (*seconds, baseline[needs])), libraries]


PARTS = {
    "memory": ("Time and memory as a data set grows", memory),
    "cache": ("Cold and warm runs", cache),
    "subjects": ("Few subjects and many", subjects),
    "commands": ("The time of every command", commands),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all unless given")
    parser.add_argument("--quick", action="store_true", help="use small sizes, and only print")
    parser.add_argument("--patience", type=float, default=45, help="seconds for each of the other models")
    parser.add_argument(
        "--models", nargs="+", choices=sorted(MODEL_OPTIONS), help="for memory; all unless given"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"unknown part {unknown.pop()}")
    for name in arguments.parts or PARTS:
        title, part = PARTS[name]
        with TemporaryDirectory() as scratch, chdir(scratch):
            os.environ["SPDTORCH_CACHE"] = str(Path(scratch, "cache"))
            header, *rows = part(arguments)
            command, method = f"python -m benchmarks.scale {name}", " ".join(str(part.__doc__).split())
            if name == "memory" and arguments.models:
                command += f" --models {' '.join(arguments.models)}"
            folder = Path(scratch) if arguments.quick else RESULTS
            write_page(f"scale-{name}", title, command, method, table(header, rows), folder=folder)


if __name__ == "__main__":
    main()
