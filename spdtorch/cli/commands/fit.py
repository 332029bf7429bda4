"""``spdtorch fit``"""

import torch

from spdtorch.cli.job import Job
from spdtorch.cli.methods import make_model, needs_torso
from spdtorch.evaluation import choose
from spdtorch.evaluation.grid import format_options
from spdtorch.models import Model, Recogniser
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.timelines.training import fit_events
from spdtorch.runtime.wording import listed


def run(job: Job) -> None:
    path = job.output("model.npz")
    descriptor, model = Descriptor(**job.config["descriptor"]), make_model(job.config["model"])
    with job.compute() as device:
        fit = _fit_events if job.config["events"] else _fit_clips
        recogniser, summary = fit(job, descriptor, model, device)
        recogniser.save(path)
    print(f"{model.name} was trained on {summary}.")
    if recogniser.sides:
        print(f"{listed(recogniser.sides)}: these are sides, so a mirrored movement may get another answer.")
    if recogniser.centring:
        baseline = recogniser.centring.baseline
        needs = f"a take labelled {baseline}" if baseline else "several takes"
        print(f"It calibrates to the person, so predict needs each take's subject, and {needs} of each.")
    job.announce(path)


def _fit_clips(
    job: Job, descriptor: Descriptor, model: Model, device: torch.device
) -> tuple[Recogniser, str]:
    prepared = job.prepare(need_torso=needs_torso(job.config))
    settings = {name: job.config[name] for name in ("seed", "recentre", "baseline")}
    settings |= {"device": device, "cache": job.cache}
    if tune := job.config["tune"]:
        descriptor, model, options = choose(prepared, descriptor, model, tune, **settings)
        print(f"Tuning chose {format_options(options)}.")
    recogniser = Recogniser.fit(prepared, descriptor, model, **settings)
    clips, names = "synthetic clips" if prepared.synthetic else "clips", ", ".join(recogniser.model.classes_)
    task = f"tell {names} apart" if recogniser.model.margins_ is None else f"predict {names}"
    return recogniser, f"{len(prepared):,} {clips} of {prepared.layout.described} markers, to {task}"


def _fit_events(
    job: Job, descriptor: Descriptor, model: Model, device: torch.device
) -> tuple[Recogniser, str]:
    takes = job.prepare(job.dataset.uncut(), need_torso=needs_torso(job.config))
    recogniser = fit_events(takes, descriptor, model, device=device, seed=job.config["seed"])
    assert recogniser.events
    count, lengths = sum(len(take.events) for take in takes.clips), recogniser.events.lengths
    return recogniser, (
        f"{count:,} events in {len(takes):,} {'synthetic takes' if takes.synthetic else 'takes'}, to find "
        f"{', '.join(recogniser.events.ranges)} in windows of {', '.join(f'{length:.2g}' for length in lengths)} s"
    )
