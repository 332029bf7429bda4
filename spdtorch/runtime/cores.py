"""How many processor cores this process may use."""

import os


def core_count() -> int:
    """Return the least of the CPU affinity, a container's quota, Slurm's allotment and ``OMP_NUM_THREADS``.

    joblib sets the last in its workers, to give each its share of the machine.
    """
    import joblib  # here, because the processes that decode files never need it

    limits = (joblib.cpu_count(), slurm_cores(), _count_in("OMP_NUM_THREADS"))
    return max(1, min(limit for limit in limits if limit is not None))


def slurm_cores() -> int | None:
    """Return the cores that Slurm allots to this task, or None outside Slurm."""
    return _count_in("SLURM_CPUS_PER_TASK") or _count_in("SLURM_CPUS_ON_NODE")


def _count_in(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None
