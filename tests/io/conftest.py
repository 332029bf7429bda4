"""Writers of small files in each format. They share no code with the readers, nor with ezc3d."""

import struct
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

NAMES = ("LASI", "RASI", "SACR", "L Knee")


def c3d(
    positions,
    names=NAMES,
    *,
    rate=100.0,
    scale=-1.0,
    cpu="intel",
    analog=0,
    first=1,
    extra=(),
    gap="residual",
):
    """Return C3D bytes. ``extra`` adds or replaces parameters, as {"GROUP:NAME": value}."""
    dec, order = cpu == "dec", ">" if cpu == "mips" else "<"

    def floats(values):
        words = (
            (np.asarray(values) * (4 if dec else 1)).astype(f"{order}f4").ravel().view("<u2").reshape(-1, 2)
        )
        return (words[:, ::-1] if dec else words).tobytes()

    def record(name, group, body):
        return (
            struct.pack("bb", len(name), group)
            + name.encode()
            + struct.pack(f"{order}H", len(body) + 3)
            + body
            + b"\0"
        )

    def value(v):
        if isinstance(v, str):
            return struct.pack("bBB", -1, 1, len(v)) + v.encode()
        if isinstance(v, int):
            return struct.pack(f"{order}bBH", 2, 0, v)
        if isinstance(v, float):
            return struct.pack("bB", 4, 0) + floats([v])
        if isinstance(v[0], str):
            width = max(map(len, v))
            return struct.pack("bBBB", -1, 2, width, len(v)) + "".join(s.ljust(width) for s in v).encode(
                "latin-1"
            )
        if isinstance(v[0], float):
            return struct.pack("bBB", 4, 1, len(v)) + floats(v)
        return struct.pack(f"{order}bBB{len(v)}H", 2, 1, len(v), *v)

    frames, points, _ = positions.shape
    start = 3 + (sum(map(len, names)) * 4 + 400) // 512
    parameters = {
        "POINT:USED": points, "POINT:FRAMES": min(frames, 0xFFFF), "POINT:SCALE": scale, "POINT:RATE": rate,
        "POINT:DATA_START": start, "POINT:UNITS": "mm", "POINT:LABELS": names[:255],
        "ANALOG:USED": analog, "ANALOG:RATE": rate, "ANALOG:GEN_SCALE": 1.0,
    }  # fmt: skip
    if points > 255:
        parameters["POINT:LABELS2"] = names[255:]
    if analog:
        parameters |= {
            "ANALOG:SCALE": [1.0] * analog,
            "ANALOG:OFFSET": [0] * analog,
            "ANALOG:LABELS": ["F"] * analog,
        }
    groups = ["POINT", "ANALOG", "TRIAL"]
    section = b"".join(record(group, -number, b"") for number, group in enumerate(groups, 1))
    for name, v in (parameters | dict(extra)).items():
        group, name = name.split(":")
        section += record(name, groups.index(group) + 1, value(v))
    header = struct.pack(f"{order}2B5H", 2, 0x50, points, analog, first, min(first + frames - 1, 0xFFFF), 0)
    header += floats([scale]) + struct.pack(f"{order}2H", start, 1) + floats([rate])
    lost = np.isnan(positions[..., :1])
    samples = np.concatenate(
        [positions if gap == "nan" else np.nan_to_num(positions), np.zeros(lost.shape)], -1
    )
    if gap == "residual":
        samples = np.where(lost, [7, 7, 7, -1], samples)
    if scale > 0:
        samples[..., :3] /= scale
    rows = np.hstack([samples.reshape(frames, -1), np.full((frames, analog), 5.0)])
    data = floats(rows) if scale < 0 else rows.round().astype(f"{order}i2").tobytes()
    section = bytes([1, 0x50, start - 2, 84 + ["intel", "dec", "mips"].index(cpu)]) + section
    return header.ljust(512, b"\0") + section.ljust(512 * (start - 2), b"\0") + data


def cells(frame, gap=""):
    return [gap if np.isnan(value) else f"{value:g}" for value in frame.ravel()]


def table(rows, separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def spread(names):
    return [cell for name in names for cell in (name, "", "")]


def trc(positions, names=NAMES, rate=100):
    frames = len(positions)
    rows = [
        ["PathFileType", 4, "(X/Y/Z)", "walk.trc"],
        ["DataRate", "CameraRate", "NumFrames", "NumMarkers", "Units"],
        [rate, rate, frames, len(names), "mm"],
        ["Frame#", "Time", *spread(names)],
        ["", "", *(f"{axis}{i + 1}" for i in range(len(names)) for axis in "XYZ")],
        [],
    ]
    return table(rows + [[i + 1, i / rate, *cells(frame)] for i, frame in enumerate(positions)], "\t")


def vicon(positions, names=NAMES):
    rows = [["Trajectories"], [100], ["", "", *spread(names)], ["Frame", "Sub Frame", *"XYZ" * len(names)]]
    rows.append(["", "", *["mm"] * 3 * len(names)])
    return table(rows + [[i + 1, 0, *cells(frame)] for i, frame in enumerate(positions)], ",")


def qualisys(positions, names=NAMES, clock=True, titles=True):
    rows = [["NO_OF_FRAMES", len(positions)], ["NO_OF_MARKERS", len(names)], ["FREQUENCY", 100]]
    rows += [["DATA_INCLUDED", "3D"], ["MARKER_NAMES", *names]]
    rows += [["Frame", "Time"] * clock + [f"{name} {axis}" for name in names for axis in "XYZ"]] * titles
    return table(rows + [[i + 1, i / 100] * clock + cells(f, "0.000") for i, f in enumerate(positions)], "\t")


def motive(positions, names=NAMES, kind="Marker"):
    """A rigid body and an unlabelled point surround the markers."""
    rows = [["Format Version", 1.23, "Take Notes", "", "Capture Frame Rate", 200, "Export Frame Rate", 100]]
    rows[0] += ["Total Exported Frames", len(positions), "Length Units", "Millimeters"]
    columns = [("Rigid Body", "Box", "Rotation", axis) for axis in "XYZW"]
    columns += [("Rigid Body", "Box", "Position", axis) for axis in "XYZ"]
    columns += [(kind, name, "Position", axis) for name in names for axis in "XYZ"]
    columns += [("Marker", "Unlabeled 1000", "Position", axis) for axis in "XYZ"]
    kinds, titles, quantities, axes = zip(*columns, strict=True)
    rows += [[], ["", "Type", *kinds], ["", "Name", *titles], ["", "ID", *["9E"] * len(axes)]]
    rows += [["", "", *quantities], ["Frame", "Time (Seconds)", *axes]]
    return table(rows + [[i, i / 100, *[1] * 7, *cells(f), 2, 2, 2] for i, f in enumerate(positions)], ",")


def wide(positions, names=NAMES, style="{}_{}", times=None, clock="time"):
    times = np.arange(len(positions)) / 100 if times is None else times
    rows = [[clock, *(style.format(name, axis) for name in names for axis in "xyz")]]
    return table(rows + [[time, *cells(f)] for time, f in zip(times, positions, strict=True)], ",")


def stacked(positions, names=NAMES):
    """As DeepLabCut writes it, but with a time."""
    rows = [["scorer", "", *["net"] * 3 * len(names)], ["bodyparts", "", *np.repeat(names, 3)]]
    rows.append(["coords", "time", *"xyz" * len(names)])
    return table(rows + [[i, i / 100, *cells(frame)] for i, frame in enumerate(positions)], ",")


def long(positions, names=NAMES):
    rows = [
        [i, i / 100, n, *cells(p)]
        for i, frame in enumerate(positions)
        for n, p in zip(names, frame, strict=True)
    ]
    return table([["frame", "time", "landmark", *"xyz"], *rows], ",")


def ntu(frames):
    """Each frame maps a body's number to its (25, 3) joints. NaN is a joint that is not tracked."""
    rows = [[len(frames)]]
    for bodies in frames:
        rows.append([len(bodies)])
        for number, joints in bodies.items():
            rows += [[number, 0, 1, 1, 1, 1, 0, 0.01, -0.2, 2], [len(joints)]]
            rows += [
                [*cells(j, "7"), 9, 9, 9, 9, 1, 0, 0, 0, 0 if np.isnan(j[0]) else 1 + i % 2]
                for i, j in enumerate(joints)
            ]
    return table(rows, " ").replace("\n", "\r\n")


def mvnx(positions, names=NAMES, indices=None):
    """A chain of segments, with a glove, and frames of calibration before those of the movement."""
    segments = "".join(
        f'<segment label="{name}" id="{i}"><points/></segment>' for i, name in enumerate(names, 1)
    )
    joints = "".join(
        f"<joint><connector1>{a}/j</connector1><connector2>{b}/j</connector2></joint>"
        for a, b in pairwise(names)
    )
    frames = [
        f'<frame index="" type="{kind}"><position>{"1 2 3 " * len(names)}</position></frame>'
        for kind in ("identity", "tpose")
    ]
    frames += [
        f'<frame time="{10 * i}" index="{i}" type="normal">\n<orientation>1 0</orientation>\n<positionFingersLeft>4 5 6'
        f"</positionFingersLeft>\n<position>{' '.join(cells(frame, 'nan'))}</position>\n</frame>"
        for i, frame in zip(indices or range(len(positions)), positions, strict=True)
    ]
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<mvnx xmlns="http://www.xsens.com/mvn/mvnx" version="4">\n'
        f'<subject label="A" frameRate="100"><segments>{segments}</segments><joints>{joints}</joints>\n'
        '<fingerTrackingSegmentsLeft><segment label="LeftCarpus"/></fingerTrackingSegmentsLeft>\n'
        f'<frames segmentCount="{len(names)}">\n' + "\n".join(frames) + "\n</frames></subject></mvnx>\n"
    )


def bvh(joints, values, step=0.01):
    """``joints`` are (name, parent, offset, channels), each after its parent and in the file's order."""

    def block(index):
        name, parent, offset, channels = joints[index]
        inner = "".join(block(child) for child, joint in enumerate(joints) if joint[1] == index)
        return (
            f"{'ROOT' if parent < 0 else 'JOINT'} {name}\n{{\nOFFSET {' '.join(map(str, offset))}\n"
            f"CHANNELS {len(channels)} {' '.join(channels)}\n"
            + (inner or "End Site\n{\nOFFSET 0 1 0\n}\n")
            + "}\n"
        )

    return f"HIERARCHY\n{block(0)}MOTION\nFrames: {len(values)}\nFrame Time: {step}\n{table(values, ' ')}"


@pytest.fixture(scope="session")
def make():
    return SimpleNamespace(
        names=NAMES,
        c3d=c3d,
        trc=trc,
        vicon=vicon,
        qualisys=qualisys,
        motive=motive,
        wide=wide,
        bvh=bvh,
        stacked=stacked,
        long=long,
        ntu=ntu,
        mvnx=mvnx,
    )


@pytest.fixture(scope="session")
def positions():
    """Twelve frames of four markers, exact in every format, with gaps in the first and last marker."""
    values = np.random.default_rng(0).integers(1, 2000, (12, 4, 3)) / 2
    values[3:5, 0] = values[6, 3] = np.nan
    values.flags.writeable = False
    return values


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
