import io
import os
import re
import subprocess
import sys
import time

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spdtorch.io import open_dataset, read, workers
from spdtorch.io.reading import extensions
from spdtorch.io.recording import MAX_BYTES
from spdtorch.motion import Cleaning, prepare
from spdtorch.runtime.errors import DataError, SpdtorchError

KINDS = [
    "float.c3d",
    "dec.c3d",
    "mips.c3d",
    "a.bvh",
    "a.trc",
    "a.csv",
    "a.tsv",
    "motive.csv",
    "wide.csv",
    "stacked.csv",
    "long.csv",
    "a.mvnx",
    "a.skeleton",
    "dated.csv",
    "counted.csv",
    "utf16.txt",
    "a.npy",
    "one.npz",
    "packed.npz",
    "labels.csv",
    "labels.xlsx",
]


@pytest.fixture(scope="module")
def samples(make, positions):
    def saved(write, *arrays, **named):
        write(buffer := io.BytesIO(), *arrays, **named)
        return buffer.getvalue()

    channels = ["Xposition", "Yrotation", "Zrotation"]
    joints = [("Hips", -1, (0, 0, 0), channels), ("Spine", 0, (0, 1, 0), channels)]
    one = {"positions": positions, "markers": make.names, "rate": 100, "units": "mm"}
    book = openpyxl.Workbook()
    book.active.append(["file", "start"])
    book.active.append(["a.trc", 0.02])
    contents = [
        make.c3d(positions, analog=2),
        make.c3d(positions, cpu="dec", scale=0.5),
        make.c3d(positions, cpu="mips", analog=1),
        make.bvh(joints, np.arange(18).reshape(3, 6)).encode(),
        *(
            write(positions).encode()
            for write in (
                make.trc,
                make.vicon,
                make.qualisys,
                make.motive,
                make.wide,
                make.stacked,
                make.long,
                make.mvnx,
            )
        ),
        make.ntu([{7: body} for body in np.random.default_rng(0).normal(size=(3, 25, 3))]).encode(),
        make.wide(positions, times=[f"2024-05-01 10:00:00.{i:02}" for i in range(12)]).encode(),
        make.wide(positions, times=range(12), clock="shot").encode(),
        make.vicon(positions).encode("utf-16"),
        saved(np.save, positions),
        saved(np.savez, **one),
        saved(np.savez_compressed, **one, lengths=[6, 6], subject=["a", "b"], label=["x", "y"]),
        b"file,subject,label,start,end\na.trc,s1,joy,0,0.05\na.trc,s1,fear,0.05,\n",
        saved(book.save),
    ]
    return dict(zip(KINDS, contents, strict=True))


@pytest.mark.parametrize("extension", extensions())
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"<html>Not found</html>", "content is not"),
        (None, "a directory"),
    ],
)
def test_what_is_no_recording_is_named(tmp_path, extension, content, cause):
    path = tmp_path / f"take{extension}"
    path.mkdir() if content is None else path.write_bytes(content)
    with pytest.raises(DataError, match=f"^{re.escape(str(path))}: .*{cause}"):
        read(path)


def test_missing_unknown_and_oversized_files(tmp_path, save):
    with pytest.raises(DataError, match="no such file"):
        read(tmp_path / "a.c3d")
    with pytest.raises(DataError, match=r"extension is none of .*\.c3d"):
        read(save("a.fbx", "Kaydara"))
    os.truncate(save("a.bvh", "HIERARCHY"), MAX_BYTES + 1)
    with pytest.raises(DataError, match="larger than the limit"):
        read(tmp_path / "a.bvh")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(
    keep=st.just(1.0) | st.floats(0, 1),
    edits=st.lists(
        st.tuples(st.floats(0, 0.999), st.integers(0, 255) | st.sampled_from(b"\n\t ,-9e")), max_size=4
    ),
)
def test_cut_and_mutated_files_raise_only_our_errors(samples, tmp_path_factory, kind, keep, edits):
    content = bytearray(samples[kind])
    for where, byte in edits:
        content[int(where * len(content))] = byte
    folder = tmp_path_factory.getbasetemp()
    (folder / "a.trc").write_bytes(samples["a.trc"])
    (folder / kind).write_bytes(content[: round(keep * len(content))])
    try:
        # A worker's limits on memory and time turn a runaway reader into an error that is not allowed.
        dataset = workers.isolated(0, open_dataset, folder / kind, None, None, False)
        workers.isolated(0, dataset.load, 0)
        prepared = prepare(dataset, Cleaning(rate=100), need_torso=False)
        frames = prepared.frames(0)
    except SpdtorchError as error:
        assert not re.search("crashed or hung|does not fit in memory", str(error))
        assert content != samples[kind] or keep < 1, error
    else:
        assert np.isfinite(frames).all()


@pytest.mark.parametrize(
    "kind",
    [
        "float.c3d",
        "dec.c3d",
        "a.bvh",
        "a.trc",
        "a.tsv",
        "motive.csv",
        "a.npy",
        "one.npz",
        "a.mvnx",
        "a.skeleton",
    ],
)
@pytest.mark.parametrize("keep", [0.3, 0.6, 0.8, 0.95])
def test_a_format_that_states_its_length_is_never_shortened(samples, save, kind, keep):
    with pytest.raises(DataError):
        read(save(kind, samples[kind][: int(keep * len(samples[kind]))]))


def test_a_worker_that_dies_hangs_or_runs_out_of_memory_is_survived(monkeypatch):
    with pytest.raises(DataError, match="crashed or hung"):
        workers.isolated(0, os._exit, 139)
    if sys.platform == "linux":
        with pytest.raises(MemoryError):
            workers.isolated(0, bytearray, 2 * workers.MEMORY)
    with monkeypatch.context() as patch, pytest.raises(DataError, match="crashed or hung"):
        patch.setattr(workers, "SECONDS", 0.05)
        workers.isolated(0, time.sleep, 600)
    assert workers.isolated(0, os.getpid) not in (os.getpid(), None)


def test_workers_need_no_main_guard_and_nothing_imports_torch(make, save, positions):
    for index in range(2):
        folder = save(f"takes/{index}.c3d", make.c3d(positions + index)).parent
    script = f"""
import sys
from spdtorch import io, motion
prepared = motion.prepare(io.open_dataset({str(folder)!r}, labelled=False), workers=2)
print(len(prepared), "torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, save("script.py", script)], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("2 False\n", "")
