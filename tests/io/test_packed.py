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
        ({"parents": [-1, 0]}, "each of the 4 joints"),
        ({"parents": [-1, 2, 3, 1]}, "loop"),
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


def test_packing_keeps_a_skeleton(tmp_path, make, positions):
    first = Recording(positions, make.names, 30, parents=(-1, 0, 1, 0))
    turned = Recording(positions[:, ::-1], make.names[::-1], 30, parents=(3, 2, 3, -1))
    write_packed(path := tmp_path / "a.npz", Dataset.from_recordings([first, turned]))
    assert open_dataset(path, labelled=False).load(1).parents == first.parents
    write_packed(path, Dataset.from_recordings([first, Recording(positions, make.names, 30)]))
    assert open_dataset(path, labelled=False).load(0).parents is None  # the clips do not share them


def test_labels_that_were_packed_stay_as_they_are(pack):
    for labels in (["NA", "joy"], ["joy.", "joy"]):
        assert [clip.label for clip in open_dataset(pack(version=1, label=labels)).clips] == labels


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


@pytest.mark.parametrize("with_array", [True, False])
def test_clips_of_one_take_are_known_as_such_after_packing(tmp_path, make, save, positions, with_array):
    for name in ("a.trc", "b.trc"):
        save(name, make.trc(positions))
    source = open_dataset(
        save("list.csv", "file,start,end\na.trc,,0.05\nb.trc,,\na.trc,0.05,\n"), labelled=False
    )
    write_packed(path := tmp_path / "set.npz", source)
    if not with_array:
        with np.load(path) as file:
            arrays = {name: file[name] for name in file if name != "take"}
        np.savez(path, **arrays)
    for dataset in (source, open_dataset(path, labelled=False)):
        first, other, last = (clip.take for clip in dataset.clips)
        assert first and first == last != other


def test_a_flipped_bit_is_one_error_on_opening(pack):
    path = pack(positions=np.full((12_000, 4, 3), 7.0), lengths=[6000, 6000])
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"set\.npz: it is damaged"):
        open_dataset(path)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [({"lengths": (2**20, np.uint8)}, "claims 1,048,576 clips"), ({"unused": (2**26, np.uint8)}, "filler")],
)
def test_a_small_file_that_claims_much_is_refused(tmp_path, make, arrays, cause):
    zeros = {"lengths": [0]} | {name: np.zeros(*spec) for name, spec in arrays.items()}
    np.savez_compressed(
        tmp_path / "a.npz", positions=np.ones((0, 4, 3)), markers=make.names, rate=30, **zeros
    )
    with pytest.raises(DataError, match=cause):
        open_dataset(tmp_path / "a.npz")


def test_a_fourth_value_is_visibility(pack, tmp_path, positions):
    seen = np.where(np.isnan(positions[..., :1]), 0.1, 0.9)
    np.save(tmp_path / "a.npy", values := np.concatenate([np.nan_to_num(positions, nan=5), seen], axis=2))
    assert_array_equal(read(tmp_path / "a.npy").positions, positions)
    assert_array_equal(open_dataset(pack(positions=values)).load(1).positions, positions[5:])


@pytest.mark.parametrize("image_size", [1, 640])
def test_a_confidence_is_not_taken_for_a_depth(tmp_path, image_size):
    rng = np.random.default_rng(0)
    values = 0.6 + 0.3 * np.sin(np.arange(60)[:, None, None] / 9 + rng.uniform(0, 6, (17, 3)))
    np.save(tmp_path / "a.npy", values)
    assert_array_equal(read(tmp_path / "a.npy").positions, values)
    np.save(tmp_path / "a.npy", np.dstack([values[..., :2] * image_size, rng.uniform(0.6, 1, (60, 17))]))
    with pytest.raises(DataError, match="it is flat"):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize(("nudge", "stored"), [(0, np.float32), (1e-9, np.float64)])
def test_packing_is_uncompressed_and_narrow_only_if_exact(tmp_path, nudge, stored):
    clips = np.random.default_rng(0).normal(size=(2, 9, 2, 3)).astype(np.float32).astype(float)
    clips[0, 3, 0], clips[1, 0, 0, 0] = np.nan, clips[1, 0, 0, 0] + nudge
    write_packed(
        path := tmp_path / "set.npz", Dataset.from_recordings([Recording(c, "ab", 30) for c in clips])
    )
    with np.load(path) as archive:
        assert archive["positions"].dtype == stored
        assert archive.zip.getinfo("positions.npy").compress_type == zipfile.ZIP_STORED
    for i, clip in enumerate(clips):
        assert_array_equal(open_dataset(path, labelled=False).load(i).positions, clip, strict=True)
