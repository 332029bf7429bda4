"""Composing a command's config with Hydra, and putting what goes wrong into one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from spdtorch.cli.commands import Command
from spdtorch.cli.config.options import GROUPS, check_config, kind_of, register_configs
from spdtorch.cli.config.overrides import key_of
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import REQUIRED, flatten, suggest

_SWEEP_ONLY = ("hydra/launcher", "hydra/sweeper", "hydra.launcher", "hydra.sweep")


@contextmanager
def first_line_errors() -> Iterator[None]:
    """Turn the long errors of Hydra and its parts into an ``OptionError`` of one line."""
    try:
        yield
    except OverrideParseException as error:
        raise OptionError(f"{error.override} cannot be read as option=value") from error
    except YAMLError as error:
        raise OptionError(f"a config file is not valid YAML: {' '.join(str(error).split())}") from error
    except (HydraException, OmegaConfBaseException) as error:
        lines = [
            str(cause).strip().partition("\n")[0].rstrip(":") for cause in (error, error.__cause__ or "")
        ]
        raise OptionError(": ".join(dict.fromkeys(filter(None, lines)))) from error


def job_config(composed: DictConfig) -> dict[str, Any]:
    """Return the options in ``composed`` as plain containers."""
    own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    with first_line_errors():
        return cast(dict[str, Any], OmegaConf.to_container(own, resolve=True))


class Composer:
    """Composes and checks the config of one command. Hydra must have been initialised."""

    def __init__(self, command: Command) -> None:
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        register_configs()
        self.command, self.hydra = command, hydra

    def parse(self, overrides: list[str]) -> list[Override]:
        with first_line_errors():
            return OverridesParser.create(self.hydra.config_loader).parse_overrides(overrides)

    def choices(self, group: str) -> list[str]:
        return self.hydra.config_loader.get_group_options(group)

    def compose(self, overrides: list[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        """Return the config. With ``RunMode.MULTIRUN``, that of a sweep's first job."""
        if mode == RunMode.MULTIRUN:
            swept = [parsed for parsed in self.parse(overrides) if parsed.is_sweep_override()]
            if any(parsed.is_hydra_override() for parsed in swept):
                raise OptionError("Hydra's own options cannot be swept: give each one value")
            # An option may belong to a swept group, so the first value of each sweep stands in for it.
            first = {
                parsed.input_line: [f"{parsed.get_key_element()}={next(parsed.sweep_string_iterator())}"]
                if parsed.is_discrete_sweep()
                else []
                for parsed in swept
            }
            overrides = [line for override in overrides for line in first.get(override, [override])]
        try:
            with first_line_errors():
                return self.hydra.compose_config(self.command.module, overrides, mode)
        except OptionError as error:
            raise OptionError(self._explain(overrides, error) or str(error)) from error

    def check(self, composed: DictConfig, overrides: list[str]) -> dict[str, Any]:
        """Return the plain config, if every option is known, applies and has a sound value."""
        config = job_config(composed)
        if missing := [key for key in self.command.arguments if flatten(config).get(key) == REQUIRED]:
            usage = f"spdtorch {self.command.name} {self.command.usage}"
            raise OptionError(f"{missing[0]} is needed: the usage is `{usage} [option=value ...]`")
        check_config(self.command.module, config, [key_of(override) for override in overrides])
        return config

    def refuse_sweeps(self, overrides: list[str]) -> None:
        """Refuse, in a single run, whatever only a sweep would heed."""
        for parsed in self.parse(overrides):
            if parsed.is_sweep_override() or parsed.key_or_group.startswith(_SWEEP_ONLY):
                cure = "add -m" if self.command.name == "evaluate" else "only `spdtorch evaluate -m` sweeps"
                if self.command.name == "extract" and not parsed.is_sweep_override():
                    cure = "`extract` takes executor=slurm or executor=local"
                if parsed.key_or_group.startswith("tune."):
                    cure = f"to tune, list the values in brackets, as in {parsed.key_or_group}=[a,b]"
                raise OptionError(f"{parsed.input_line} is for a sweep: {cure}")

    def _explain(self, overrides: list[str], error: OptionError) -> str | None:
        """Name the override that Hydra could not place, and what may have been meant."""
        name = self.command.name
        if missing := re.search(r"Could not find '(.+)/([^/]*)'", str(error)):
            group, choice = missing.groups()
            if choices := self.choices(group):
                return (
                    f"unknown {group} {choice!r}{suggest(choice, choices)}: choose from {', '.join(choices)}"
                )
        unknown = re.search(r"Could not override '([^'@]+)", str(error))
        if not unknown or unknown[1] not in map(key_of, overrides):
            return None
        key = unknown[1]
        if key.startswith("tune."):
            return f"`{name}` does not tune: only `evaluate` and `fit` take {key}"
        if key.startswith("hydra"):
            line = " ".join([name, *(line for line in overrides if key_of(line).startswith("hydra/"))])
            return f"unknown option {key}: see Hydra's own with `spdtorch {line} --cfg hydra`"
        groups = [line for line in overrides if key_of(line) in {*GROUPS, "hydra.searchpath"} - {key}]
        composed = self.compose(groups)
        chosen = composed.hydra.runtime.choices
        known = [*flatten(job_config(composed)), *(group for group in GROUPS if group in chosen)]
        same = [option for option in known if option.rpartition(".")[2] == key.rpartition(".")[2]]
        hint = ""
        if same:
            hint = f" (did you mean {same[0]}?)"
        elif kind_of(key) is None:  # another command's option is no typing error
            hint = suggest(key, known)
        group = key.partition(".")[0]
        owner = f"{group}={chosen[group]}" if group in ("model", "protocol") and chosen.get(group) else name
        return f"{owner} has no option {key}{hint}: see `spdtorch {' '.join([name, *groups])} --help`"
