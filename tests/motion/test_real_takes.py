"""Cleaning other people's recordings. These run where SPDTORCH_TEST_DATA names them."""

import numpy as np
import pytest

from spdtorch.io import open_dataset
from spdtorch.motion import Cleaning, prepare


def prepared(path, **options):
    return prepare(open_dataset(path, labelled=False), Cleaning(**options))


@pytest.mark.parametrize(
    ("name", "shoulders"),
    [
        ("xsens_names.c3d", "pLeftAcromion pRightAcromion"),
        ("names_vrm.bvh", "L_UpperArm R_UpperArm"),  # J_Bip_ is taken for a person's prefix
        ("names_mixnocolon.bvh", "mixamorigLeftArm mixamorigRightArm"),
        ("openni_mae.bvh", "LEFT_SHOULDER# RIGHT_SHOULDER#"),
    ],
)
def test_torsos_are_found(real_data, name, shoulders):
    layout = prepared(real_data / "awkward" / name).layout
    assert [layout.markers[index] for index in layout.shoulders] == shoulders.split()


def test_a_sprint_loses_its_starting_blocks_and_needs_no_repair(real_data):
    sprint = prepared(real_data / "awkward/cortex_sprint.trc")
    assert len(sprint.layout.markers) == 55 and not any("Start" in name for name in sprint.layout.markers)
    assert sprint.repairs(0) == []


def test_noisy_kinect_actions_stay_usable_and_nearly_untouched(real_data):
    actions, raw = (prepared(real_data / "msr_action3d.npz", repair=repair) for repair in (True, False))
    assert len(actions) == 557 and actions.lengths.sum() > 0.99 * raw.lengths.sum()
    assert np.concatenate([actions.repaired(index) for index in range(557)]).mean() < 0.001


@pytest.mark.parametrize(
    "name",
    [
        "walks.npz",
        "msr_action3d.npz",
        "formats/c3d/qualisys.c3d",
        "formats/c3d/cmu_01_01.c3d",
        "formats/bvh/bandai_6ch_angry.bvh",
        "formats/bvh/mixamo_prefix.bvh",
    ],
)
def test_every_rig_gives_a_whole_body_whose_knees_bend_forwards(real_data, name):
    common = prepared(real_data / name, skeleton="common")
    frames = np.concatenate([common.frames(index) for index in range(len(common))])
    at = dict(zip(common.layout.markers, frames.swapaxes(0, 1), strict=True))
    forwards = np.cross(at["neck"] - at["pelvis"], at["right_hip"] - at["left_hip"])
    bend = at["left_knee"] - (at["left_hip"] + at["left_ankle"]) / 2
    assert len(at) == 15 and (bend * forwards).sum() > 0
