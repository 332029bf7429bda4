"""``spdtorch inspect``"""

from spdtorch.cli.job import Job
from spdtorch.motion.preparation.inspection import inspect
from spdtorch.runtime.errors import DataError


def run(job: Job) -> None:
    text, sound = inspect(job.dataset, job.cleaning, job.workers, job.cache)
    print(text)
    if not sound:
        raise DataError("not everything can be used: see the problems above")
