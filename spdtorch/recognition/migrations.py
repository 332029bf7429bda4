"""Bringing the settings of a saved model up to today's format.

When a default changes, a migration writes the old value into the settings, so the model keeps its scores.
"""

from typing import Any

FORMAT = 3

# In format 1 the default model read unsmoothed frames of every marker, and was always fitted exactly.
_MULTIVIEW_1 = {
    "smoothing": 0.0,
    "jitter": 0.0,
    "velocity_gain": 4.0,
    "floor_gain": 4.0,
    "unit_phases": False,
    "path_clock": "time",
    "whole_clip": False,
    "matrix_markers": None,
    "landmarks": None,
}


def upgrade(about: dict[str, Any]) -> dict[str, Any]:
    """Return a saved model's settings, from any earlier format, in today's."""
    if about["format"] == 1:
        about = about | {
            "format": 2,
            "centring": {"recentre": False, "baseline": None},
            "cleaning": about["cleaning"] | {"repair": False, "skeleton": None, "joints": None},
        }
        if about["model"] == "multiview":
            about["arguments"] = about["arguments"] | _MULTIVIEW_1
    if about["format"] == 2:
        about = about | {"format": 3}
        if about["model"] == "multiview":
            about["arguments"] = about["arguments"] | {"blend_gaps": True}
    return about
