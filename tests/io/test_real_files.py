import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spdtorch.io import open_dataset, read
from spdtorch.motion import Cleaning, prepare
from spdtorch.runtime.errors import DataError

REFUSED = {
    "comma_separated.trc": "promises 652 frames",
    "motive_rigid_bodies.csv": "rigid bodies",
    "optotrak_short.c3d": "promises 1149 frames",
    "qualisys_6d.tsv": "rigid bodies",
    "theia_rotations_only.c3d": "no markers",
    "unnamed_zero_markers.trc": "no labelled markers",
    "vicon_modeloutputs_only.csv": "Model Outputs",
    "vicon_only_modeloutputs.c3d": "only model outputs",
}


def test_each_vendor_file_gives_its_expected_values_or_names_the_cause(real_data):
    files = json.loads((real_data / "formats" / "expected.json").read_text())["files"]
    assert len(files) == 47
    for name, expected in files.items():
        path = real_data / "formats" / name
        if path.name in REFUSED:
            with pytest.raises(DataError, match=f"{path.name}: .*{REFUSED[path.name]}"):
                read(path)
            continue
        recording, probe = read(path), expected["probe"]
        assert list(recording.markers) == [m or str(i) for i, m in enumerate(expected["markers"])], name
        assert (len(recording.positions), recording.units) == (expected["n_frames"], expected["units"]), name
        assert recording.rate == pytest.approx(expected["rate"], abs=1e-3), name
        gaps = np.isnan(recording.positions).any(axis=2).sum()
        assert gaps == expected["n_missing"] + expected.get("n_all_zero", 0), name
        found = recording.positions[probe["frame_index"], recording.markers.index(probe["marker"] or "0")]
        assert_allclose(found, probe["xyz"], atol=1e-3, err_msg=name)


def test_each_awkward_file_gives_its_expected_values(real_data):
    for name, entry in json.loads((real_data / "awkward" / "expected.json").read_text()).items():
        path, expected = real_data / "awkward" / name, entry["right"]
        if "clips" in expected:
            for clip, fields in zip(open_dataset(path).clips, expected["clips"], strict=True):
                assert [clip.path.name, clip.subject, clip.label, clip.start, clip.end][
                    : len(fields)
                ] == fields
        elif probe := expected.get("probe"):
            recording = read(path)
            assert recording.positions.shape[:2] == (expected["frames"], expected["markers"]), name
            assert recording.rate == pytest.approx(expected["rate"], abs=1e-3), name
            found = recording.positions[probe["frame_index"], probe["column"]]
            assert_allclose(found, probe["xyz"], atol=1e-3, err_msg=name)


def test_each_export_gives_its_expected_values(real_data):
    files = json.loads((real_data / "exports" / "expected.json").read_text())
    # The list counts the lines of Captury's table of cameras too; the file's own header says 159.
    files["captury_two_header_rows.csv"]["frames"] = 159
    with pytest.raises(DataError, match=r"z0\.trc: it is flat"):
        read(real_data / "exports" / "sports2d_px_z0.trc")
    for name, expected in files.items():
        if "probe" in expected and name != "sports2d_px_z0.trc":
            recording, probe = read(real_data / "exports" / name), expected["probe"]
            assert recording.positions.shape[:2] == (expected["frames"], expected["n_markers"]), name
            assert recording.rate == pytest.approx(expected["rate"] or np.nan, rel=2e-3, nan_ok=True), name
            found = recording.positions[probe["frame_index"], recording.markers.index(probe["marker"])]
            assert_allclose(found, probe["xyz"], atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("name", "clips", "markers", "poses"),
    [("ebmdb4", 111, 23, 111), ("ebmdb.npz", 1355, 23, 0), ("msr_action3d.npz", 557, 20, 0)],
)
def test_whole_sets_lose_no_clip_and_only_their_calibration_poses(real_data, name, clips, markers, poses):
    prepared = prepare(open_dataset(real_data / name), Cleaning(trim=False))
    assert (len(prepared), len(prepared.layout.markers), prepared.layout.upright) == (clips, markers, True)
    late = [i for i in range(clips) if prepared.times(i)[0] > 0]
    # A glitch at the very start cannot be interpolated, so it too delays the first frame.
    assert sum(prepared.plan(i).survey.calibrated for i in late) == poses
    assert all(prepared.plan(i).survey.calibrated or prepared.repairs(i) for i in late)
    assert all(np.isfinite(prepared.frames(i)).all() for i in range(clips))
