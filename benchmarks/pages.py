"""What the report, the viewer and the study cost: ``python -m benchmarks.pages [--quick]``."""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.timing import RESULTS, duration, table, write_page
from spdtorch import report
from spdtorch.evaluation import Evaluation, LeaveOneSubjectOut, evaluate
from spdtorch.models import Multiview
from spdtorch.motion import Prepared, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.synthetic import Walkers

_ROUND = 40  # the walkers' subjects and labels repeat after this many clips


def evaluation_of(prepared: Prepared) -> Evaluation:
    """Return an evaluation of any number of walkers, by repeating the vectors and scores of the first few."""
    few = evaluate(prepare(Walkers(min(len(prepared), 4 * _ROUND))), Descriptor(), Multiview())
    again, protocol = np.arange(len(prepared)) % len(few.clips), LeaveOneSubjectOut()
    folds = protocol.split(*np.array([(clip.label, clip.subject) for clip in prepared.clips]).T)
    scores, rows = few.scores[again], few.rows[again]
    return Evaluation(prepared, few.descriptor, few.model, protocol, folds, scores, rows, {}, False)


def measure(page: str, count: int) -> list[str]:
    prepared = prepare(Walkers(count))
    evaluation = evaluation_of(prepared) if page == "report" else None
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.perf_counter()
        if evaluation:
            path = report.write_report(evaluation, folder)
        elif page == "study":
            path = report.build_study(prepared, folder / "study").page
        elif page == "viewer":
            path = report.write_viewer(prepared, 0, folder / "view.html")
        else:
            path = report.write_strip(prepared, 0, folder / "strip.png")
        return [
            page,
            f"{count:,}",
            duration(time.perf_counter() - start),
            f"{path.stat().st_size / 1e6:.2f} MB",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    cases = [("report", 156), ("report", 20_000), ("viewer", 1), ("strip", 1), ("study", 40)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process:
        rows = [process.submit(measure, *case).result() for case in ([("report", 40)] if quick else cases)]
    write_page(
        "pages",
        "The cost of the pages",
        "python -m benchmarks.pages" + " --quick" * quick,
        "One call each on the synthetic walkers, in a new process, with the imports of matplotlib and Jinja. "
        "The report is of the default model and includes its PDF and SVG figures. Past 160 clips, its "
        "evaluation repeats the first 160 vectors, in memory.",
        table(["page", "clips", "time", "size"], rows),
        folder=Path("outputs/benchmarks") if quick else RESULTS,
    )


if __name__ == "__main__":
    main()
