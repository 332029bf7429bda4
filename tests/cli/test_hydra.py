"""Hydra's flags, interpolations and callbacks work as in any Hydra application."""

import json
import sys
from pathlib import Path

import pytest
from hydra.experimental.callback import Callback

QUICK = ("model=prototype", "report=false")


class Listener(Callback):
    heard = []  # noqa: RUF012

    def on_job_end(self, config, job_return, **_):
        self.heard.append(job_return.status.name)

    def on_multirun_end(self, config, **_):
        self.heard.append("end")


@pytest.mark.parametrize(
    ("words", "status", "heard"),
    [
        (["data.labels=[1,2]"], 0, ["COMPLETED"]),
        (["data.labels=[1,9]"], 2, ["FAILED"]),
        (
            ["-m", "data.labels=[1,9],[1,2]", "hydra.sweeper.max_batch_size=1"],
            1,
            ["FAILED", "COMPLETED", "end"],
        ),
    ],
)
def test_callbacks_hear_how_each_job_ended(spdtorch, takes, monkeypatch, words, status, heard):
    monkeypatch.setitem(sys.modules, "listening", sys.modules[__name__])
    Listener.heard.clear()
    outcome = spdtorch("evaluate", takes, *QUICK, *words, "+hydra.callbacks.x._target_=listening.Listener")
    assert (outcome.status, Listener.heard) == (status, heard)
    assert "Error executing job" not in outcome.err


def test_the_hydra_resolver_names_folders_and_data(spdtorch, takes, workplace):
    (workplace / "w").symlink_to(takes)
    data, model = "data.path=${hydra:runtime.cwd}/w", "${hydra:runtime.choices.model}"
    outcome = spdtorch("evaluate", data, *QUICK, f"hydra.run.dir=o/{model}")
    assert outcome.folder == Path("o/prototype")
    assert outcome.results["config"]["data"]["path"] == str(workplace / "w")
    assert spdtorch("evaluate", "-m", data, *QUICK, f"hydra.sweep.dir=s/{model}").status == 0
    assert (
        json.loads(Path("s/prototype/0/results.json").read_text())["accuracy"] == outcome.results["accuracy"]
    )
    assert spdtorch("view", data, "hydra.run.dir=v", "out=${hydra:runtime.output_dir}/a.html").status == 0
    assert Path("v/a.html").exists()


def test_resolve_expands_the_printed_config(spdtorch, workplace):
    words = ("evaluate", "data.path=${hydra:runtime.cwd}/w", "--cfg", "job", "--package", "data")
    assert "${hydra:runtime.cwd}/w" in spdtorch(*words).out
    assert f"path: {workplace}/w" in spdtorch(*words, "--resolve").out
    assert "add --cfg" in spdtorch("evaluate", "--resolve").err


def test_a_wrong_interpolation_is_one_line(spdtorch):
    outcome = spdtorch("evaluate", "hydra.run.dir=${model.nothing}")
    assert outcome.status == 2 and outcome.err.count("\n") == 1 and "model.nothing" in outcome.err
