"""Phrases that many messages share."""

from collections.abc import Sequence


def listed(names: Sequence[str], most: int = 8) -> str:
    """Join names for a message, counting those past the first ``most``."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
