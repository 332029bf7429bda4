"""``spdtorch compare``"""

from spdtorch.cli.job import Job
from spdtorch.evaluation.compare import compare


def run(job: Job) -> None:
    source = job.path("folder")
    comparison = compare(source)
    print(comparison)
    folder = job.path("out") if job.config["out"] else source
    written = [folder / "comparison.csv"]
    comparison.write_csv(written[0])
    if runs := comparison.runs:
        from spdtorch.report import plot_sweep

        names, scores = [run.name for run in runs], [run.balanced_accuracy for run in runs]
        intervals, synthetic = [run.interval for run in runs], any(run.synthetic for run in runs)
        chances = {run.chance for run in runs}
        written.append(
            plot_sweep(
                names,
                scores,
                folder / "comparison.png",
                intervals,
                synthetic=synthetic,
                p_values=[run.p_value for run in runs],
                tied=[run.tied for run in runs],
                chance=chances.pop() if len(chances) == 1 else None,
                copies=[folder / "comparison.pdf"],
            )
        )
    job.announce(*written)
