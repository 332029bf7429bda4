"""From a parsed command line to a Hydra run or sweep."""

import logging
import sys
from argparse import Namespace
from contextlib import nullcontext, redirect_stderr
from io import StringIO
from pathlib import Path

from hydra import initialize_config_module
from hydra.types import RunMode
from omegaconf import DictConfig

from spdtorch.cli.commands import Command
from spdtorch.cli.config.compose import Composer, job_config
from spdtorch.cli.config.help import command_help
from spdtorch.cli.config.overrides import folder_overrides, is_override, key_of, plain, protect, quote, spread
from spdtorch.cli.hydra_jobs import hydra_resolver, run_single
from spdtorch.cli.run_folders import run_folder, set_aside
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
        hydra = composer.hydra
        overrides = [protect(override, arguments.multirun) for override in typed]
        master = composer.compose(overrides, RunMode.MULTIRUN)
        with hydra_resolver(master):
            if master.hydra.verbose:
                logging.basicConfig()
            if arguments.help:
                print(command_help(composer, master))
            elif arguments.cfg:
                hydra.show_cfg(command.module, overrides, arguments.cfg, arguments.package, arguments.resolve)
            elif arguments.info:
                hydra.show_info(arguments.info, command.module, overrides)
            elif arguments.multirun or master.hydra.mode == RunMode.MULTIRUN:
                from spdtorch.cli.parallel.sweep import sweep

                sweep(composer, master, [protect(override, sweep=True) for override in typed])
            else:
                _run(composer, master, overrides)


def _as_overrides(command: Command, words: list[str]) -> list[str]:
    """Turn positional arguments, such as PATH, into the overrides that they stand for."""
    overrides = [override for word in words if is_override(word) for override in spread(word)]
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
        absolute, start = folder.absolute(), Path.cwd()

        def task(composed: DictConfig) -> float | None:
            # Resolved again, because ${hydra:runtime.output_dir} has a value only inside the job.
            return Job(command, job_config(composed), plain(overrides), absolute, start).run()

        place = folder_overrides("hydra.run.dir", folder) if chosen or writes else _NO_FOLDER
        try:
            outcome = run_single(composer, task, [*overrides, *place])
        except OSError as error:
            raise ResourceError(
                f"{folder} cannot be written ({error.strerror}): free some space, or set hydra.run.dir"
            ) from error
        with redirect_stderr(StringIO()):  # Hydra prints a line before it raises the job's error
            _ = outcome.return_value
