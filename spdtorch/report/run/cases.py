"""What the report shows of a chosen clip: its probabilities, neighbours, body parts and movement."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spdtorch.evaluation.results import Evaluation
from spdtorch.motion import Prepared
from spdtorch.report.run import neighbours, occlusion
from spdtorch.report.run.body_parts import body_parts
from spdtorch.report.viewer.bones import bones
from spdtorch.report.viewer.scene import encode, excerpt, stage

# Of a page's 15 MB, this much is for movement. The count of clips bounds the time spent reading them.
_MOTION_BYTES, _MOST_PLAYED = 8_000_000, 200
_RATE, _MOST_SECONDS, _MOST_POSITIONS = 20, 12, 2**16
# The clips that are explained, and their vectors' numbers, which are held at once.
_MOST_EXPLAINED, _MOST_NUMBERS = 200, 2**24
_MOST_PROBABILITIES = 5


def _seconds(prepared: Prepared) -> float:
    return min(_MOST_SECONDS, _MOST_POSITIONS / (_RATE * len(prepared.layout.markers)))


def _staged(prepared: Prepared, index: int) -> np.ndarray:
    return stage(excerpt(prepared, index, _seconds(prepared), _RATE), prepared.layout)


def _movement(prepared: Prepared, groups: Sequence[Sequence[int]]) -> dict[int, dict[str, Any]]:
    """Encode the leading groups of clips that fit in the page, each group whole."""
    encoded: dict[int, dict[str, Any]] = {}
    size = 0
    for group in groups:
        new = {i: encode(_staged(prepared, i), _RATE) for i in dict.fromkeys(group) if i not in encoded}
        size += sum(len(str(clip)) for clip in new.values())
        if size > _MOTION_BYTES or len(encoded) + len(new) > _MOST_PLAYED:
            break
        encoded |= new
    return encoded


def cases(
    run: Evaluation, clips: np.ndarray, scales: np.ndarray, motion: bool, effort: float
) -> dict[str, Any]:
    """Return the data of ``report.js`` for the tested ``clips``, of which the first get the most detail.

    Clips are keyed by their index in the data set, and labels are indices into ``labels``.
    """
    prepared, explained = run.prepared, clips[: min(_MOST_EXPLAINED, _MOST_NUMBERS // run.rows.width + 1)]
    truth, winners, rivals = (
        np.searchsorted(run.labels, run.truth),
        run.scores.argmax(1),
        occlusion.rivals(run),
    )
    first = int(run.tested[clips[0]])
    staged = _staged(prepared, first)
    parts = body_parts(prepared.layout, staged)
    pushes = occlusion.pushes(run, explained, list(parts.values()), effort)
    trained = neighbours.trained_on(run)
    pool = neighbours.searched(run, trained)
    wanted = np.column_stack([truth, np.where(truth == winners, rivals, winners)])[explained]
    found = neighbours.nearest(run, explained, wanted, pool, scales)
    near = {clip: row[row >= 0].tolist() for clip, row in zip(explained.tolist(), found, strict=True)}

    def case(clip: int) -> dict[str, Any]:
        likeliest = np.argsort(-run.scores[clip], kind="stable")[:_MOST_PROBABILITIES].tolist()
        shown = dict.fromkeys([*likeliest, int(truth[clip])])
        return {
            "predicted": int(winners[clip]),
            "rival": int(rivals[clip]),
            "probabilities": [(label, round(float(run.probabilities[clip, label]), 4)) for label in shown],
            "declined": run.reasons[clip],
            "near": near.get(clip, []),
            "pushes": pushes[clip]._asdict() if clip in pushes else None,
        }

    groups = [[int(run.tested[clip]), *others] for clip, others in near.items()]
    movement = _movement(prepared, groups) if motion else {}
    mentioned = {i: prepared.clips[i] for i in {*run.tested[clips].tolist(), *found[found >= 0].tolist()}}
    return {
        "labels": run.labels,
        "clips": {
            i: {
                "name": clip.name,
                "subject": clip.subject,
                "label": run.labels.index(clip.label),
                "cut": bool(prepared.lengths[i] > _seconds(prepared) * prepared.rates[i] + 1)
                or len(prepared.breaks(i)) > 0,
            }
            for i, clip in mentioned.items()
        },
        "cases": {int(run.tested[clip]): case(clip) for clip in clips.tolist()},
        "parts": list(parts.items()),
        "searched": len(pool) if len(pool) < len(trained) else None,
        "movement": movement,
        "bones": bones(prepared, first, staged) if motion else [],
    }
