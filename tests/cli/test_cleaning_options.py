from dataclasses import replace

import numpy as np
import pytest

from spdtorch.cli.config.overrides import spread
from spdtorch.io import write_c3d
from spdtorch.models import Recogniser
from spdtorch.synthetic import Walkers

WALKERS = ("data.synthetic.count=10", "data.synthetic.subjects=2", "model=prototype")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("data.joints={head: [Tête.D,01], neck: 7 }", ["data.joints.head=[Tête.D,01]", "data.joints.neck=7"]),
        ("data.torso={left:[A],lfet:[B]}", ["data.torso.left=[A]", "data.torso.lfet=[B]"]),
        ("data.joints={head:[A]},{head:[B]}", None),
        ("data.pattern={subject:2}", None),
    ],
)
def test_a_group_of_names_is_spread_into_its_options(typed, expected):
    assert spread(typed) == (expected or [typed])


def test_cleaning_options_reach_the_saved_model(spdtorch):
    options = ("data.skeleton=common", "data.repair=false", "data.joints={head:[LFHD,RFHD]}")
    outcome = spdtorch("fit", *WALKERS, *options, "out=m.npz")
    assert outcome.status == 0, outcome.err
    saved = Recogniser.load("m.npz").cleaning
    assert (saved.skeleton, saved.repair, saved.joints) == ("common", False, {"head": ("LFHD", "RFHD")})


def test_predict_is_told_the_joints_of_a_new_rig(spdtorch):
    assert spdtorch("fit", *WALKERS, "data.skeleton=common", "out=common.npz").status == 0
    walk = Walkers(1).load(0)
    write_c3d("same.c3d", walk)
    heads = {name: f"0{i}" for i, name in enumerate(walk.markers) if name.endswith("HD")}
    write_c3d("other.c3d", replace(walk, markers=tuple(heads.get(name, name) for name in walk.markers)))
    same = spdtorch("predict", "common.npz", "same.c3d", "data.skeleton=common", "out=same.csv")
    assert same.status == 0, same.err
    assert "data.joints" in spdtorch("predict", "common.npz", "other.c3d").err
    named = f"data.joints={{head:[{','.join(heads.values())}]}}"
    assert spdtorch("predict", "common.npz", "other.c3d", named, "out=other.csv").status == 0
    expected, found = (np.genfromtxt(f"{name}.csv", delimiter=",")[1] for name in ("same", "other"))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_predict_refuses_the_common_skeleton_for_a_model_of_markers(spdtorch, takes):
    assert spdtorch("fit", takes, "model=prototype", "out=m.npz").status == 0
    outcome = spdtorch("predict", "m.npz", takes, "data.skeleton=common")
    assert outcome.status == 2 and "fit it again" in outcome.err
    assert spdtorch("predict", "m.npz", takes, "data.repair=false").status == 0
