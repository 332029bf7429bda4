"""``spdtorch fit``"""

from spdtorch.cli.job import Job
from spdtorch.cli.methods import make_model
from spdtorch.models import Recogniser
from spdtorch.motion.descriptor import Descriptor


def run(job: Job) -> None:
    path = job.output("model.npz")
    descriptor, model = Descriptor(**job.config["descriptor"]), make_model(job.config["model"])
    with job.compute() as device:
        prepared = job.prepare(need_torso=descriptor.needs_torso)
        seed = job.config["seed"]
        recogniser = Recogniser.fit(prepared, descriptor, model, device=device, cache=job.cache, seed=seed)
        recogniser.save(path)
    print(
        f"{model.name} was trained on {len(prepared.clips):,} {'synthetic ' * prepared.synthetic}clips of "
        f"{len(prepared.layout.markers)} markers, to tell {', '.join(recogniser.model.classes_)} apart."
    )
    job.announce(path)
