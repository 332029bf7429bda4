"""The text of ``spdtorch COMMAND --help``."""

from omegaconf import DictConfig

from spdtorch.cli.config.compose import Composer, job_config
from spdtorch.cli.config.options import GROUPS, kind_of
from spdtorch.runtime.options import Choice, flatten


def show(value: object) -> str:
    """Write a value as it is typed on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(show, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def command_help(composer: Composer, composed: DictConfig) -> str:
    """List the groups, and the options of those chosen, with their values."""
    command, chosen = composer.command, composed.hydra.runtime.choices
    groups = [
        (f"{group}={show(chosen[group])}", ", ".join(composer.choices(group)))
        for group in GROUPS
        if group in chosen and len(composer.choices(group)) > 1
    ]
    options, values = [], flatten(job_config(composed))
    for key, value in values.items():
        kind = kind_of(key, values, command.module)
        if kind and key not in command.idle and not key.endswith((".name", ".title")):
            text = f"{kind.help}: {kind}" if isinstance(kind, Choice) else kind.help
            options.append((f"{key}={show(value)}", text))
    if "tune" in composed:
        options.append(
            ("tune.OPTION=[a,b]", "choose a descriptor. or model. option inside the training subjects")
        )
    if command.writes:
        options.append(("hydra.run.dir=outputs/DATE/TIME", "the folder of the run"))
    flags = [("--cfg job", "print the config and stop"), ("--config-dir FOLDER", "use your own configs too")]
    if command.name == "evaluate":
        flags.insert(0, ("-m, --multirun", "sweep over the values of each option=a,b,c"))
    lines = [f"usage: spdtorch {command.name} {command.usage} [option=value ...]", "", command.summary]
    sections = {"Groups, each with options of its own": groups, "Options": options, "Flags": flags}
    for title, rows in sections.items():
        if rows:
            lines += ["", f"{title}:", *(f"  {left:<32} {right}" for left, right in rows)]
    return "\n".join(lines)
