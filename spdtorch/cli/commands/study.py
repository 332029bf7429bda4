"""``spdtorch study``"""

from spdtorch.cli.job import Job
from spdtorch.report import build_study


def run(job: Job) -> None:
    config = job.config
    folder = job.path("out") if config["out"] else job.folder / "study"
    design = {name: config[name] for name in ("per_cell", "seconds", "deadline", "seed", "up")}
    print(build_study(job.prepare(need_torso=False), folder, config["key"] and job.path("key"), **design))
    print("Score the files that come back with `spdtorch study score KEY RESPONSES`.")
