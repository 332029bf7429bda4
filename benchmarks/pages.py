"""What the report, the viewer and the study cost: ``python -m benchmarks.pages [--quick]``."""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.timing import RESULTS, duration, table, write_page
from spdtorch import report
from spdtorch.evaluation import evaluate
from spdtorch.models import Multiview
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.synthetic import Walkers


def measure(page: str, count: int) -> list[str]:
    start = time.perf_counter()
    prepared = prepare(Walkers(count))
    if page == "report":
        evaluation = evaluate(prepared, Descriptor(), Multiview(), calibrate=True)
        evaluation.results()  # the command has worked out its probabilities and reasons before the report
    before = duration(time.perf_counter() - start) if page == "report" else ""
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.perf_counter()
        if page == "report":
            path = report.write_report(evaluation, folder)
        elif page == "study":
            path = report.build_study(prepared, folder / "study").page
        elif page == "viewer":
            path = report.write_viewer(prepared, 0, folder / "view.html")
        else:
            path = report.write_strip(prepared, 0, folder / "strip.png")
        taken = duration(time.perf_counter() - start)
        return [page, f"{count:,}", taken, f"{path.stat().st_size / 1e6:.2f} MB", before]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    cases = [("report", 156), ("report", 2_000), ("viewer", 1), ("strip", 1), ("study", 40)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process:
        rows = [process.submit(measure, *case).result() for case in ([("report", 40)] if quick else cases)]
    write_page(
        "pages",
        "The cost of the pages",
        "python -m benchmarks.pages" + " --quick" * quick,
        "One call each on the synthetic walkers, in a new process, with the imports of matplotlib and Jinja. "
        "The report is of the default model, and includes its figures and the refits that explain its mistakes.",
        table(["page", "clips", "time", "size", "its evaluation"], rows),
        folder=Path("outputs/benchmarks") if quick else RESULTS,
    )


if __name__ == "__main__":
    main()
