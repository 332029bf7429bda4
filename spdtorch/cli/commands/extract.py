"""``spdtorch extract``"""

from pathlib import Path

import numpy as np

from spdtorch.cli.job import Job
from spdtorch.cli.methods import make_model
from spdtorch.cli.parallel.shards import run_shards
from spdtorch.models import export
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.store import Store
from spdtorch.runtime.errors import OptionError, ResourceError


def run(job: Job) -> None:
    config = job.config
    sharded = config["shards"] or config["executor"] != "auto"
    if job.cache is None and (sharded or not config["export"]):
        raise OptionError("extract works into the cache: name a folder for runtime.cache")
    exported = config["export"] and job.output("export.npz", "export")
    descriptor = Descriptor(**config["descriptor"])
    make_model(config["model"])
    if sharded:
        # Which markers are kept depends on every file, so all are decoded before any descriptor is computed.
        run_shards(job, Job.decode, len(job.dataset), needs_device=False)
    prepared = job.prepare(need_torso=descriptor.needs_torso)
    count = len(prepared.clips)
    if job.cache:
        if sharded:
            run_shards(job, lambda shard, part: _describe(shard, prepared, part), count, needs_device=True)
        else:
            _describe(job, prepared, range(count))
        print(f"The descriptors of {count:,} {'synthetic ' * prepared.synthetic}clips are in the cache.")
        job.announce(Path(job.cache.folder))
    if exported:
        with job.compute() as device:
            parts, metric = config["export_parts"], config["export_metric"]
            export(exported, prepared, descriptor, parts, metric, device=device, cache=job.cache)
        job.announce(exported)


def _describe(job: Job, prepared: Prepared, part: range) -> None:
    assert job.cache
    with job.compute() as device:
        store = Store(prepared, Descriptor(**job.config["descriptor"]), device, job.cache)
        store.extract(make_model(job.config["model"]), np.array(part))
    if job.cache.overflowed:
        raise ResourceError(
            f"the cache {job.cache.folder} did not take everything: raise runtime.cache_gb or free its disk, "
            "and run this again"
        )
