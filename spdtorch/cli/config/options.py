"""Every declared option, gathered into Hydra's configs, and the check of a composed config.

Nothing here imports torch, so help and mistakes are answered at once.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from spdtorch.cli.config import declarations as cli
from spdtorch.evaluation.grid import Grid, combinations
from spdtorch.evaluation.protocols import PROTOCOLS
from spdtorch.motion import Cleaning
from spdtorch.motion.descriptor.options import DescriptorOptions
from spdtorch.recognition.options import MODEL_OPTIONS
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import (
    REQUIRED,
    Choice,
    Flag,
    Kind,
    Names,
    Option,
    Place,
    Source,
    Text,
    declared,
    flatten,
    suggest,
)
from spdtorch.synthetic import Walkers

GROUPS = ("data", "descriptor", "model", "protocol", "runtime", "experiment")

_CLIPS_ONLY = ("data.target", "data.trim", "data.seconds", "permutations", "by", "report_effort")
_TUNING = ("options/evaluate", "options/fit")
_MODEL_NAME = Text("the model's name")
_PROTOCOL_NAME = Choice("the protocol", tuple(PROTOCOLS))
_DATA = declared(cli.Data) | declared(Cleaning) | declared(Walkers, "synthetic.")


def _data(*names: str) -> dict[str, Option]:
    return {f"data.{name}": option for name, option in _DATA.items() if name.partition(".")[0] in names}


# A saved model fixes the markers and their cleaning, so its commands are told only how to read the new data.
_MODEL_INPUTS = {
    "model.path": Option(Place("a file from `spdtorch fit`")),
    **_data("person", "rate", "names", "skeleton", "joints"),
    "data.repair": Option(
        Flag("treat spikes and short swaps as gaps; null does as in training", (None,)), None
    ),
}
_FILE_INPUTS = {
    "data.path": Option(Source(_DATA["path"].kind.help)),
    "data.more": Option(Names("further recordings to label: the plain arguments after PATH", (None,)), None),
    **_data("pattern", "columns", "skip_bad"),
}

CONFIGS: dict[str, dict[str, Option]] = {
    "data/default": _DATA,
    "descriptor/default": declared(DescriptorOptions),
    **{
        f"model/{name}": {"name": Option(_MODEL_NAME, name)} | declared(owner)
        for name, owner in MODEL_OPTIONS.items()
    },
    **{
        f"protocol/{name}": {"name": Option(_PROTOCOL_NAME, name)} | declared(owner)
        for name, owner in PROTOCOLS.items()
    },
    "runtime/default": declared(cli.Runtime),
    "options/evaluate": declared(cli.Evaluate),
    "options/fit": declared(cli.Fit),
    "options/predict": _MODEL_INPUTS | _FILE_INPUTS | declared(cli.Predict),
    "options/stream": _MODEL_INPUTS | declared(cli.Labelling),
    "options/extract": declared(cli.Extract) | declared(cli.Slurm, "slurm."),
    "options/compare": declared(cli.Compare),
    "options/view": declared(cli.View),
    "options/study": declared(cli.Study),
    "options/study_score": declared(cli.StudyScore),
    "options/synthesize": declared(cli.Synthesize) | declared(Walkers, "data.synthetic."),
}
"""The configs that ``conf/`` builds on, by ``group/choice``. A command's own options stand at the top level."""

OPTIONS: dict[str, Kind] = {
    "model.title": Text("its row in a table of models"),
    "hydra.run.dir": Place("the folder of a run"),
    "hydra.sweep.dir": Place("the folder of a sweep"),
} | {
    f"{path.partition('/')[0]}.{name}".removeprefix("options."): option.kind
    # The groups come last, so that their meaning of a name stands, and not one command's.
    for path in sorted(CONFIGS, key=lambda path: not path.startswith("options/"))
    for name, option in CONFIGS[path].items()
}


def register_configs() -> None:
    """Give Hydra the defaults of ``CONFIGS``, as if each were a file in ``conf/``."""
    for path, options in CONFIGS.items():
        group, name = path.split("/")
        node = OmegaConf.create()
        for key, option in options.items():
            OmegaConf.update(node, key, option.default)
        if path in _TUNING:
            node.tune = {}
            OmegaConf.set_struct(node.tune, False)  # its keys are the user's, and need no + to be added
        ConfigStore.instance().store(name, node, group, "_global_" if group == "options" else None)


def kind_of(key: str, flat: Mapping[str, Any] | None = None, command: str = "") -> Kind | None:
    """Return what an option accepts. An experiment's ``models`` and ``protocols`` follow their group.

    Two commands or two models may give one name different meanings. The flattened config tells which model
    is meant.
    """
    if own := CONFIGS.get(f"options/{command}", {}).get(key):
        return own.kind
    owner, _, name = key.rpartition(".")
    key = re.sub(r"^(model|protocol)s\.[^.]+", r"\1", key)
    chosen = CONFIGS.get(f"{key.partition('.')[0]}/{(flat or {}).get(f'{owner}.name')}", {})
    return chosen[name].kind if name in chosen else OPTIONS.get(key)


def check_config(command: str, config: Mapping[str, Any], given: list[str]) -> None:
    """Refuse an unknown option, a bad value, or an option ``given`` that the others leave without effect."""
    flat = flatten({key: value for key, value in config.items() if key != "tune"})
    for key, value in flat.items():
        kind = kind_of(key, flat, command)
        if kind is None and not key.startswith(("model.", "models.")):
            inner = [option for option in OPTIONS if option.startswith(f"{key}.")]
            hint = f" (did you mean {inner[0]}?)" if inner else suggest(key, list(OPTIONS))
            raise OptionError(f"unknown option {key}{hint}")
        if kind and value == REQUIRED:
            raise OptionError(f"{key} is needed: {kind.help}")
        if kind:
            kind.check(key, value)
    models = [config["model"]] if "model" in config else config.get("models", {}).values()
    tuned = _check_tuning(config, models, given)
    frames = tuned.get("descriptor.frame", [flat.get("descriptor.frame")])
    sharded = flat.get("shards") or flat.get("executor") != "auto"
    has_windows = flat.get("window") or flat.get("events")
    learns_events = "descriptor" in config and flat.get("events")
    if learns_events and (tuned or flat["recentre"] or flat["baseline"]):
        raise OptionError(
            "events=true neither tunes nor calibrates to the person: drop tune, recentre and baseline"
        )
    only_kapur = all(model.get("name") == "kapur" for model in models)
    # How an option's name starts, when it has no effect, and why.
    without_effect: list[tuple[str | tuple[str, ...], object, str]] = [
        ("data.synthetic", flat.get("data.path"), "data.path names real data"),
        (("data.pattern", "data.columns", "data.target"), not flat.get("data.path"), "there is no data.path"),
        ("data.more", flat.get("data.pattern"), "data.pattern is for one folder"),
        ("descriptor.axes", set(frames) == {"lab"}, "descriptor.frame is lab"),
        (("descriptor.floor", "descriptor.ridge"), only_kapur, "Kapur's features are not a matrix"),
        ("models.", "model" in config, "model= takes the place of the experiment's models"),
        ("protocols.", "protocol" in config, "protocol= takes the place of the experiment's protocols"),
        ("runtime.cache_gb", not flat.get("runtime.cache"), "runtime.cache is null"),
        ("report_", not flat.get("report"), "report is false"),
        ("baseline", flat.get("recentre"), "recentre=true compares each clip with all of a subject's"),
        ("hop", command == "predict" and not has_windows, "there is no window"),
        (_CLIPS_ONLY, learns_events, "events=true scores whole takes"),
        ("slurm.", not sharded or flat.get("executor") == "local", "executor is not slurm"),
        ("export_", not flat.get("export"), "there is no export=FILE"),
    ]
    values = flatten(config)
    for prefixes, applies, reason in without_effect:
        for key in given:
            if applies and key.removeprefix("tune.").startswith(prefixes) and values.get(key) is not None:
                raise OptionError(f"{key} would have no effect, because {reason}: drop one or the other")


def _check_tuning(config: Mapping[str, Any], models: Iterable[Mapping[str, Any]], given: list[str]) -> Grid:
    """Return the values to try for each tuned option, if every model can take them all."""
    grid = config.get("tune") or {}
    for model in models if grid else ():
        own = CONFIGS.get(f"model/{model.get('name')}", {}) | dict(model)
        known = [f"descriptor.{name}" for name in config["descriptor"]]
        known += [f"model.{name}" for name in own if name not in ("name", "title")]
        for options in combinations(grid, known):
            for key, value in options.items():
                if key in given:
                    raise OptionError(
                        f"{key} would have no effect, because it is tuned: drop one or the other"
                    )
                if kind := kind_of(key, {"model.name": model.get("name")}):
                    kind.check(f"each value of tune.{key}", value)
    return flatten(grid)
