import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spdtorch.io import Dataset, Recording, open_dataset, packed, read, write_packed
from spdtorch.runtime.errors import DataError


@pytest.fixture
def pack(tmp_path, make, positions):
    def write(**changes):
        arrays = {"positions": positions, "lengths": [5, 7], "markers": make.names, "rate": 30, "units": "mm"}
        arrays |= {"subject": [1, 2], "label": [b"joy", b"Joy"]} | changes
        np.savez(tmp_path / "set.npz", **{name: value for name, value in arrays.items() if value is not None})
        return tmp_path / "set.npz"

    return write


@pytest.mark.parametrize(
    "stored", [np.array, np.asfortranarray, lambda x: np.nan_to_num(x * 2).astype(">i2") / 2]
)
@pytest.mark.parametrize("memory", [1, 2**20])
def test_clips_are_cut_from_the_packed_frames(pack, positions, stored, memory, monkeypatch):
    monkeypatch.setattr(packed, "_IN_MEMORY", memory)
    dataset = open_dataset(pack(positions=stored(positions)))
    assert [(clip.subject, clip.label) for clip in dataset.clips] == [("1", "joy"), ("2", "joy")]
    assert_array_equal(dataset.load(0).positions, positions[:5])
    assert_array_equal(pickle.loads(pickle.dumps(dataset)).load(1).positions, positions[5:])


def test_the_file_is_unpacked_once_and_keys_follow_its_content(pack, positions):
    dataset = open_dataset(path := pack())
    dataset.load(0)
    assert open_dataset(pack(positions=positions + 1)).key(0) != dataset.key(0) != dataset.key(1)
    path.unlink()
    assert_array_equal(dataset.load(1).positions, positions[5:])


def test_a_root_at_the_origin_is_no_gap_unless_the_frame_is_empty(pack):
    values = np.ones((12, 2, 3), np.int16)
    values[:, 0] = values[1] = values[2, 1] = 0
    values = np.concatenate([values, values[:, 1:] * 0 + values.any(axis=(1, 2))[:, None, None]], axis=1)
    values[2, 2] = 1
    recording = open_dataset(pack(positions=values, markers=["pelvis", "A", "B"])).load(0)
    assert np.isnan(recording.positions[:3, :, 0]).tolist() == [[0, 0, 0], [1, 1, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"label": np.array(["a", "b"], object)}, "pickled"),
        ({"lengths": [5, 8]}, "add up to 13"),
        ({"markers": ["A"]}, "names 1 markers and holds 4"),
        ({"subject": [1, 2, 3]}, "3 values, not 2"),
        ({"rate": None}, "no array named rate"),
        ({"positions": np.ones((12, 12))}, r"\(frames, markers, 3\)"),
        ({"version": 2}, "later release"),
    ],
)
def test_faulty_packs_are_refused(pack, changes, cause):
    with pytest.raises(DataError, match=f"set.npz: .*{cause}"):
        open_dataset(pack(**changes))


def test_a_header_that_claims_terabytes_is_refused(pack, save):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**11, 4, 3)}
    )
    with zipfile.ZipFile(path := pack(positions=None), "a") as archive:
        archive.writestr("positions.npy", header.getvalue())
    with pytest.raises(DataError, match="claims shape"):
        open_dataset(path)
    with pytest.raises(DataError, match="claims shape"):
        read(save("a.npy", header.getvalue()))


def test_single_arrays(pack, tmp_path, make, positions):
    recording = read(pack(lengths=None))
    assert (recording.markers, recording.rate, recording.units) == (make.names, 30, "mm")
    np.save(tmp_path / "a.npy", positions)
    assert_array_equal(read(tmp_path / "a.npy").positions, positions)


def test_packing_aligns_markers_and_units(tmp_path, make, positions):
    other = Recording(
        positions[:, ::-1] / 1000, [f"B:{name.lower()}" for name in make.names[::-1]], 50, "metres"
    )
    recordings = [Recording(positions, make.names, 100, "mm"), other]
    write_packed(tmp_path / "a.npz", Dataset.from_recordings(recordings, "ab", "xy", synthetic=True))
    dataset = open_dataset(tmp_path / "a.npz")
    assert_allclose(dataset.load(1).positions, positions)
    assert (dataset.load(1).rate, dataset.clips[1].label, dataset.synthetic) == (50, "y", True)
    recordings[1] = Recording(positions[:, :3], make.names[:3], 100, "mm")
    with pytest.raises(DataError, match=r"clip 1: its markers differ.*lknee"):
        write_packed(tmp_path / "a.npz", Dataset.from_recordings(recordings))
    assert len(open_dataset(tmp_path / "a.npz")) == 2  # a failed write leaves the old file


def test_the_first_format_still_opens():
    dataset = open_dataset(Path(__file__).with_name("packed_v1.npz"))
    assert [(clip.subject, clip.label) for clip in dataset.clips] == [("01", "joy"), ("02", "fear")]
    recording = dataset.load(1)
    assert (recording.markers, recording.rate, recording.units, dataset.synthetic) == (
        ("A", "B"),
        50,
        "m",
        True,
    )
    assert_array_equal(recording.positions, np.arange(12.0).reshape(2, 2, 3))
