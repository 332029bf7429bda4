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
        written.append(plot_sweep(names, scores, folder / "comparison.png", intervals, synthetic=synthetic))
    job.announce(*written)
