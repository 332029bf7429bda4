"""From a parsed command line to a Hydra run or sweep."""

import logging
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from hydra import initialize_config_module
from hydra.types import RunMode
from omegaconf import DictConfig

from spdtorch.cli.commands import Command
from spdtorch.cli.config.compose import Composer, first_line_errors
from spdtorch.cli.config.help import command_help
from spdtorch.cli.config.overrides import folder_overrides, is_override, key_of, plain, protect, quote
from spdtorch.cli.folders import run_folder, set_aside
from spdtorch.runtime.errors import OptionError, ResourceError

_NO_FOLDER = ["hydra.run.dir=.", "hydra.output_subdir=null"]


def launch(command: Command, arguments: Namespace) -> None:
    """Check every option, then run ``command`` once or as a sweep."""
    typed = _as_overrides(command, arguments.words)
    if arguments.config_dir:
        if not Path(arguments.config_dir).is_dir():
            raise OptionError(f"--config-dir {arguments.config_dir} is not a folder")
        typed.append(f"hydra.searchpath=[{quote(f'file://{Path(arguments.config_dir).absolute()}')}]")
    with initialize_config_module("spdtorch.conf", job_name=command.module, version_base="1.3"):
        composer = Composer(command)
        overrides = [protect(override, arguments.multirun) for override in typed]
        master = composer.compose(overrides, RunMode.MULTIRUN)
        if master.hydra.verbose:
            logging.basicConfig()
        if arguments.help:
            print(command_help(composer, master))
        elif arguments.cfg:
            with first_line_errors():
                composer.hydra.show_cfg(command.module, overrides, arguments.cfg, package=None)
        elif arguments.multirun or master.hydra.mode == RunMode.MULTIRUN:
            from spdtorch.cli.parallel.sweep import sweep

            sweep(composer, master, [protect(override, sweep=True) for override in typed])
        else:
            _run(composer, master, overrides)


def _as_overrides(command: Command, words: list[str]) -> list[str]:
    """Give the plain arguments to the options that they stand for."""
    overrides = [word for word in words if is_override(word)]
    if "model.path" in command.arguments:
        overrides = [f"model.path={word[6:]}" if word.startswith("model=") else word for word in overrides]
    bare = [word for word in words if not is_override(word)]
    free = [key for key in command.arguments if key not in map(key_of, overrides)]
    if len(bare) > len(free) and command.name == "predict":
        overrides.append(f"data.more=[{','.join(map(quote, bare[len(free) :]))}]")
    elif len(bare) > len(free):
        raise OptionError(
            f"unexpected argument {bare[len(free)]!r}: the usage is `spdtorch {command.name} {command.usage} "
            "[option=value ...]`; name one folder for many files, and quote a path with spaces"
        )
    return [f"{key}={word}" for key, word in zip(free, bare, strict=False)] + overrides


def _run(composer: Composer, master: DictConfig, overrides: list[str]) -> None:
    command = composer.command
    composer.refuse_sweeps(overrides)
    config = composer.check(master, overrides)
    for key in set(map(key_of, overrides)).intersection(command.idle):
        print(f"spdtorch: {key} has no effect on `{command.name}`", file=sys.stderr)
    chosen = Path(master.hydra.run.dir) if master.hydra.run.dir else None
    writes = () if config.get("out") else command.writes
    with run_folder(chosen, "outputs") if chosen or writes else nullcontext(Path()) as folder:
        from spdtorch.cli.job import Job

        set_aside(folder, writes)
        job, errors = Job(command, config, plain(overrides), folder.absolute(), Path.cwd()), []

        def task(_: DictConfig) -> float | None:
            try:
                return job.run()
            except Exception as error:  # Hydra would put lines of its own before the message
                errors.append(error)
                return None

        place = folder_overrides("hydra.run.dir", folder) if chosen or writes else _NO_FOLDER
        try:
            with first_line_errors():
                composer.hydra.run(command.module, task, [*overrides, *place])
        except OSError as error:
            raise ResourceError(
                f"{folder} cannot be written ({error.strerror}): free some space, or set hydra.run.dir"
            ) from error
        if errors:
            raise errors[0]
