"""What is typed: mistakes get one line and leave nothing behind, and text arrives as it was pasted."""

import subprocess
import sys

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from spdtorch.cli.commands import COMMANDS
from spdtorch.cli.config.overrides import protect, quote


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evalute", "did you mean evaluate?"),
        ("evaluate --multi-run", "did you mean --multirun?"),
        ("evaluate modle=knn", "did you mean model?"),
        ("evaluate model=prototyp", "did you mean prototype?"),
        ("evaluate descriptor.flor=1", "did you mean descriptor.floor?"),
        ("evaluate floor=1", "did you mean descriptor.floor?"),
        ("evaluate model=knn model.metric=reimann", "did you mean riemann?"),
        ("evaluate model=prototype model.k=3", "model=prototype has no option model.k"),
        ("evaluate descriptor.floor=-1", "descriptor.floor must be a number"),
        ("evaluate descriptor.floor=nan", "descriptor.floor must be a number"),
        ("evaluate descriptor.scale=1", "must be true or false"),
        ("evaluate model=knn model.k=1.5", "model.k must be a whole number"),
        ("evaluate model=learned model.learning_rate=2", "1 at most, not 2"),
        ("evaluate experiment=daoudi2017 models.nearest.k=0", "models.nearest.k must be a whole number"),
        ("evaluate runtime.device=gpu", "cuda:N"),
        ("evaluate protocol=holdout", "protocol.train is needed"),
        ("evaluate +window=2", "evaluate has no option window"),
        ("evaluate ~seed=0", "cannot be removed"),
        ("evaluate seed={", "cannot be read"),
        ("evaluate data.labels=[a, b]", "unexpected|whole list"),
        ("evaluate a b", "unexpected argument 'b'"),
        ("evaluate a data.path=b", "unexpected argument 'a'"),
        ("evaluate seed=1,2", "add -m"),
        ("evaluate hydra/launcher=joblib", "add -m"),
        ("evaluate -m hydra.run.dir=a", "hydra.sweep.dir"),
        ("evaluate -m descriptor.floor=0.1,-1", "not -1"),
        ("evaluate -m model=knn,prototype model.k=2", "model=prototype has no option model.k"),
        ("evaluate -m descriptor.floor=interval(0,1)", "needs a sweeper plugin"),
        ("fit -m seed=1,2", "does not sweep"),
        ("evaluate a data.synthetic.count=9", "no effect"),
        ("evaluate data.pattern={subject}_{label}", "no effect"),
        ("evaluate descriptor.frame=lab descriptor.axes=pca", "no effect"),
        ("evaluate experiment=daoudi2017 model=knn models.nearest.k=2", "no effect"),
        ("extract slurm.partition=gpu", "no effect"),
        ("predict m.npz a window=1e308", "1e+12 at most or null, not 1e+308"),
        ("stream m.npz hop=1e308", "1e+12 at most"),
        ("evaluate descriptor.floor=1e300", "descriptor.floor must be a number"),
        ("evaluate events=true permutations=9", "no effect"),
        ("fit events=true recentre=true", "neither tunes nor calibrates"),
        ("predict m.npz a hop=1", "no effect"),
        ("predict m.npz a data.lowpass=5", "predict has no option data.lowpass"),
        ("predict m.npz", "spdtorch predict MODEL PATH"),
        ("predict m.npz data.path=null", "data.path must be a path, not null"),
        ("predict m.npz a events=3", "must be true, false or null, not 3"),
        ("evaluate recentre=null", "must be true or false, not null"),
        ("study score key=null responses=a", "key must be a path, not null"),
        ("inspect model=knn", "inspect has no option model"),
    ],
)
def test_a_mistake_gets_one_line(spdtorch, workplace, words, message):
    outcome = spdtorch(*words.split())
    assert outcome.status == 2
    assert any(part in outcome.err for part in message.split("|"))
    assert outcome.err.count("\n") == 1 and not outcome.out
    assert not any(workplace.iterdir())


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(spdtorch, name):
    assert f"  {name} " in spdtorch("--help").out
    outcome = spdtorch(*name.split(), "--help")
    assert outcome.status == 0
    assert all(f"  {option}=" in outcome.out for option in COMMANDS[name].arguments)


def test_help_gives_each_command_its_own_meaning_of_an_option(spdtorch):
    training, predicting = spdtorch("evaluate", "--help").out, spdtorch("predict", "--help").out
    for words in ("if the model was trained for it", "as in training"):
        assert words in predicting and words not in training


def test_help_and_mistakes_do_not_wait_for_torch():
    script = """
import sys
from spdtorch.cli.main import main
lines = ["--help", "evaluate --help", "fit modle=knn", "evaluate seed=-1", "fit nowhere"]
lines.append("evaluate -m seed=1,-1")
print([main(line.split()) for line in lines], {"torch", "sklearn", "matplotlib"} & set(sys.modules))
"""
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert out.splitlines()[-1] == "[0, 0, 2, 2, 1, 2] set()"


def test_an_idle_option_is_pointed_out(spdtorch, takes):
    outcome = spdtorch("inspect", takes, "runtime.device=cpu")
    assert outcome.status == 0 and "runtime.device has no effect" in outcome.err


def read_back(override):
    parsed = OverridesParser.create().parse_override(override)
    values = parsed.sweep_iterator(parsed._convert_value) if parsed.is_sweep_override() else [parsed.value()]
    return [OmegaConf.to_container(OmegaConf.create({"a": value}), resolve=True)["a"] for value in values]


@given(st.lists(st.sampled_from([*" \\'\"[]{}(),=:é*a1", "${", "${data.path}"]), min_size=1).map("".join))
def test_any_text_survives_quoting(text):
    assert read_back(f"a={quote(text)}") == [text]


@pytest.mark.parametrize(
    ("typed", "sweep", "values"),
    [
        ("protocol.train=[01,1.10,1e3,true, é b ]", False, [["01", "1.10", "1e3", "true", "é b"]]),
        ("data.labels=['a,b',c]", False, [["a,b", "c"]]),
        ("data.labels=anger,joy", False, [["anger", "joy"]]),
        ("data.labels=[1,2],[1,3]", True, [["1", "2"], ["1", "3"]]),
        ("data.labels=null", False, [None]),
        ("data.pattern={subject},{label}_*.c3d", True, ["{subject},{label}_*.c3d"]),
        ("data.path='a b'", False, ["a b"]),
        ("data.path=007", False, ["007"]),
        ("data.path=x,y", True, ["x,y"]),
        ("data.path=é 1,x,y,z", True, ["é 1", "x,y", "z"]),
        ("data.path=~/takes", False, ["/home/someone/takes"]),
        ("data.path=${oc.env:HOME}/${takes", False, ["/home/someone/${takes"]),
    ],
)
def test_typed_values(typed, sweep, values, workplace, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    (workplace / "x,y").mkdir()
    assert read_back(protect(typed, sweep)) == values
