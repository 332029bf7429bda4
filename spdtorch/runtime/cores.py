"""How many processor cores this process may use."""

import os


def core_count() -> int:
    """Return the least of the CPU affinity, a container's quota, Slurm's allotment and ``OMP_NUM_THREADS``.

    joblib sets the last in its workers, to give each its share of the machine.
    """
    import joblib  # here, because the processes that decode files never need it

    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    limits = [int(text) for text in (slurm, os.environ.get("OMP_NUM_THREADS", "")) if text.isdecimal()]
    return max(1, min([joblib.cpu_count(), *limits]))
