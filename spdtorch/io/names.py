"""Comparing names that people typed."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

_PUNCTUATION = str.maketrans("", "", " ._")


def folded(text: str) -> str:
    """Return text without its letter case, stray spaces or differences in how accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def letters(title: str) -> str:
    """Return only the letters and digits of a column's title, folded."""
    return re.sub(r"[\W_]+", "", folded(title))


@lru_cache(maxsize=2**14)
def marker_key(name: str) -> str:
    """Return the normalised name by which markers are matched.

    >>> marker_key("Ann:R.Shoulder"), marker_key("r_shoulder")
    ('rshoulder', 'rshoulder')
    """
    return folded(name.rpartition(":")[2]).translate(_PUNCTUATION)


def has_prefix(marker: str, prefix: str) -> bool:
    """Say whether a marker's name starts with a person's.

    >>> has_prefix("Ann:LASI", "ann"), has_prefix("Ann_LASI", "Ann"), has_prefix("Ann 2:LASI", "Ann")
    (True, True, False)
    """
    marker, prefix = folded(marker), folded(prefix).rstrip(":_")
    if ":" in marker:
        return marker.rpartition(":")[0].strip() == prefix
    return marker.startswith(tuple(prefix + mark for mark in "_ .-"))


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


def lookalikes(names: Sequence[str]) -> list[list[str]]:
    """Group the names that differ only by leading zeros, accents, spaces or punctuation.

    >>> lookalikes(["01", "1", "Zoé", "Zoe.", "1-11", "11-1", "101"])
    [['01', '1'], ['Zoe.', 'Zoé']]
    """
    groups = defaultdict(list)
    for name in sorted(set(names)):
        plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", folded(name)))
        plain = re.sub(r"[.,]0+$", "", plain)  # a spreadsheet's 1.0
        plain = "".join(" " if unicodedata.category(c)[0] in "PZC" else c for c in plain)
        # A separator matters only between two numbers.
        groups[re.sub(r"(?<!\d)0+(?=\d)|(?<!\d) +| +(?![\d ])", "", plain)].append(name)
    return [group for group in groups.values() if len(group) > 1]
