"""Bringing the settings of a saved model up to today's format.

When a default changes, a migration writes the old value into the settings, so the model keeps its scores.
"""

from typing import Any

from spdtorch.motion import Layout
from spdtorch.motion.preparation.person import legacy_torso

FORMAT = 4

About = dict[str, Any]

# In format 1 the default model read unsmoothed frames of every marker, and was always fitted exactly.
_MULTIVIEW_1 = {
    "smoothing": 0.0,
    "jitter": 0.0,
    "velocity_gain": 4.0,
    "floor_gain": 4.0,
    "unit_phases": False,
    "path_clock": "time",
    "whole_clip": False,
    "blend_gaps": True,
    "matrix_markers": None,
    "landmarks": None,
}


def _from_1(about: About) -> None:
    about["centring"] = {"recentre": False, "baseline": None}
    about["cleaning"] |= {"repair": False, "skeleton": None, "joints": None}
    if about["model"] == "multiview":
        about["arguments"] |= _MULTIVIEW_1


def _from_3(about: About) -> None:
    about["cleaning"] |= {"legacy": True, "trim": False, "seconds": None}
    if not (about["cleaning"]["torso"] or about["cleaning"]["skeleton"]):
        about["cleaning"]["torso"] = legacy_torso(Layout.from_json(about["layout"]))
    about["events"], about["sides"], arguments = None, [], about["arguments"]
    # A user's subclass of the default model has these too, under another name.
    if about["model"] == "multiview" or "path_clock" in arguments:
        about["edition"] = {name: arguments.pop(name) for name in ("unit_phases", "whole_clip", "blend_gaps")}
        about["edition"]["path_by_distance"] = arguments.pop("path_clock") == "distance"
        about["edition"]["paired_markers"] = False
        arguments["mirror"] = False


def upgrade(about: About) -> None:
    """Bring a saved model's settings to today's format, in place. No release wrote format 2."""
    for migration in {1: [_from_1, _from_3], 3: [_from_3], FORMAT: []}[about["format"]]:
        migration(about)
