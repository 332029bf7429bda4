"""Where each of a layout's markers comes from: a person's own marker, a rig's joint, or an estimate."""

import re
from typing import NamedTuple

import numpy as np

from spdtorch.io.names import marker_key
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.skeleton import Rig, with_parents
from spdtorch.motion.mend import gaps
from spdtorch.motion.mend.estimates import estimating
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.common import CommonSkeleton
from spdtorch.motion.preparation.person import Person
from spdtorch.motion.preparation.shared_markers import GOOD_COMPLETE, frames_in_view, long_gaps
from spdtorch.motion.preparation.survey import Survey
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed

ONE_BODY = "to mix marker sets or skeletons, train with data.skeleton=common"
# Bytes that are not text: as they are read today, and as they stand in models of the first format.
_UNDECODED = re.compile(r"(\\x[0-9a-f]{2}|[\ufffd?])+")
# A take that lacks more than this share of the markers is of another marker set.
_MOST_MISSING = 0.4


class Source(NamedTuple):
    """The ``indices`` of a person's markers. A ``rig`` takes them to joints, and ``estimate`` adds the ``missing``."""

    indices: list[int]
    rig: Rig | None = None
    estimate: np.ndarray | None = None
    missing: tuple[int, ...] = ()


class Sources:
    """Finds each clip's source of a layout's markers. Clips with the same markers share the work.

    Markers that a clip lacks, or hides for most of its length, are estimated if the layout has their covariance.
    """

    def __init__(self, cleaning: Cleaning, layout: Layout, common: CommonSkeleton | None = None) -> None:
        self._max_gap, self._layout = cleaning.max_gap, layout
        self._common = common or (CommonSkeleton(cleaning) if cleaning.skeleton else None)
        self._known: dict[tuple[Person, frozenset[int]], Source] = {}

    def of(self, survey: Survey) -> Source:
        """Return a clip's source, or raise a ``DataError`` that lists what it lacks."""
        if self._common:
            joints = self._common.mapped(survey).centres.keys()
            source = self._estimating([not joints >= set(with_parents([j])) for j in self._layout.markers])
            present = [name for i, name in enumerate(self._layout.markers) if i not in source.missing]
            indices, rig = self._common.rig(
                survey, Layout(tuple(present)) if source.missing else self._layout
            )
            return source._replace(indices=indices, rig=rig)
        kind = survey.person, self._hidden(survey)
        if kind not in self._known:
            self._known[kind] = self._by_name(*kind)
        return self._known[kind]

    def _hidden(self, survey: Survey) -> frozenset[int]:
        if self._layout.covariance is None or not len(unfilled := long_gaps(survey, self._max_gap)):
            return frozenset()
        seen = survey.length - gaps.totals(unfilled)
        return frozenset(np.flatnonzero(seen < GOOD_COMPLETE * frames_in_view(survey, unfilled)).tolist())

    def _estimating(self, lacks: list[bool]) -> Source:
        """Return a source that estimates what a clip ``lacks``, if that can be done."""
        if self._layout.covariance is None or not 0 < np.mean(lacks) <= _MOST_MISSING:
            return Source([])
        estimate = estimating(self._layout.covariance, np.flatnonzero(np.logical_not(lacks)))
        return Source([], estimate=estimate, missing=tuple(np.flatnonzero(lacks).tolist()))

    def _by_name(self, person: Person, hidden: frozenset[int]) -> Source:
        markers = self._layout.markers
        places = [_place(person, marker_key(name)) for name in markers]
        source = self._estimating([place is None or place in hidden for place in places])
        absent = [name for name, place in zip(markers, places, strict=True) if place is None]
        if absent and not source.missing:
            raise DataError(
                f"it lacks {len(absent)} of the {len(markers)} markers in use, or never sees them: "
                f"{listed(absent, 100)}; label them, or train without them, using data.exclude; {ONE_BODY}"
            )
        indices = [place for i, place in enumerate(places) if place is not None and i not in source.missing]
        return source._replace(indices=indices)


def _place(person: Person, key: str) -> int | None:
    if key in person.index or {"\ufffd", "?"}.isdisjoint(key):
        return person.index.get(key)
    alike = [i for other, i in person.index.items() if _UNDECODED.sub("?", other) == _UNDECODED.sub("?", key)]
    return alike[0] if len(alike) == 1 else None
