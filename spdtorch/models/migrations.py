"""Bringing the settings of a saved model up to today's format.

When a default changes, a migration writes the old value into the settings, so the model keeps its scores.
"""

from typing import Any

FORMAT = 2


def upgrade(about: dict[str, Any]) -> dict[str, Any]:
    """Return a saved model's settings, from any earlier format, in today's."""
    if about["format"] == 1:
        about = about | {
            "format": 2,
            "cleaning": about["cleaning"] | {"repair": False, "skeleton": None, "joints": None},
        }
    return about
