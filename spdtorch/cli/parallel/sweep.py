"""Running ``evaluate`` as a Hydra sweep, in which one failed job costs only itself."""

import itertools
import sys
import tempfile
import traceback
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shutil import rmtree
from typing import Any, cast
from uuid import uuid4

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from spdtorch.cli.commands import Command
from spdtorch.cli.config.compose import Composer, first_line_errors, job_config
from spdtorch.cli.config.options import check_config
from spdtorch.cli.config.overrides import folder_overrides, key_of, plain
from spdtorch.cli.hydra_jobs import hydra_resolver, run_sweep
from spdtorch.cli.job import Job
from spdtorch.cli.parallel.progress import UNFINISHED, Progress
from spdtorch.cli.parallel.slots import Slots, hold_slot
from spdtorch.cli.run_folders import run_folder, set_aside
from spdtorch.evaluation.compare import PLAN, compare, record_job, record_plan
from spdtorch.runtime.cache import code_version, key
from spdtorch.runtime.cores import core_count
from spdtorch.runtime.errors import OptionError, ResourceError, SpdtorchError

_HYDRA_MINUTES = 60
_JOB_FOLDERS = ["[0-9]" * digits for digits in range(1, 6)]
_WRITES = (PLAN, UNFINISHED, "multirun.yaml", "comparison.*", ".submitit", *_JOB_FOLDERS)


@dataclass(frozen=True)
class _Task:
    """What Hydra calls for each job, in this process or another."""

    command: Command
    start: Path
    progress: Progress
    slots: Slots | None
    common: Path | None
    #: Where temporary files go, if not in the usual place.
    scratch: str | None

    def __call__(self, composed: DictConfig) -> float:
        """Return the balanced accuracy for the sweeper to maximise, or record and raise the job's error."""
        hydra = HydraConfig.get()
        if self.progress.is_finished(hydra.job.num):
            return 0.0  # only a grid is resumed, and its sweeper reads no scores
        folder = self.start / hydra.sweep.dir / str(hydra.sweep.subdir)
        overrides = plain(cast(list[str], OmegaConf.to_container(hydra.overrides.task)))
        print(f"\nJob {hydra.job.num}: {' '.join(overrides)}", flush=True)
        usual_place, tempfile.tempdir = tempfile.tempdir, self.scratch or tempfile.tempdir
        try:
            set_aside(folder, self.command.writes)
            self.progress.record_start(hydra.job.num, folder, overrides)
            config = job_config(composed)
            check_config(self.command.module, config, [key_of(override) for override in overrides])
            with hold_slot(self.slots) as slot:
                score = Job(self.command, config, overrides, folder, self.start, slot, self.common).run()
            record_job(folder, hydra.job.num, overrides, None)
        except Exception as error:
            if isinstance(error, SpdtorchError):
                cause = str(error)
            elif "Job not requeued because: timed-out" in str(error):  # from submitit's signal handler
                cause = "it reached its time limit: raise hydra.launcher.timeout_min"
            else:
                traceback.print_exc()
                cause = repr(error)
            print(f"spdtorch: job {hydra.job.num} failed: {cause}", file=sys.stderr)
            with suppress(ResourceError):  # on a full disk, the first record stands
                record_job(folder, hydra.job.num, overrides, cause)
            raise
        finally:
            tempfile.tempdir = usual_place
        return score or 0.0


def sweep(composer: Composer, master: DictConfig, overrides: list[str]) -> None:
    """Check the config of every job, run them with the chosen launcher and sweeper, and rank them."""
    command = composer.command
    if command.name != "evaluate":
        raise OptionError(f"`{command.name}` does not sweep: only `spdtorch evaluate` takes -m")
    if master.hydra.run.dir:
        raise OptionError("hydra.run.dir is for a single run: a sweep takes hydra.sweep.dir")
    jobs = _plan(composer, master, overrides)
    configs = []
    for job in jobs:
        with hydra_resolver(composed := composer.compose(job)):
            configs.append(composer.check(composed, job))
    if all(config["data"] == configs[0]["data"] for config in configs):
        # A wrong path would fail every job, perhaps after hours in a queue.
        Job(command, configs[0], jobs[0], Path(), Path.cwd()).check_data()
    launcher = master.hydra.runtime.choices["hydra/launcher"]
    is_grid = master.hydra.runtime.choices["hydra/sweeper"] == "basic"
    chosen = Path(master.hydra.sweep.dir) if master.hydra.sweep.dir else None
    recipe = _recipe(command, configs) if is_grid else uuid4().hex
    candidates = [chosen] if chosen else sorted(Path("multirun").glob("*/*"), reverse=True)
    resumed = next((folder for folder in candidates if Progress(folder, recipe).can_resume()), None)
    with ExitStack() as stack:
        folder = stack.enter_context(run_folder(resumed or chosen, "multirun"))
        locks = stack.enter_context(tempfile.TemporaryDirectory(prefix="spdtorch-"))
        if not resumed and (folder / PLAN).exists():  # without a plan, numbered folders are not those of jobs
            set_aside(folder, _WRITES)
        progress = Progress(folder.absolute(), recipe)
        stack.enter_context(progress.hold())
        planned = [plain([line for line in job if not key_of(line).startswith("hydra")]) for job in jobs]
        record_plan(folder, planned if is_grid else [])
        slots = _slots(master, configs, len(jobs) if is_grid else core_count(), Path(locks))
        common = folder.absolute() / ".common"
        # When the sweep is stopped, joblib kills its workers before they can remove their temporary files.
        scratch = locks if launcher == "joblib" else None
        task = _Task(command, Path.cwd(), progress, slots, None if launcher == "basic" else common, scratch)
        overrides = [*overrides, *folder_overrides("hydra.sweep.dir", folder)]
        if launcher == "submitit_local" and master.hydra.launcher.timeout_min == _HYDRA_MINUTES:
            # All its jobs start at once, and their clock runs while they wait for a slot.
            overrides.append(f"hydra.launcher.timeout_min={_HYDRA_MINUTES * max(len(jobs), core_count())}")
        wrap_launcher, logs = None, ""
        if launcher.startswith("submitit"):
            from spdtorch.cli.parallel.launcher import ArrayLauncher

            wrap_launcher = partial(ArrayLauncher, progress=progress)
            logs = f"; their logs are in {folder / '.submitit'}"
        if resumed:
            finished = sum(map(progress.is_finished, range(len(jobs))))
            print(f"Resuming: {finished} of the {len(jobs)} jobs have their results already.")
        print(f"Starting the sweep's jobs in {folder}{logs}.", flush=True)
        stopped = None
        try:
            with first_line_errors():
                run_sweep(composer, task, overrides, wrap_launcher)
        except SpdtorchError:
            raise
        except Exception as error:  # each launcher has its own errors for a job that was killed
            stopped = str(error).strip().partition("\n")[0] or repr(error)
        finally:
            rmtree(common, ignore_errors=True)
    comparison = compare(folder)
    print(
        f"\n{comparison}\n\nThe sweep is in {folder}; `spdtorch compare` makes a CSV file and a plot of it."
    )
    if stopped:
        raise SpdtorchError(f"the launcher stopped early: {stopped}")
    if comparison.failures:
        kept = "; the results of the others are kept" if comparison.runs else ""
        again = ". The same command again runs only what is missing" if is_grid and comparison.runs else ""
        raise SpdtorchError(f"{len(comparison.failures)} of the sweep's jobs failed{kept}{again}")
    progress.forget()


def _recipe(command: Command, configs: list[dict[str, Any]]) -> str:
    """Return a digest of all that decides a sweep's results: the code, each job's options and their data."""
    sources = []
    for config in {key(config["data"], config["test"]): config for config in configs}.values():
        job = Job(command, config, [], Path(), Path.cwd())
        with suppress(SpdtorchError):  # it will fail the jobs that read this data
            for dataset in [job.dataset, job.listed(job.path("test"))] if config["test"] else [job.dataset]:
                sources.append([(repr(clip), dataset.key(i)) for i, clip in enumerate(dataset.clips)])
    return key(code_version("spdtorch."), configs, sources)


def _plan(composer: Composer, master: DictConfig, overrides: list[str]) -> list[list[str]]:
    """Return the overrides of each job of the grid, leaving out the intervals that a sweeper samples."""
    params = master.hydra.sweeper.get("params") or {}
    axes = {}
    for parsed in composer.parse([*(f"{name}={value}" for name, value in params.items()), *overrides]):
        name = parsed.get_key_element()
        if parsed.is_discrete_sweep():
            axes[name] = [f"{name}={value}" for value in parsed.sweep_string_iterator()]
        elif not parsed.is_sweep_override():
            axes[name] = [f"{name}={parsed.get_value_element_as_str()}"]
        elif master.hydra.runtime.choices["hydra/sweeper"] == "basic":
            raise OptionError(
                f"{parsed.input_line} needs a sweeper plugin, such as Optuna's: list the values"
            )
    return [list(job) for job in itertools.product(*axes.values())]


def _slots(master: DictConfig, configs: list[dict[str, Any]], jobs: int, locks: Path) -> Slots | None:
    """Divide this machine among the jobs that run on it at once. On a cluster, the scheduler does that."""
    launcher, cores = master.hydra.runtime.choices["hydra/launcher"], core_count()
    if launcher == "joblib":
        most = master.hydra.launcher.n_jobs
        jobs = min(jobs, most if most > 0 else max(1, cores + 1 + most))
    elif launcher != "submitit_local":
        return None
    on_cpu = all(config["runtime"]["device"] == "cpu" for config in configs)
    return Slots.of_this_machine(locks, jobs, on_cpu)
