"""The command as a whole process: its exit status, and what it leaves behind."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import spdtorch

COMMAND = [sys.executable, "-m", "spdtorch"]
CALLBACKS = """
import time
from hydra.experimental.callback import Callback
from spdtorch import report

class Careless(Callback):
    def on_job_start(self, **_):
        self.file = open("log.txt", "w")
        self.file.write("started")

class Stall(Callback):
    def on_job_start(self, **_):
        report.write_viewer = lambda *_: print("decoded", flush=True) or time.sleep(60)
"""


@pytest.fixture(autouse=True)
def environment(monkeypatch, workplace):
    (workplace / "callbacks.py").write_text(CALLBACKS)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["inspect", "--version"])
def test_output_that_cannot_be_written_is_a_failure(takes, command):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*COMMAND, command, next(takes.glob("*.c3d"))], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 1 and done.stderr.count(b"\n") == 1 and b"No space" in done.stderr


def test_a_file_that_a_callback_leaves_open_is_flushed(takes):
    callback = "+hydra.callbacks.x._target_=callbacks.Careless"
    subprocess.run([*COMMAND, "inspect", next(takes.glob("*.c3d")), callback], check=True)
    assert Path("log.txt").read_text() == "started"


def test_info_lists_the_chosen_configs():
    done = subprocess.run([*COMMAND, "evaluate", "model=knn", "--info", "defaults"], capture_output=True)
    assert done.returncode == 0 and b"model/knn" in done.stdout


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_sigterm_leaves_no_temporary_files(takes, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    words = ["view", takes, "runtime.cache=null", "+hydra.callbacks.x._target_=callbacks.Stall"]
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"decoded\n" and list(temporary.rglob("*.spdcache"))
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM and not list(temporary.iterdir())


def test_an_edit_drops_only_the_cache_entries_that_depend_on_it(takes, tmp_path, workplace):
    """The command runs from a copy of the package in the working folder."""
    shutil.copytree(Path(spdtorch.__file__).parent, workplace / "spdtorch")
    shutil.copytree(
        Path(spdtorch.__file__).parents[1] / "conf", workplace / "spdtorch/conf", dirs_exist_ok=True
    )

    def entries_after_editing(name):
        with (workplace / "spdtorch" / name).open("a") as file:
            file.write("# a comment\n")
        subprocess.run([*COMMAND, "inspect", next(takes.glob("*.c3d"))], check=True)
        return len(list((tmp_path / "cache").rglob("*.spdcache")))

    # At first a recording and its survey; then nothing new, a new survey, and both anew.
    edited = ["__init__.py", "estimators/knn.py", "motion/body/torso.py", "io/formats/bvh.py"]
    assert [entries_after_editing(name) for name in edited] == [2, 2, 3, 5]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_command_computes_on_its_threads_and_leaves_torch_as_it_was(threads):
    script = f"""
import torch
from spdtorch.cli.main import main
from spdtorch.models import Recogniser

Recogniser.save = lambda *_: print("threads", torch.get_num_threads())
torch.set_num_threads = None
before = torch.get_num_threads()
assert main("fit model=prototype data.synthetic.count=10 runtime.threads={threads}".split()) == 0
assert torch.get_num_threads() == before
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and f"threads {threads}" in done.stdout, done.stderr
