"""``spdtorch fit``"""

from spdtorch.cli.job import Job
from spdtorch.cli.methods import make_model, needs_torso
from spdtorch.evaluation import choose
from spdtorch.evaluation.grid import format_options
from spdtorch.models import Recogniser
from spdtorch.motion.descriptor import Descriptor


def run(job: Job) -> None:
    path = job.output("model.npz")
    descriptor, model = Descriptor(**job.config["descriptor"]), make_model(job.config["model"])
    with job.compute() as device:
        prepared = job.prepare(need_torso=needs_torso(job.config))
        settings = {"device": device, "cache": job.cache, "seed": job.config["seed"]}
        settings |= {name: job.config[name] for name in ("recentre", "baseline")}
        if tune := job.config["tune"]:
            descriptor, model, options = choose(prepared, descriptor, model, tune, **settings)
            print(f"Tuning chose {format_options(options)}.")
        recogniser = Recogniser.fit(prepared, descriptor, model, **settings)
        recogniser.save(path)
    clips = "synthetic clips" if prepared.synthetic else "clips"
    print(
        f"{model.name} was trained on {len(prepared.clips):,} {clips} of "
        f"{prepared.layout.described} markers, to tell {', '.join(recogniser.model.classes_)} apart."
    )
    if recogniser.centring:
        baseline = recogniser.centring.baseline
        needs = f"a take labelled {baseline}" if baseline else "several takes"
        print(f"It calibrates to the person, so predict needs each take's subject, and {needs} of each.")
    job.announce(path)
