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
    # One axis cannot show several measures, so the plot has the runs that are scored like the first.
    if runs := [run for run in comparison.runs if run.measure is comparison.runs[0].measure]:
        from spdtorch.report import plot_sweep

        chances = {run.chance for run in runs}
        plot = plot_sweep(
            [run.name for run in runs],
            [run.score for run in runs],
            folder / "comparison.png",
            [run.interval for run in runs],
            runs[0].measure.title,
            any(run.synthetic for run in runs),
            tests=[run.against_chance for run in runs],
            tied=[run.tied for run in runs],
            chance=chances.pop() if len(chances) == 1 else None,
            copies=[folder / "comparison.pdf"],
        )
        written.append(plot)
    job.announce(*written)
