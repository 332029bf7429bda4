"""Whatever happens to a run or its cache, the next result is right and finished work is kept."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from spdtorch.io import Recording, read, write_c3d
from spdtorch.runtime.cache import Cache

# With one worker, every entry is written by the process under test.
QUICK = ("model=prototype", "report=false", "runtime.device=cpu", "runtime.workers=1")

# Runs a command, and dies halfway through writing its 46th cache entry.
DYING = """
import os, signal, sys
from pathlib import Path
from spdtorch.cli.main import main
replace, written = Path.replace, []
def die(partial, path):
    written.append(path)
    if len(written) >= 46:
        os.truncate(partial, partial.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(partial, path)
Path.replace = die
main(sys.argv[1:])
"""


@pytest.fixture
def right(spdtorch, takes):
    return spdtorch("evaluate", takes, *QUICK, "runtime.cache=null").predictions


@pytest.fixture
def stored(monkeypatch):
    """The keys that this process puts in a cache."""
    keys, put = [], Cache.put
    monkeypatch.setattr(Cache, "put", lambda *a: keys.append(a[1]) or put(*a))
    return keys


def entries():
    return sorted(Path(os.environ["SPDTORCH_CACHE"]).glob("*/[0-9a-f]*.spdcache"))


def stamps():
    return {path: path.stat().st_ino for path in entries()}


def test_a_job_killed_while_writing(spdtorch, takes, right):
    killed = subprocess.run([sys.executable, "-c", DYING, "evaluate", takes, *QUICK])
    assert killed.returncode == -signal.SIGKILL
    finished = stamps()
    assert len(finished) >= 44
    assert spdtorch("evaluate", takes, *QUICK).predictions == right
    assert finished.items() < stamps().items()


def fill_disk(monkeypatch, suffix):
    replace = Path.replace

    def refuse(partial, path):
        if partial.suffix == suffix:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", refuse)


def test_a_full_disk_under_the_cache(spdtorch, takes, right, monkeypatch, caplog, tmp_path):
    fill_disk(monkeypatch, ".spdcache")
    assert spdtorch("evaluate", takes, *QUICK).predictions == right
    assert caplog.text.count("No space left") == 1
    assert not list(tmp_path.rglob(".partial*"))


def test_a_full_disk_under_the_results(spdtorch, takes, right, stored):
    with pytest.MonkeyPatch.context() as patch:
        fill_disk(patch, ".json")
        outcome = spdtorch("evaluate", takes, *QUICK, "hydra.run.dir=run")
    assert outcome.status == 1 and "results.json cannot be written (No space left" in outcome.err
    assert "balanced accuracy" in outcome.out and not Path("run/results.json").exists()
    stored.clear()
    assert spdtorch("evaluate", takes, *QUICK).predictions == right and not stored


def test_damaged_entries_are_made_again(spdtorch, takes, right):
    spdtorch("evaluate", takes, *QUICK)
    sound = {path: path.read_bytes() for path in entries()}
    for number, (path, data) in enumerate(sound.items()):
        path.write_bytes([data[: len(data) // 2], b"", data[:40] + bytes(24) + b"x" + data[65:]][number % 3])
    assert spdtorch("evaluate", takes, *QUICK).predictions == right
    assert {path: path.read_bytes() for path in entries()}.keys() == sound.keys()


def test_an_edited_recording_is_read_again(spdtorch, takes, stored):
    shutil.copytree(takes, "takes")
    before = spdtorch("evaluate", "takes", *QUICK).results
    path = next(Path("takes").glob("*.c3d"))
    stored.clear()
    status, recording = path.stat(), read(path)
    write_c3d("edited.c3d", Recording(recording.positions[::-1] * [1, 1, 3], recording.markers, 30.0, "mm"))
    path.write_bytes(Path("edited.c3d").read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size

    after = spdtorch("evaluate", "takes", *QUICK)
    assert len(stored) == 4  # its positions, survey and descriptor, and the set's one entry of profiles
    assert after.results["fingerprint"] != before["fingerprint"]
    assert after.predictions == spdtorch("evaluate", "takes", *QUICK, "runtime.cache=null").predictions


def test_two_jobs_racing_on_one_cache(takes, right):
    command = [sys.executable, "-m", "spdtorch", "evaluate", takes, *QUICK]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    folders = {job.communicate()[0].rpartition("Written to ")[2].strip() for job in jobs}
    assert [Path(folder, "predictions.csv").read_text() for folder in folders] == [right, right]


def test_a_sweep_over_descriptors_decodes_once(spdtorch, takes, stored):
    assert spdtorch("evaluate", takes, *QUICK).status == 0
    stored.clear()
    assert spdtorch("evaluate", "-m", takes, *QUICK, "descriptor.floor=0.01,0.1").status == 0
    assert len(stored) == 2 * 20


@pytest.mark.parametrize("model", ["prototype", "tangent"])
def test_predictions_do_not_depend_on_chunks_workers_or_the_cache(spdtorch, takes, model):
    variants = [
        ["runtime.cache=null"],
        ["runtime.threads=1", "runtime.cache_gb=0.0002"],
        ["runtime.threads=3", "runtime.workers=2"],
        ["runtime.memory_gb=0.0001" if model == "prototype" else "runtime.memory_gb=0.002"],
    ]
    common = ("evaluate", takes, f"model={model}", "report=false", "protocol=kfold", "seed=3")
    assert len({spdtorch(*common, *variant).predictions for variant in variants}) == 1
