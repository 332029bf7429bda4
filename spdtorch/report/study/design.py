"""Building a forced-choice perception study: one page to hand out, and a key to keep."""

import json
import math
import os
import random
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spdtorch.io import Clip
from spdtorch.motion import Prepared
from spdtorch.report.rendering import counted, render
from spdtorch.report.viewer.scene import encode, excerpt, stage
from spdtorch.runtime.errors import DataError, OptionError, ResourceError
from spdtorch.runtime.files import write_text
from spdtorch.runtime.options import Count
from spdtorch.runtime.wording import listed

FORMAT = 1
_RATE = 60  # the same for every clip, because a capture rate can identify a session
_SHORTEST_BLOCK = 8
_MAX_TRIALS, _MAX_SAMPLES = 2000, 2**25


@dataclass(frozen=True)
class Study:
    """A study as built. ``left_out`` names the subjects who lack clips of some label."""

    page: Path
    key: Path
    trials: int
    blocks: int
    left_out: list[str]

    def __str__(self) -> str:
        lines = [f"{self.trials} clips in {counted(self.blocks, 'block')}."]
        if self.left_out:
            lines.append(f"Left out for balance, with too few clips of some label: {listed(self.left_out)}.")
        return "\n".join([*lines, f"Hand out {self.page}", f"Keep to yourself {self.key}"])


def _design(
    clips: Sequence[Clip], labels: list[str], per_cell: int, rng: random.Random
) -> tuple[list[list[int]], list[str]]:
    """Return blocks of clip indices, and the subjects that were left out.

    Rounds follow a Latin square: each has every subject once and the labels as evenly as can be. With a
    block for each subject instead, its last clip could be named by elimination.
    """
    cells = defaultdict(list)
    for index, clip in enumerate(clips):
        cells[clip.subject, clip.label].append(index)
    everyone = sorted({clip.subject for clip in clips})
    subjects = [s for s in everyone if all(len(cells[s, label]) >= per_cell for label in labels)]
    if not subjects:
        raise DataError(
            f"no subject has {per_cell} clips of each of {listed(labels)}, so no study is balanced: "
            "lower per_cell, or choose fewer labels with data.labels"
        )
    subjects, labels = rng.sample(subjects, len(subjects)), rng.sample(labels, len(labels))
    drawn = {(s, label): rng.sample(cells[s, label], per_cell) for s in subjects for label in labels}
    rounds = [
        [drawn[s, labels[(turn + place) % len(labels)]].pop() for place, s in enumerate(subjects)]
        for turn in range(per_cell * len(labels))
    ]
    count = max(1, len(rounds) // math.ceil(_SHORTEST_BLOCK / len(subjects)))
    blocks = [block.ravel().tolist() for block in np.array_split(rounds, count)]
    return [rng.sample(block, len(block)) for block in blocks], sorted(set(everyone) - set(subjects))


def _places(folder: Path, key: Path | None) -> tuple[Path, Path]:
    """Return the paths of the page and the key, after checking that no file is replaced and the key stays private."""
    key = key or Path(f"{folder.resolve()}.key.json")
    if key.resolve().is_relative_to(folder.resolve()):
        raise OptionError(f"the key {key} would be handed out with {folder}: keep it outside that folder")
    if os.path.lexists(key):
        raise OptionError(f"{key} exists, and its study cannot be scored without it: choose another name")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OptionError(f"{folder} is already in use: name a new or empty folder")
    return folder / "index.html", key


def build_study(
    prepared: Prepared,
    folder: str | os.PathLike[str],
    key: str | os.PathLike[str] | None = None,
    per_cell: int = 1,
    seconds: float = 10.0,
    deadline: float | None = None,
    seed: int | None = None,
    up: str | None = None,
) -> Study:
    """Write ``folder/index.html`` and the key that scores its responses.

    Args:
        key: Where the true labels go. The default is ``FOLDER.key.json``, beside the folder.
        per_cell: The number of clips of each subject and label.
        seconds: Of a longer clip, only this much of the middle is shown.
        deadline: The seconds allowed for an answer once the clip has ended.
        seed: Decides which clips are drawn. Without it the draw cannot be repeated, or guessed.
        up: The vertical axis, such as ``y``, if it is not to be judged from the body.
    """
    Count("clips").check("per_cell", per_cell)
    times = {"seconds": seconds} | ({} if deadline is None else {"deadline": deadline})
    for name, value in times.items():
        if not isinstance(value, int | float) or not 0.1 <= value <= 3600:
            raise OptionError(f"{name} must be from 0.1 to 3600 seconds, not {value!r}")
    page, key = _places(Path(folder), None if key is None else Path(key))
    labels = sorted({clip.label for clip in prepared.clips})
    if len(labels) < 2 or "" in labels:
        raise DataError(f"a study needs labelled clips of two labels or more, not {labels}: add a manifest")

    blocks, left_out = _design(prepared.clips, labels, per_cell, random.Random(seed))
    chosen = [index for block in blocks for index in block]
    durations = prepared.lengths[chosen] / prepared.rates[chosen]
    samples = int(durations.clip(max=seconds).sum() * _RATE * len(prepared.layout.markers))
    if len(chosen) > _MAX_TRIALS or samples > _MAX_SAMPLES:
        raise ResourceError(
            f"{len(chosen)} clips with {samples} marker positions are too many for one page (the limits are "
            f"{_MAX_TRIALS} and {_MAX_SAMPLES}): lower per_cell or seconds, or use fewer subjects or markers"
        )
    shown = [encode(stage(excerpt(prepared, i, seconds, _RATE), prepared.layout, up), _RATE) for i in chosen]

    # A trial's identifier is its position in the shuffled list, which does not reveal its label.
    public = {"format": FORMAT, "study": secrets.token_hex(8), "labels": labels, "deadline": deadline}
    cut = (durations > seconds) | [len(prepared.breaks(i)) > 0 for i in chosen]
    trials = [
        {"clip": clip.name, "subject": clip.subject, "label": clip.label, "cut": part}
        for clip, part in zip((prepared.clips[i] for i in chosen), cut.tolist(), strict=True)
    ]
    html = render("study.html", data=public | {"blocks": list(map(len, blocks)), "clips": shown})
    private = {"synthetic": prepared.synthetic, "markers": prepared.layout.markers, "trials": trials}
    write_text(key, json.dumps(public | private, indent=1))
    try:
        write_text(page, html)
    except ResourceError:
        key.unlink()  # without its page the key is useless, and would block a second try
        raise
    return Study(page, key, len(chosen), len(blocks), left_out)
