import pytest

from spdtorch.runtime.limit import available_memory, follow_machine, get_limit
from spdtorch.runtime.memory import chosen_budget, get_budget, memory_budget

MIB = 2**20


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": 64 * MIB, "memory.max": 99 * MIB}),
        ("0::/seen/from/the/host", {"memory.max": 64 * MIB}),
        ("3:cpu:/x\n2:memory:/job", {"memory/job/memory.limit_in_bytes": 64 * MIB, "x/memory.max": MIB}),
    ],
)
def test_the_tightest_control_group_counts(tmp_path, membership, files):
    texts = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": v for name, v in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_memory(tmp_path) == 64 * MIB


def test_slurm_and_parallel_jobs_lower_the_limit_and_the_budget(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")  # Slurm's way to say "all of it"
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    with follow_machine(jobs=2):
        assert get_limit() == get_budget() == 100 * MIB


def test_a_large_machine_raises_the_limit_alone(monkeypatch):
    monkeypatch.setattr("spdtorch.runtime.limit.available_memory", lambda: 2**36)
    with follow_machine():
        assert (get_limit(), get_budget()) == (2**35, 2**30)
        with memory_budget(MIB):
            assert get_limit() == MIB
        assert chosen_budget() is None  # which would bind a GPU too
    assert get_limit() == 2**35
