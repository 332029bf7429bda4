"""``conf/`` composes, is typed throughout, and agrees with the constructors that it feeds."""

import re
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from hydra import initialize_config_module
from hydra.types import RunMode

from spdtorch import conf
from spdtorch.cli.commands import COMMANDS
from spdtorch.cli.config.compose import Composer, job_config
from spdtorch.cli.config.options import CONFIGS, GROUPS, OPTIONS, kind_of
from spdtorch.cli.job import Job
from spdtorch.cli.methods import chosen, make_model, make_protocol
from spdtorch.estimators.options import NearestNeighboursOptions
from spdtorch.geometry import METRICS
from spdtorch.motion import Cleaning
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.kapur import CLASSIFIERS
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.options import Number, check_options, declared, flatten
from spdtorch.synthetic import Walkers

CHOICES = [(group, path.stem) for group in GROUPS for path in Path(conf.__path__[0], group).glob("*.yaml")]
CHOICES += [tuple(path.split("/")) for path in CONFIGS if path.startswith(GROUPS)]
NEEDED = {"holdout": ["protocol.train=[a]"], "ebmdb5": ["data.path=a"]}


def compose(*overrides, command="evaluate"):
    with initialize_config_module("spdtorch.conf", version_base="1.3"):
        return Composer(COMMANDS[command]).compose(list(overrides), RunMode.MULTIRUN)


@pytest.mark.parametrize(("group", "name"), sorted(CHOICES))
def test_every_choice_composes_into_typed_options_and_objects(group, name):
    config = job_config(compose(f"{group}={name}", *NEEDED.get(name, [])))
    for key, value in flatten({name: v for name, v in config.items() if name != "tune"}).items():
        kind_of(key).check(key, value)
    Descriptor(**config["descriptor"]).check()
    models = [make_model(options) for options in chosen(config, "model").values()]
    protocols = [make_protocol(options) for options in chosen(config, "protocol").values()]
    assert models and protocols
    if group == "model":
        defaults = type(models[0])().get_params()
        assert models[0].name == name and models[0].get_params() == defaults
        assert defaults.keys() - {"seed"} <= config["model"].keys()


def test_one_declaration_gives_the_default_both_checks_and_the_help(spdtorch, monkeypatch):
    @dataclass(eq=False)
    class Wider(NearestNeighboursOptions):
        rank: Annotated[float | None, Number("a share", most=1)] = 0.5  # a whole number in model=learned

    monkeypatch.setitem(CONFIGS, "model/knn", CONFIGS["model/knn"] | declared(Wider))
    assert re.search(r"model.rank=0.5 +a share", spdtorch("evaluate", "model=knn", "--help").out)
    refusal = "model.rank must be a number above zero and 1 at most or null, not 2"
    assert refusal in spdtorch("evaluate", "model=knn", "model.rank=2").err
    with pytest.raises(OptionError, match=refusal):
        check_options(Wider(rank=2), "model.")
    check_options(Wider(k=np.int64(3), rank=np.float32(0.5)), "model.")


def test_the_defaults_are_those_of_the_library():
    config = job_config(compose())
    assert config["descriptor"] == Descriptor().settings
    assert config["data"]["synthetic"] == {k: v.default for k, v in signature(Walkers).parameters.items()}
    assert Job(COMMANDS["evaluate"], config, [], Path(), Path()).cleaning == Cleaning()
    assert {key.partition(".")[0] for key in declared(Cleaning)} <= config["data"].keys()
    assert set(OPTIONS["model.metric"].words) == set(METRICS)
    assert set(OPTIONS["model.classifier"].words) == set(CLASSIFIERS)
    assert all(job_config(compose(command=name))["model"] == config["model"] for name in ("fit", "extract"))
