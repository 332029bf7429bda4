"""Comparing and listing names that people typed."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

_PUNCTUATION = str.maketrans("", "", " ._")


def folded(text: str) -> str:
    """Return text without its letter case, stray spaces or differences in how accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@lru_cache(maxsize=2**14)
def marker_key(name: str) -> str:
    """Return the normalised name by which markers are matched.

    >>> marker_key("Ann:R.Shoulder"), marker_key("r_shoulder")
    ('rshoulder', 'rshoulder')
    """
    return folded(name.rpartition(":")[2]).translate(_PUNCTUATION)


def one_spelling(names: Sequence[str], lower: bool = False) -> list[str]:
    """Replace each name by its commonest spelling or, with ``lower``, by one in lower case if there is one.

    >>> one_spelling(["Anger", "anger", "S1"], lower=True)
    ['anger', 'anger', 'S1']
    """
    counts = Counter(names)
    best = {
        folded(name): name
        for name in sorted(counts, key=lambda name: (lower and name.islower(), counts[name], name))
    }
    chosen = {name: best[folded(name)] for name in counts}
    return [chosen[name] for name in names]


def listed(names: Sequence[str], most: int = 8) -> str:
    """Join names for a message, counting those past the first ``most``."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
