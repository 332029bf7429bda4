"""``spdtorch evaluate events=true``"""

from spdtorch import report
from spdtorch.cli.job import Job
from spdtorch.cli.methods import needs_torso
from spdtorch.evaluation import Protocol
from spdtorch.evaluation.events import evaluate_events
from spdtorch.io import Dataset
from spdtorch.models import Model
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.errors import OptionError


def evaluate_takes(job: Job, dataset: Dataset, models: list[Model], protocols: list[Protocol]) -> float:
    """Score the events that are found in the data set's whole takes, and return their F1."""
    config = job.config
    if len(models) > 1 or len(protocols) > 1:
        raise OptionError("events=true scores one model under one protocol: add model= and protocol=")
    descriptor = Descriptor(**config["descriptor"])
    with job.compute() as device:
        takes = job.prepare(dataset.uncut(), need_torso=needs_torso(config))
        result = evaluate_events(
            takes, descriptor, models[0], protocols[0], device=device, seed=config["seed"]
        )
    print(result)
    result.write(job.folder, {"config": config, "overrides": job.overrides})
    if config["report"]:
        report.write_timelines(
            takes, result.timelines, job.folder / "report.html", config["report_motion"], result.caveats
        )
    job.announce(job.folder)
    return result.f1
