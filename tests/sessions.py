"""Synthetic sessions: a stick figure that waves and kicks now and then, and fidgets in between."""

import numpy as np

from spdtorch.io import Recording

RATE = 30
POSE = {
    "LASI": (0, 120, 950), "RASI": (0, -120, 950), "LSHO": (0, 190, 1450), "RSHO": (0, -190, 1450),
    "LWRA": (50, 260, 900), "RWRA": (50, -260, 900), "LANK": (0, 110, 80), "RANK": (0, -110, 80),
}  # fmt: skip
MARKERS = tuple(POSE)
# The marker that moves, and how far. The last two are no events.
MOVES = {
    "wave": ("RWRA", (100, -200, 800)), "kick": ("LANK", (600, 0, 400)),
    "reach": ("LWRA", (500, 0, 200)), "step": ("RANK", (0, -300, 50)),
}  # fmt: skip


def session(seed, rounds=2):
    """Return a take that has each move ``rounds`` times, and its events as (start, end, label)."""
    rng, pose = np.random.default_rng(seed), np.array(list(POSE.values()), float)
    parts, events = [], []
    for label in rng.permutation([*MOVES] * rounds).tolist():
        parts.append(np.zeros((rng.integers(6, 15), *pose.shape)))
        first, count, (marker, reach) = sum(map(len, parts)), rng.integers(30, 45), MOVES[label]
        parts.append(np.zeros((count, *pose.shape)))
        parts[-1][:, MARKERS.index(marker)] = np.outer(np.hanning(count), reach) * rng.uniform(0.8, 1.2)
        if label in ("wave", "kick"):
            events.append((first / RATE, (first + count) / RATE, label))
    moved = np.concatenate([*parts, np.zeros((10, *pose.shape))])
    times = np.arange(len(moved))[:, None, None] / RATE
    sway = 15 * np.sin(times * rng.uniform(2, 4, pose.shape) + rng.uniform(0, 6, pose.shape))
    positions = (pose * rng.uniform(0.9, 1.1) + moved + sway).round(2)
    return Recording(positions, MARKERS, RATE, "mm"), events


def table(take, times=None):
    """Return the lines of a wide table."""
    times = np.arange(len(take.positions)) / take.rate if times is None else times
    header = ",".join(["time", *(f"{marker}_{axis}" for marker in take.markers for axis in "xyz")])
    rows = zip(times, take.positions.reshape(len(times), -1).tolist(), strict=True)
    return [header, *(",".join([f"{time:.4f}", *map(str, row)]) for time, row in rows)]


def write_sessions(folder, seeds=range(3)):
    """Write a take for each seed, which is also its subject, and a manifest of their events."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = ["file,subject,label,start,end"]
    for seed in seeds:
        take, events = session(seed)
        (folder / f"s{seed}.csv").write_text("\n".join(table(take)) + "\n")
        rows += [f"s{seed}.csv,s{seed},{label},{start:.4f},{end:.4f}" for start, end, label in events]
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder
