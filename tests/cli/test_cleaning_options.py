import pytest

from spdtorch.cli.config.overrides import spread
from spdtorch.models import Recogniser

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
