"""Reading and preparing recordings, beside pybvh and plain ezc3d.

python -m benchmarks.reading [--quick] [--bvh FOLDER] [--c3d FOLDER]
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import ezc3d
import numpy as np
import pybvh

from benchmarks.timing import RESULTS, duration, interleaved, ratio, table, write_page
from spdtorch import DataError, io, motion
from spdtorch.io.workers import isolated
from spdtorch.runtime.cache import Cache
from spdtorch.synthetic import Walkers


def write_bvh(path: Path, joints: int, frames: int) -> Path:
    """Write a skeleton of limbs four joints long, turning at random."""
    turns, limb = "Zrotation Xrotation Yrotation", ""
    text = f"HIERARCHY\nROOT Hips\n{{\nOFFSET 0 0 0\nCHANNELS 6 Xposition Yposition Zposition {turns}\n"
    for joint in range(1, joints):
        limb = limb or "End Site\n{\nOFFSET 0 5 0\n}\n"
        limb = f"JOINT J{joint}\n{{\nOFFSET 1 10 2\nCHANNELS 3 {turns}\n{limb}}}\n"
        if joint % 4 == 0 or joint == joints - 1:
            text, limb = text + limb, ""
    text += f"}}\nMOTION\nFrames: {frames}\nFrame Time: 0.008333"
    values = np.random.default_rng(0).normal(size=(frames, 3 * joints + 3)).cumsum(axis=0)
    np.savetxt(path, values, "%.6f", header=text, comments="")
    return path


def compare(
    job: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object], rounds: int
) -> list[str]:
    seconds = interleaved({"ours": ours, "theirs": theirs}, rounds)
    times = [duration(statistics.median(values)) for values in seconds.values()]
    speed = "{:.1f}x ({:.1f} to {:.1f})".format(*ratio(seconds["theirs"], seconds["ours"]))
    return [job, times[0], peer, times[1], speed]


def bvh_row(job: str, paths: list[Path], rounds: int) -> list[str]:
    def theirs() -> list[np.ndarray]:
        return [pybvh.read_bvh_file(path).joint_positions() for path in paths]

    def ours() -> list[np.ndarray]:
        return [io.read(path).positions for path in paths]

    for a, b in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)
    return compare(job, ours, "pybvh", theirs, rounds)


def c3d_row(job: str, paths: list[Path], rounds: int) -> list[str]:
    def theirs() -> list[np.ndarray]:
        return [native_points(str(path)) for path in paths]

    return compare(job, lambda: [io.read(path) for path in paths], "ezc3d, native reader", theirs, rounds)


def native_points(path: str) -> np.ndarray:
    """Return (frames, points, 3) without the wrapper ``ezc3d.c3d``, which also converts all else in the file."""
    return ezc3d.ezc3d.c3d(path).get_points()[:3].T


def both_read(path: Path) -> bool:
    """Say whether ezc3d finds the samples that spdtorch does. It runs in a worker, since some files crash it."""
    from benchmarks import reading  # a worker cannot import from __main__

    try:
        ours = io.read(path).positions
        theirs = isolated(path.stat().st_size, reading.native_points, str(path))
    except (DataError, OSError, ValueError, RuntimeError, MemoryError):
        return False
    return bool(np.isin(ours[np.isfinite(ours)].astype("f4"), theirs.astype("f4")).all())


def c3d_rows(folder: Path, count: int, rounds: int) -> list[list[str]]:
    manifest = Walkers(count).write(folder / "takes")
    paths = sorted(manifest.parent.glob("*.c3d"))

    def theirs(some: list[Path]) -> None:
        for path in some:
            ezc3d.c3d(str(path))

    def ours(cache: Cache | None) -> None:
        prepared = motion.prepare(io.open_dataset(manifest), cache=cache)
        for index in range(len(prepared)):
            prepared.frames(index)

    np.testing.assert_array_equal(
        io.read(paths[0]).positions, ezc3d.c3d(str(paths[0]))["data"]["points"][:3].T
    )
    cache, job = Cache(folder / "cache"), f"{count} C3D files to clean frames"
    return [
        c3d_row("One C3D file, 43 markers", paths[:1], rounds),
        compare(f"{job}, no cache", lambda: ours(None), "ezc3d, reading only", lambda: theirs(paths), rounds),
        compare(
            f"{job}, warm cache", lambda: ours(cache), "ezc3d, reading only", lambda: theirs(paths), rounds
        ),
    ]


def memory_row(count: int, rounds: int) -> list[str]:
    walkers = Walkers(count)
    prepared = motion.prepare(walkers)
    recordings = [
        io.Recording(prepared.frames(i).astype(float), prepared.layout.markers, 120) for i in range(count)
    ]
    dataset = io.Dataset.from_recordings(recordings)
    return compare(
        f"`prepare`, {count} gap-free recordings in memory",
        lambda: motion.prepare(dataset),
        "`np.isfinite` over them",
        lambda: [np.isfinite(recording.positions).all() for recording in recordings],
        rounds,
    )


def cells(frame: np.ndarray, separator: str) -> str:
    return separator.join(f"{value:.6f}" for value in frame.ravel())


def mvnx_lines(second: np.ndarray, frames: int) -> Iterator[str]:
    """Yield an export with the quantities that MVN ticks by default, about 6.5 kB a frame."""
    rate, count, _ = second.shape
    yield f'<mvnx><subject frameRate="{rate}"><segments>'
    yield from (f'<segment label="S{i}"/>' for i in range(count))
    yield "</segments><frames>"
    others = "".join(f"<quantity{i}>{cells(second[0], ' ')}</quantity{i}>\n" for i in range(9))
    rows = [f"{others}<position>{cells(frame, ' ')}</position>" for frame in second]
    for i in range(frames):
        yield f'<frame time="{1000 * i // rate}" index="{i}" type="normal">{rows[i % rate]}</frame>'
    yield "</frames></subject></mvnx>"


def ntu_lines(second: np.ndarray, frames: int) -> Iterator[str]:
    def body(number: int, joints: np.ndarray) -> str:
        rest = "277.41 191.82 1036.23 519.17 -0.2059 0.0535 0.9692 -0.1239 2"
        return "\n".join(
            [f"{number} 0 1 1 1 1 0 0.02 0.05 2\n25", *(f"{cells(j, ' ')} {rest}" for j in joints)]
        )

    rows = [f"2\n{body(1, frame[:25])}\n{body(2, frame[25:])}" for frame in second]
    yield str(frames)
    yield from (rows[i % len(rows)] for i in range(frames))


def stacked_lines(second: np.ndarray, frames: int) -> Iterator[str]:
    rows, count = [cells(frame, ",") for frame in second], second.shape[1]
    yield "bodyparts" + "".join(f",M{i}" * 3 for i in range(count))
    yield "coords" + ",x,y,z" * count
    yield from (f"{i},{rows[i % len(rows)]}" for i in range(frames))


def long_lines(second: np.ndarray, frames: int) -> Iterator[str]:
    rows = [[f"M{j},{cells(point, ',')}" for j, point in enumerate(frame)] for frame in second]
    yield "frame,landmark,x,y,z"
    yield from (f"{i},{row}" for i in range(frames) for row in rows[i % len(rows)])


TAKES = (
    ("MVNX", "mvnx", mvnx_lines, 60, 23),
    ("MVNX", "mvnx", mvnx_lines, 240, 23),
    ("NTU, two people", "skeleton", ntu_lines, 30, 50),
    ("Wide table, two header rows", "csv", stacked_lines, 30, 33),
    ("Wide table, two header rows", "csv", stacked_lines, 120, 53),
    ("Long table", "csv", long_lines, 30, 33),
    ("Long table", "csv", long_lines, 120, 53),
)


def long_takes(folder: Path, seconds: int, rounds: int) -> list[list[str]]:
    """Time formats that have no peer, on one second of noise that is repeated."""
    rows = []
    for job, extension, lines, rate, markers in TAKES:
        second, path = np.random.default_rng(0).normal(size=(rate, markers, 3)), folder / f"take.{extension}"
        with path.open("w") as file:
            file.writelines(line + "\n" for line in lines(second, seconds * rate))
        np.testing.assert_allclose(io.read(path).positions[-rate:], second, atol=1e-6)
        taken = statistics.median(interleaved({"ours": partial(io.read, path)}, rounds, warm=True)["ours"])
        rows.append([job, str(markers), str(rate), f"{path.stat().st_size / 1e6:.0f}", duration(taken)])
        path.unlink()
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--bvh", type=Path, help="also time a folder of real BVH files")
    parser.add_argument("--c3d", type=Path, help="also time a folder of real C3D files")
    arguments = parser.parse_args()
    rounds, count, frames, seconds = (1, 8, 500, 6) if arguments.quick else (3, 100, 10_000, 600)
    with tempfile.TemporaryDirectory() as name:
        rows = [
            bvh_row(f"BVH, {j} joints x {f} frames", [write_bvh(Path(name, "a.bvh"), j, f)], rounds)
            for j, f in ((23, 60), (23, 1000), (65, frames))
        ]
        if arguments.bvh:
            # pybvh refuses the way Windows prints NaN.
            paths = [path for path in sorted(arguments.bvh.glob("*.bvh")) if b"1.#" not in path.read_bytes()]
            rows.append(bvh_row(f"{len(paths)} BVH files of {arguments.bvh.name}", paths, rounds))
        if arguments.c3d:
            paths = list(filter(both_read, sorted(arguments.c3d.glob("*.c3d"))))
            rows.append(c3d_row(f"{len(paths)} real C3D files that both read alike", paths, rounds))
        rows += [*c3d_rows(Path(name), count, rounds), memory_row(count, rounds)]
        takes = long_takes(Path(name), seconds, rounds)
    write_page(
        "reading",
        "Reading speed",
        "python -m benchmarks.reading"
        + " --quick" * arguments.quick
        + " --bvh FOLDER" * bool(arguments.bvh)
        + " --c3d FOLDER" * bool(arguments.c3d),
        f"Medians of {rounds} interleaved rounds after a warm-up, with the range of the ratio. "
        "BVH is read to joint positions. The other C3D files and the recordings in memory are synthetic walks "
        "of 500 to 900 frames.",
        table(["job", "spdtorch", "beside", "its time", "speed-up"], rows),
        f"Synthetic takes of {seconds} seconds, read with `io.read`:",
        table(["format", "markers", "Hz", "MB", "time"], takes),
        folder=Path("outputs/benchmarks") if arguments.quick else RESULTS,
    )


if __name__ == "__main__":
    main()
