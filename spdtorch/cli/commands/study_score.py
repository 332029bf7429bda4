"""``spdtorch study score``"""

from spdtorch.cli.job import Job
from spdtorch.report import score_study


def run(job: Job) -> None:
    predictions = job.config["predictions"] and job.path("predictions")
    print(score_study(job.path("key"), job.path("responses"), predictions, job.folder))
    job.announce(job.folder)
