import joblib
import pytest

from spdtorch.runtime.cores import core_count


@pytest.mark.parametrize(
    ("quota", "environment", "expected"),
    [
        (3, {}, 3),
        (3, {"SLURM_CPUS_PER_TASK": "8"}, 3),
        (64, {"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "16"}, 4),
        (64, {"SLURM_CPUS_ON_NODE": "16", "OMP_NUM_THREADS": "5"}, 5),
        (64, {"OMP_NUM_THREADS": "4,2"}, 64),
    ],
)
def test_the_tightest_limit_counts(monkeypatch, quota, environment, expected):
    monkeypatch.setattr(joblib, "cpu_count", lambda: quota)
    monkeypatch.setattr("os.environ", environment)
    assert core_count() == expected
