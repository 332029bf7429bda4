"""What the report shows of a chosen clip: its probabilities, neighbours, body parts and movement."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from spdtorch.estimators.targets import Ratings
from spdtorch.evaluation.results import Evaluation
from spdtorch.motion import Prepared
from spdtorch.report.run import neighbours, occlusion
from spdtorch.report.run.body_parts import body_parts
from spdtorch.report.run.verdicts import Verdicts
from spdtorch.report.viewer.bones import bones
from spdtorch.report.viewer.scene import encode, excerpt, stage

# Of a page's 15 MB, this much is for movement. The count of clips bounds the time spent reading them.
_MOTION_BYTES, _MOST_PLAYED = 8_000_000, 200
_RATE, _MOST_SECONDS, _MOST_POSITIONS = 20, 12, 2**16
# The clips that are explained, and their vectors' numbers, which are held at once.
_MOST_EXPLAINED, _MOST_NUMBERS = 200, 2**24
_MOST_PROBABILITIES = 5


class Excerpts:
    """Short stretches of the clips at a low rate. They are both played and measured, so each is read once."""

    rate = _RATE

    def __init__(self, prepared: Prepared) -> None:
        self.seconds = min(_MOST_SECONDS, _MOST_POSITIONS / (_RATE * len(prepared.layout.markers)))
        self.read = lru_cache(_MOST_PLAYED)(lambda index: excerpt(prepared, index, self.seconds, _RATE))
        self._layout = prepared.layout

    def staged(self, index: int) -> np.ndarray:
        return stage(self.read(index), self._layout)


def _movement(excerpts: Excerpts, groups: Sequence[Sequence[int]]) -> dict[int, dict[str, Any]]:
    """Encode the leading groups of clips that fit in the page, each group whole."""
    encoded: dict[int, dict[str, Any]] = {}
    size = 0
    for group in groups:
        new = {i: encode(excerpts.staged(i), _RATE) for i in dict.fromkeys(group) if i not in encoded}
        size += sum(len(str(clip)) for clip in new.values())
        if size > _MOTION_BYTES or len(encoded) + len(new) > _MOST_PLAYED:
            break
        encoded |= new
    return encoded


def _outlook(run: Evaluation, clip: int) -> dict[str, Any]:
    """Return a clip's likeliest labels with their probabilities, or each rating with its prediction and margin."""
    if isinstance(run.targets, Ratings):
        columns = run.truth[clip].tolist(), run.predicted[clip].tolist(), run.margins[clip].tolist()
        return {"ratings": list(zip(run.labels, *columns, strict=True))}
    likeliest = np.argsort(-run.scores[clip], kind="stable")[:_MOST_PROBABILITIES].tolist()
    shown = dict.fromkeys([*likeliest, int(run.outcome.true[clip])])
    return {"probabilities": [(label, round(float(run.probabilities[clip, label]), 4)) for label in shown]}


def cases(
    run: Evaluation,
    verdicts: Verdicts,
    excerpts: Excerpts,
    clips: np.ndarray,
    scales: np.ndarray,
    motion: bool,
    effort: float,
) -> dict[str, Any]:
    """Return the data of ``report.js`` for the tested ``clips``, of which the first get the most detail.

    Clips are keyed by their index in the data set, and labels are indices into ``labels``.
    """
    most = min(_MOST_EXPLAINED, _MOST_NUMBERS // run.rows.width + 1) * max(effort, 1)
    prepared, explained = run.prepared, clips[: int(min(most, len(clips)))]
    truth, winners, rivals = verdicts.classes[run.tested], verdicts.predicted, verdicts.rivals
    first = int(run.tested[clips[0]])
    staged = excerpts.staged(first)
    parts = body_parts(prepared.layout, staged)
    pushes = occlusion.pushes(run, explained, verdicts.leads, list(parts.values()), effort)
    pool, is_sample = neighbours.searched(run, verdicts.classes)
    wanted = np.column_stack([truth, np.where(truth == winners, rivals, winners)])[explained]
    found = neighbours.nearest(run, verdicts.classes, explained, wanted, pool, scales)
    near = {
        clip: list(dict.fromkeys(row[row >= 0].tolist()))
        for clip, row in zip(explained.tolist(), found, strict=True)
    }

    def case(clip: int) -> dict[str, Any]:
        return {
            "predicted": int(winners[clip]),
            "rival": int(rivals[clip]),
            "column": int(verdicts.leads[clip, 0]),
            **_outlook(run, clip),
            "declined": run.reasons[clip],
            "near": near.get(clip, []),
            "pushes": pushes[clip]._asdict() if clip in pushes else None,
        }

    groups = [[int(run.tested[clip]), *others] for clip, others in near.items()]
    movement = _movement(excerpts, groups) if motion else {}
    mentioned = {i: prepared.clips[i] for i in {*run.tested[clips].tolist(), *found[found >= 0].tolist()}}
    return {
        "labels": verdicts.names,
        "clips": {
            i: {
                "name": clip.name,
                "subject": clip.subject,
                "label": int(verdicts.classes[i]),
                "cut": bool(prepared.lengths[i] > excerpts.seconds * prepared.rates[i] + 1)
                or len(prepared.breaks(i)) > 0,
            }
            for i, clip in mentioned.items()
        },
        "cases": {int(run.tested[clip]): case(clip) for clip in clips.tolist()},
        "parts": list(parts.items()),
        "searched": len(pool) if is_sample else None,
        "movement": movement,
        "bones": bones(prepared, first, staged) if motion else [],
    }
