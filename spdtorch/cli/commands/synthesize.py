"""``spdtorch synthesize``"""

from spdtorch.cli.job import Job
from spdtorch.synthetic import Walkers


def run(job: Job) -> None:
    walkers = Walkers(**job.config["data"]["synthetic"])
    manifest = walkers.write(job.path("folder"))
    print(f"{len(walkers.clips):,} synthetic walks were written as C3D.")
    job.announce(manifest)
