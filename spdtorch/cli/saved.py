"""What the commands that use a saved model share."""

from dataclasses import replace

from spdtorch.cli.job import Job
from spdtorch.io import Dataset, open_dataset
from spdtorch.models import Recogniser
from spdtorch.motion import Prepared
from spdtorch.runtime.errors import OptionError


def load_model(job: Job) -> Recogniser:
    """Return the job's model, whose cleaning heeds what the options say about reading the new data."""
    recogniser, data = Recogniser.load(job.path("model.path")), job.config["data"]
    saved = recogniser.cleaning
    given = {name: data[name] for name in ("person", "rate", "names") if data[name]}
    if data["repair"] is not None:
        given["repair"] = data["repair"]
    if joints := {joint: names for joint, names in data["joints"].items() if names}:
        given["joints"] = {**(saved.joints or {}), **joints}
    if (joints or data["skeleton"]) and not saved.skeleton:
        raise OptionError(
            "the model was trained on its own markers, so it cannot read the common skeleton: "
            "fit it again with data.skeleton=common"
        )
    return replace(recogniser, cleaning=replace(saved, **given))


def seeks_events(job: Job, recogniser: Recogniser) -> bool:
    return recogniser.events is not None if job.config["events"] is None else job.config["events"]


def prepare_for(job: Job, recogniser: Recogniser, dataset: Dataset) -> Prepared:
    need_torso = recogniser.refuses_collapsed_torsos(job.config["force"])
    return job.prepare(dataset, recogniser.cleaning, recogniser.layout, need_torso)


def prepare_references(job: Job, recogniser: Recogniser) -> Prepared | None:
    if not job.config["reference"]:
        return None
    return prepare_for(job, recogniser, open_dataset(job.path("reference"), labelled=False))
