"""Running a task through Hydra, whose callbacks hear of every job that fails.

``Hydra.run`` would print a line of its own before our error, and ``Hydra.multirun`` would end at a failed job.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, cast

# `HydraContext` is public, but needs this class, which is not. So the dependency is held to Hydra 1.3.
from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus, run_job
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from spdtorch.cli.config.compose import Composer, first_line_errors


@contextmanager
def hydra_resolver(config: DictConfig) -> Iterator[None]:
    """Have ``${hydra:...}`` read from ``config`` during the block. Hydra does that only inside a job."""
    current = HydraConfig.instance()
    before = current.cfg
    current.set_config(config)
    try:
        with first_line_errors():
            yield
    finally:
        current.cfg = before


def run_single(composer: Composer, task: Callable[[DictConfig], object], overrides: list[str]) -> JobReturn:
    """Run ``task`` as one job. An error that it raises is kept in the result, as Hydra does."""
    name = composer.command.module
    config = composer.hydra.compose_config(name, overrides, RunMode.RUN, with_log_configuration=True)
    config.hydra.mode = RunMode.RUN
    callbacks = Callbacks(config)
    callbacks.on_run_start(config=config, config_name=name)
    context = HydraContext(composer.hydra.config_loader, callbacks)
    outcome = run_job(task, config, "hydra.run.dir", None, context)
    callbacks.on_run_end(config=config, config_name=name, job_return=outcome)
    return outcome


class _SweepCallbacks(Callbacks):
    """Tells the user's callbacks how a job ended. The sweeper gets a score of zero for one that failed."""

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        super().on_job_end(config, copy(job_return), **kwargs)
        if job_return.status == JobStatus.FAILED:
            job_return.status, job_return.return_value = JobStatus.COMPLETED, 0.0


def run_sweep(
    composer: Composer,
    task: Callable[[DictConfig], float],
    overrides: list[str],
    wrap_launcher: Callable[[Any], Any] | None = None,
) -> None:
    """Run ``task`` for every job of a sweep, with the configured launcher and sweeper."""
    name = composer.command.module
    config = composer.hydra.compose_config(name, overrides, RunMode.MULTIRUN, with_log_configuration=True)
    callbacks = _SweepCallbacks(config)
    callbacks.on_multirun_start(config=config, config_name=name)
    context = HydraContext(composer.hydra.config_loader, callbacks)
    sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=task, config=config)
    if wrap_launcher and hasattr(sweeper, "launcher"):  # the name in all of Hydra's own sweepers
        sweeper.launcher = wrap_launcher(sweeper.launcher)
    sweeper.sweep(arguments=cast(list[str], OmegaConf.to_container(config.hydra.overrides.task)))
    callbacks.on_multirun_end(config=config, config_name=name)
