import base64
import json
import re
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation

from spdtorch.io import Dataset, open_dataset
from spdtorch.motion import prepare
from spdtorch.motion.descriptor.kinematics import body_frame
from spdtorch.report import write_strip, write_viewer
from spdtorch.report.viewer import page as viewer
from spdtorch.report.viewer.bones import _named, bones
from spdtorch.report.viewer.scene import stage, up_axis
from spdtorch.runtime.errors import OptionError
from spdtorch.synthetic import Walkers
from spdtorch.synthetic.body import SEGMENTS


@pytest.fixture(scope="module")
def walk():
    return prepare(Walkers(1))


def nameless(walk, positions, **changes):
    names = [f"m{i:02d}" for i in range(positions.shape[1])]
    recording = replace(Walkers(1).load(0), positions=positions, markers=names, **changes)
    return prepare(Dataset.from_recordings([recording]), need_torso=False)


def embedded(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


def decoded(clip):
    steps = np.frombuffer(base64.b64decode(clip["packed"]), "<u2").reshape(-1, clip["count"], 3)
    return steps * clip["step"] + np.array(clip["low"])


def test_the_scene_is_the_same_in_every_lab(walk):
    frames = walk.frames(0)[::10]
    expected = stage(frames, walk.layout)
    head, left, right = (walk.layout.markers.index(name) for name in ("LFHD", "LSHO", "RSHO"))
    assert expected[:, head, 2].min() > 0.9 and expected[0, left, 1] > expected[0, right, 1]
    assert expected[10, head, 0] > 0.3
    for turn in Rotation.create_group("O") * Rotation.from_euler("z", 0.7):
        np.testing.assert_allclose(
            stage(frames @ turn.as_matrix().T / 25 + 7, walk.layout), expected, atol=0.01
        )


def test_up_is_found_for_a_stooping_body_and_without_a_torso(walk):
    frames = walk.frames(0)[:50].copy()
    hips = frames[:, list(walk.layout.pelvis)].mean(1, keepdims=True)
    above = (frames - hips)[0, :, 2] > 50
    frames[:, above] = hips + (frames - hips)[:, above] @ Rotation.from_euler("y", 0.9).as_matrix().T
    assert up_axis(frames, walk.layout).tolist() == [0, 0, 1]
    bare = nameless(walk, walk.frames(0)[..., [1, 2, 0]])
    assert up_axis(bare.frames(0), bare.layout).tolist() == [0, 1, 0]


def test_a_marker_left_in_the_room_changes_nothing(walk):
    frames = walk.frames(0)
    room = nameless(walk, np.concatenate([frames, np.broadcast_to([9e3, 0, 0], (len(frames), 1, 3))], 1))
    staged = stage(room.frames(0), room.layout)
    np.testing.assert_allclose(staged[:, :43], stage(frames, nameless(walk, frames).layout), atol=1e-5)
    assert 43 not in np.ravel(bones(room, 0, staged))


def test_up_can_be_named(walk):
    upside_down = stage(walk.frames(0), walk.layout, "-Z")
    assert upside_down[0, walk.layout.markers.index("LFHD"), 2] < 0.1


@pytest.mark.parametrize("named", [True, False])
def test_bones_join_neighbouring_segments_into_one_figure(walk, named):
    prepared = walk if named else nameless(walk, walk.frames(0))
    pairs = bones(prepared, 0, stage(prepared.frames(0), prepared.layout))
    carrier = [next(s for s in SEGMENTS if name in SEGMENTS[s].markers) for name in walk.layout.markers]
    graph = np.zeros((43, 43))
    for a, b in pairs:
        graph[a, b] = 1
        assert {carrier[a], SEGMENTS[carrier[a]].parent} & {carrier[b]} or SEGMENTS[
            carrier[b]
        ].parent == carrier[a]
    assert connected_components(graph, directed=False)[0] == 1


def test_the_page_holds_the_clip_and_the_descriptors_body_frame(walk, tmp_path):
    data = embedded(write_viewer(walk, 0, tmp_path / "view.html"))
    points, axes = decoded(data["clip"]), decoded(data["axes"])
    np.testing.assert_allclose(points, stage(walk.frames(0), walk.layout), atol=1e-4)
    origin, rotation = body_frame(torch.from_numpy(points), walk.layout)
    np.testing.assert_allclose(axes[:, :1], origin, atol=1e-4)
    np.testing.assert_allclose((axes[:, 1:] - axes[:, :1]) / 0.16, rotation.mT, atol=1e-3)


def test_a_long_take_is_thinned_but_keeps_its_gaps(walk, tmp_path, monkeypatch):
    monkeypatch.setattr(viewer, "_MAX_FRAMES", 50)
    positions = walk.frames(0)[:500].copy()
    positions[103, 5] = positions[300:400, 6] = np.nan
    data = embedded(write_viewer(nameless(walk, positions), 0, tmp_path / "view.html"))
    assert len(decoded(data["clip"])) == len(data["times"]) == 50
    assert (data["gaps"], data["breaks"], data["axes"]) == ([[5, 12, 13]], [38], None)
    assert data["times"][38] - data["times"][37] == pytest.approx(108 / 120, abs=0.002)


def test_a_strip_is_written_in_the_format_of_its_name(walk, tmp_path):
    assert write_strip(walk, 0, tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")
    text = write_strip(walk, 0, tmp_path / "a.svg", count=5).read_text(encoding="utf-8")
    assert len(re.findall(r">\d+\.\d s<", text)) == 5 and "synthetic" in text
    assert write_strip(nameless(walk, walk.frames(0)[:, :1]), 0, tmp_path / "a.pdf").stat().st_size


@pytest.mark.parametrize("write", [write_viewer, write_strip])
def test_a_recording_is_not_taken_for_the_output(walk, tmp_path, write):
    (tmp_path / "take.c3d").write_text("precious")
    with pytest.raises(OptionError, match="end it in"):
        write(walk, 0, tmp_path / "take.c3d")
    assert (tmp_path / "take.c3d").read_text() == "precious"


def test_the_viewer_and_study_load_neither_torch_nor_matplotlib():
    code = "from spdtorch.report import build_study, write_viewer; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "matplotlib"} & set(loaded.split())


def test_real_seated_actors_come_out_upright(real_data):
    prepared = prepare(open_dataset(real_data / "ebmdb4").subset(range(0, 111, 15)))
    for index in range(len(prepared.clips)):
        assert up_axis(prepared.frames(index), prepared.layout).tolist() == [0, 1, 0]


def test_joints_named_for_their_limbs_are_joined_without_a_skeleton():
    chains = ["Hips Spine Neck Head"]
    for side in ("Left", "Right"):
        chains += [f"Neck {side}Arm {side}ForeArm {side}Hand", f"Hips {side}UpLeg {side}Leg {side}Foot"]
    names = tuple(dict.fromkeys(" ".join(chains).split()))
    joined = {frozenset((names[a], names[b])) for a, b in _named(names)}
    assert joined == {frozenset(pair) for chain in chains for pair in pairwise(chain.split())}
