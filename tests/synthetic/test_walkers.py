import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from spdtorch.evaluation import evaluate
from spdtorch.io import open_dataset
from spdtorch.models import Prototype
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.errors import OptionError
from spdtorch.synthetic import Walkers
from spdtorch.synthetic.body import LEVERS, MARKERS, SEGMENTS, pose


def tracks(recording):
    return dict(zip(recording.markers, recording.positions.swapaxes(0, 1), strict=True))


def test_the_default_set_is_shaped_like_the_papers():
    walkers = Walkers()
    cells = Counter((clip.subject, clip.label) for clip in walkers.clips)
    recordings = [walkers.load(i) for i in range(20)]
    assert walkers.synthetic
    assert (len(walkers.clips), len(cells), set(cells.values())) == (156, 8 * 5, {3, 4})
    assert {(len(set(r.markers)), r.rate) for r in recordings} == {(43, 120)}
    assert len({len(r.positions) for r in recordings}) > 15
    assert any(np.isnan(r.positions).any() for r in recordings)


def test_the_emotions_can_be_told_apart_but_not_perfectly():
    assert 0.5 < evaluate(prepare(Walkers(80)), Descriptor(), Prototype()).balanced_accuracy < 0.95


def test_the_outline_is_true_to_the_clip():
    walkers = Walkers(10)
    for index in range(10):
        outline, missing = walkers.outline(index), np.isnan(walkers.load(index).positions).any(2)
        assert len(missing) == outline.length
        stated = {(frame, marker) for marker, start, stop in outline.gaps for frame in range(start, stop)}
        assert set(map(tuple, np.argwhere(missing))) == stated


def test_a_clip_depends_on_its_index_and_seed_alone():
    few, many, other = Walkers(10), pickle.loads(pickle.dumps(Walkers(20_000))), Walkers(10, seed=1)
    many.load(19_999)
    np.testing.assert_array_equal(few.load(7).positions, many.load(7).positions)
    assert few.key(7) == many.key(7) != other.key(7)
    assert not np.allclose(few.load(7).positions[0], other.load(7).positions[0], atol=1)


def test_pose_agrees_with_a_chain_of_scipy_rotations():
    angles = np.random.default_rng(0).uniform(-3, 3, (3, len(SEGMENTS), 1))
    turns = dict(zip(SEGMENTS, Rotation.from_euler("ZYX", angles[..., 0].T).as_matrix(), strict=True))
    origins, expected = {"pelvis": np.zeros(3)}, {}
    for name, (parent, joint, markers) in SEGMENTS.items():
        if parent:
            origins[name] = origins[parent] + turns[parent] @ joint
        expected |= {marker: origins[name] + turns[name] @ offset for marker, offset in markers.items()}
    np.testing.assert_allclose(pose(angles, LEVERS)[..., 0], [expected[m] for m in MARKERS], atol=1e-9)


@given(seed=st.integers(0, 2**40), index=st.integers(0, 39))
def test_every_walker_walks_upright_out_and_back(seed, index):
    recording = Walkers(40, seed).load(index)
    at = tracks(recording)
    assert np.isfinite(recording.positions[[0, -1]]).all()
    assert -20 < np.nanmin(recording.positions[..., 2]) < 35
    assert 1300 < np.nanmean(at["LBHD"][:, 2]) < 2000
    across = (at["LASI"] - at["RASI"])[:, 1]
    assert across[0] > 150 and across[-1] < -150
    out = at["LASI"][:, 0]
    assert np.nanmax(out) - max(out[0], out[-1]) > 500
    # A foot on the floor stands nearly still while the other swings.
    speed = np.linalg.norm(np.diff(at["LANK"][::6], axis=0), axis=1)
    assert np.nanpercentile(speed, 25) < 0.2 * np.nanmax(speed)


def test_written_walkers_read_back_the_same_and_still_synthetic(tmp_path):
    walkers = Walkers(3)
    walkers.write(tmp_path)
    again = open_dataset(tmp_path)
    assert again.synthetic
    assert [(c.subject, c.label) for c in again.clips] == [(c.subject, c.label) for c in walkers.clips]
    np.testing.assert_array_equal(again.load(2).positions, walkers.load(2).positions)
    with pytest.raises(OptionError, match="already in use"):
        Walkers(3, seed=1).write(tmp_path)


@pytest.mark.parametrize("options", [{"count": 0}, {"count": 2.5}, {"seed": -1}, {"subjects": 0}])
def test_bad_options_are_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        Walkers(**options)
