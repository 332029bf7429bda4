"""Hydra's submitit launchers, run so that a job that is cancelled or killed costs only itself.

Their own ``launch`` ends at the first such job, or waits for ever if it had not started.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import submitit
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import BaseSubmititLauncher, SlurmLauncher

from spdtorch.cli.config.overrides import plain
from spdtorch.cli.parallel.arrays import Lost, pass_cores_to_srun, results, submit
from spdtorch.cli.parallel.progress import Progress


@dataclass(frozen=True)
class ArrayLauncher:
    """Submits the jobs that ``progress`` lacks, with the options of Hydra's ``plugin``, which also runs each."""

    plugin: BaseSubmititLauncher
    progress: Progress

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        batch = {number: list(job) for number, job in enumerate(job_overrides, initial_job_idx)}
        missing = [number for number in batch if not self.progress.is_finished(number)]
        state = Singleton.get_state()
        calls = [(batch[number], "hydra.sweep.dir", number, str(number), state) for number in missing]
        jobs = submit(self._executor(), self.plugin, calls) if calls else []
        returned = {}
        for number, result in zip(missing, results(jobs, "hydra.launcher"), strict=True):
            if isinstance(result, Lost):
                self.progress.record_loss(number, plain(batch[number]), result.cause)
            else:
                returned[number] = result
        no_score = JobReturn(status=JobStatus.COMPLETED)
        no_score.return_value = 0.0
        return [returned.get(number, no_score) for number in batch]

    def _executor(self) -> submitit.Executor:
        options: dict[str, Any] = dict(self.plugin.params)
        folder = options.pop("submitit_folder")
        if isinstance(self.plugin, SlurmLauncher):
            executor = submitit.AutoExecutor(
                folder, cluster="slurm", slurm_max_num_timeout=options.pop("max_num_timeout")
            )
            if cores := options["cpus_per_task"]:
                options["setup"] = [pass_cores_to_srun(cores), *(options["setup"] or [])]
        else:
            executor = submitit.AutoExecutor(folder, cluster="local")
        common = {field.name for field in fields(BaseQueueConf)}
        executor.update_parameters(
            **{name if name in common else f"slurm_{name}": value for name, value in options.items()}
        )
        return executor
