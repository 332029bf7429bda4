"""The type and meaning of every option, so that a bad value is refused before torch is even imported.

The values are in ``conf/``. A model's argument that is not listed here is left to the model to check.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from spdtorch.cli.config.kinds import (
    Choice,
    Count,
    Device,
    Flag,
    Kind,
    Names,
    Number,
    Place,
    Source,
    Text,
    suggest,
)
from spdtorch.runtime.errors import OptionError

GROUPS = ("data", "descriptor", "model", "protocol", "runtime", "experiment")

_NULL = (None,)
# Each metric is a file, so they can be listed without importing them.
_METRICS = tuple(
    module.name for module in iter_modules([str(Path(__file__).parents[2] / "geometry/metrics")])
)
_ROLES = ("pelvis", "shoulders", "left", "right", "spine", "front")

OPTIONS: dict[str, Kind] = {
    "data.path": Source("a manifest, a folder, a packed .npz or a recording", _NULL),
    "data.more": Names("further recordings to label: the plain arguments after PATH", _NULL),
    "data.pattern": Text("where paths hold subject and label, as in {subject}_{label}_*.c3d", _NULL),
    "data.labels": Names("keep only these classes", _NULL),
    "data.skip_bad": Flag("leave out files that cannot be read, and record that"),
    "data.person": Names("the subject prefixes to take from files with several people", _NULL),
    "data.include": Names("use only these markers; * is a wildcard", _NULL),
    "data.exclude": Names("leave out these markers; * is a wildcard", _NULL),
    **{
        f"data.torso.{role}": Names(f"the torso's markers for {role}; null finds them", _NULL)
        for role in _ROLES
    },
    "data.max_gap": Number("the longest gap to fill, in seconds", zero=True),
    "data.lowpass": Number("the cut-off of a low-pass filter, in Hz", _NULL),
    "data.rate": Number("frames a second, for files that state none", _NULL),
    "data.names": Names("marker names, for bare arrays", _NULL),
    "data.synthetic.count": Count("how many synthetic walks", most=10**7),
    "data.synthetic.subjects": Count("how many synthetic people"),
    "data.synthetic.seed": Count("the seed of the synthetic walks", least=0, most=2**32 - 1),
    "descriptor.frame": Choice("the body frame", ("first", "follow", "lab")),
    "descriptor.axes": Choice("its axes", ("anatomical", "pca")),
    "descriptor.scale": Flag("divide by body size"),
    "descriptor.step": Number("velocity is per this many seconds; null is per frame", _NULL),
    "descriptor.floor": Number("the noise floor, in body sizes", zero=True),
    "descriptor.ridge": Number("a ridge, as a fraction of the mean eigenvalue", zero=True),
    "descriptor.dtype": Choice("the precision", ("float64", "float32")),
    "model.name": Text("its module in spdtorch.models"),
    "model.title": Text("its row in a table of models"),
    "model.path": Place("a file from `spdtorch fit`"),
    "model.metric": Choice("the metric", _METRICS),
    "model.k": Count("how many neighbours vote"),
    "model.penalty": Number("the ridge; null chooses it on the training subjects", _NULL),
    "model.classifier": Choice("the classifier", ("logistic", "bayes", "tree", "mlp", "svm")),
    "model.rank": Count("how many directions the learned metric weighs"),
    "model.learning_rate": Number("the length of its steps, up to 1"),
    "model.rounds": Count("the most rounds, each a mini-batch from every subject", most=10**4),
    "model.batch_size": Count("the most clips in a mini-batch"),
    "protocol.name": Choice("the protocol", ("loso", "holdout", "kfold", "within")),
    "protocol.train": Names("the subjects to train on, as in [s01,s03]"),
    "protocol.folds": Count("how many folds", least=2),
    "runtime.device": Device(
        "auto, cpu, cuda or cuda:N; auto takes CUDA if there is one", ("auto", "cpu", "cuda")
    ),
    "runtime.threads": Count(
        "threads to compute on; null is this job's share of the cores", _NULL, most=4096
    ),
    "runtime.workers": Count("processes to decode files in; null is as many as threads", _NULL, most=4096),
    "runtime.memory_gb": Number("the memory budget, in GiB"),
    "runtime.cache": Place("the cache folder, or null; auto is $SPDTORCH_CACHE or ~/.cache/spdtorch", _NULL),
    "runtime.cache_gb": Number("the cache's size cap, in GiB"),
    "seed": Count("the seed of every random choice; null draws one", _NULL, least=0, most=2**32 - 1),
    "recentre": Flag("subtract each subject's mean, which uses the test subject's unlabelled clips"),
    "report": Flag("write report.html and its figures"),
    "out": Place("where to write the result", _NULL),
    "overwrite": Flag("let the result replace a file that exists"),
    "window": Number("label each window of this many seconds", _NULL),
    "hop": Number("seconds between windows; null is half a window", _NULL),
    "shards": Count("split the work into this many submitit jobs", _NULL, most=1000),
    "executor": Choice("where shards run; auto is Slurm if there is one", ("auto", "slurm", "local")),
    "slurm.partition": Text("the partition", _NULL),
    "slurm.account": Text("the account", _NULL),
    "slurm.timeout_min": Count("minutes for each shard"),
    "slurm.cpus_per_task": Count("cores for each shard"),
    "slurm.gpus_per_node": Count("GPUs for each shard", least=0),
    "slurm.mem_gb": Count("GB of memory for each shard"),
    "export": Place("also write this .npz, for analysis elsewhere", _NULL),
    "export_parts": Names("what it holds"),
    "export_metric": Choice("the metric of its prototypes and distances", _METRICS),
    "folder": Place("the FOLDER of the usage line"),
    "clip": Text("the name of the clip to show, of a data set; null is the first", _NULL),
    "strip": Count("write a picture of this many frames instead of a page", _NULL, least=2, most=100),
    "up": Choice("the vertical axis; null finds it", ("x", "y", "z", "-x", "-y", "-z", None)),
    "key": Place("the study's key, which holds the true labels", _NULL),
    "per_cell": Count("clips for each subject and label"),
    "seconds": Number("the longest stretch shown of a clip"),
    "deadline": Number("seconds to answer in after a clip", _NULL),
    "responses": Place("the folder of the participants' files"),
    "predictions": Place("a run's folder or predictions.csv, to score beside the people", _NULL),
    "hydra.run.dir": Place("the folder of a run"),
    "hydra.sweep.dir": Place("the folder of a sweep"),
}


def kind_of(key: str) -> Kind | None:
    """Return an option's type. An experiment's ``models`` and ``protocols`` have those of their group."""
    return OPTIONS.get(re.sub(r"^(model|protocol)s\.[^.]+", r"\1", key))


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested dictionaries by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and not kind_of(f"{prefix}{key}")
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def check_config(config: Mapping[str, Any], given: list[str]) -> None:
    """Refuse an unknown option, a bad value, or an option ``given`` that the others leave without effect."""
    flat = flatten(config)
    for key, value in flat.items():
        kind = kind_of(key)
        if kind is None and not key.startswith(("model.", "models.")):
            inner = [option for option in OPTIONS if option.startswith(f"{key}.")]
            hint = f" (did you mean {inner[0]}?)" if inner else suggest(key, list(OPTIONS))
            raise OptionError(f"unknown option {key}{hint}")
        if kind and value == "???":
            raise OptionError(f"{key} is needed: {kind.help}")
        if kind:
            kind.check(key, value)
    models = [config["model"]] if "model" in config else config.get("models", {}).values()
    sharded = flat.get("shards") or flat.get("executor") != "auto"
    without_effect = {
        ("data.synthetic",): flat.get("data.path") and "data.path names real data",
        ("data.pattern",): not flat.get("data.path") and "there is no data.path",
        ("data.more",): flat.get("data.pattern") and "data.pattern is for one folder",
        ("descriptor.axes",): flat.get("descriptor.frame") == "lab" and "descriptor.frame is lab",
        ("descriptor.floor", "descriptor.ridge"): all(model.get("name") == "kapur" for model in models)
        and "Kapur's features are not a matrix",
        ("models.",): "model" in config and "model= takes the place of the experiment's models",
        ("protocols.",): "protocol" in config and "protocol= takes the place of the experiment's protocols",
        ("runtime.cache_gb",): not flat.get("runtime.cache") and "runtime.cache is null",
        ("hop",): not flat.get("window") and "there is no window",
        ("slurm.",): (not sharded or flat.get("executor") == "local") and "executor is not slurm",
        ("export_",): not flat.get("export") and "there is no export=FILE",
    }
    for prefixes, reason in without_effect.items():
        for key in given:
            if reason and key.startswith(prefixes) and flat.get(key) is not None:
                raise OptionError(f"{key} would have no effect, because {reason}: drop one or the other")
