"""The estimators and protocols that a config names."""

from collections.abc import Mapping
from inspect import signature
from typing import Any

from spdtorch.evaluation.protocols import PROTOCOLS, Protocol
from spdtorch.models import Model, find_model
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import suggest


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


def chosen(config: Mapping[str, Any], group: str) -> dict[str, Mapping[str, Any]]:
    """Return the options of the one model or protocol, or else of each of an experiment's, by name."""
    if group in config:
        return {config[group]["name"]: config[group]}
    if not config.get(f"{group}s"):
        raise OptionError(f"no {group} is chosen: see `spdtorch evaluate --help`")
    return dict(config[f"{group}s"])
