"""The estimators and protocols that a config names."""

from collections.abc import Mapping
from inspect import signature
from itertools import product
from typing import Any

from spdtorch.evaluation.protocols import PROTOCOLS, Protocol
from spdtorch.models import Model, find_model
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import flatten, suggest


def _arguments(options: Mapping[str, Any], kind: type) -> dict[str, Any]:
    arguments = {name: value for name, value in options.items() if name not in ("name", "title")}
    known = list(signature(kind).parameters)
    for name in arguments.keys() - known:
        raise OptionError(f"{options['name']} has no option {name}{suggest(name, known)}")
    return arguments


def make_model(options: Mapping[str, Any]) -> Model:
    kind = find_model(options["name"])
    model = kind(**_arguments(options, kind))
    model.check()
    return model


def make_protocol(options: Mapping[str, Any]) -> Protocol:
    kind = PROTOCOLS[options["name"]]
    return kind(**_arguments(options, kind))


def needs_torso(config: Mapping[str, Any]) -> bool:
    """Say whether the descriptor needs the torso's markers, under any of the settings that are tuned."""
    plain = Descriptor(**config["descriptor"])
    tuned = {key.removeprefix("descriptor."): values for key, values in flatten(config["tune"] or {}).items()}
    frames, scales = (tuned.get(name, [getattr(plain, name)]) for name in ("frame", "scale"))
    return any(Descriptor(frame=frame, scale=scale).needs_torso for frame, scale in product(frames, scales))


def chosen(config: Mapping[str, Any], group: str) -> dict[str, Mapping[str, Any]]:
    """Return the options of the one model or protocol, or else of each of an experiment's, by name."""
    if group in config:
        return {config[group]["name"]: config[group]}
    if not config.get(f"{group}s"):
        raise OptionError(f"no {group} is chosen: see `spdtorch evaluate --help`")
    return dict(config[f"{group}s"])
