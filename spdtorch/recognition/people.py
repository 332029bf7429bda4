"""Calibrating to the person: a model sees how a clip differs from the same person's reference clips."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from torch import Tensor

from spdtorch.estimators.rows import Rows
from spdtorch.io import Clip
from spdtorch.io.names import folded
from spdtorch.motion import Prepared
from spdtorch.recognition.centres import BASELINE_SHARE, Baselines, Centre, mean_row, own_mean
from spdtorch.recognition.novelty import is_sound
from spdtorch.recognition.profiles import Profiler, Profiles
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.options import Flag
from spdtorch.runtime.wording import listed


@dataclass(frozen=True)
class Centring:
    """Which of a person's clips are the reference: all with ``recentre``, or those labelled ``baseline``."""

    recentre: bool = False
    baseline: str | None = None

    def __post_init__(self) -> None:
        Flag("subtract each subject's mean").check("recentre", self.recentre)
        if self.baseline is not None:
            object.__setattr__(self, "baseline", str(self.baseline))
            if self.recentre or not self.baseline.strip():
                raise OptionError("give either recentre=true or the name of a label as baseline, not both")

    def __bool__(self) -> bool:
        return self.recentre or self.baseline is not None

    def least(self, can_fall_back: bool) -> int:
        """Return how many reference clips a person needs. One less its own mean is nothing, but to a plain model."""
        return 2 if self.recentre and not can_fall_back else 1

    def is_baseline(self, clips: Sequence[Clip]) -> np.ndarray:
        wanted = self.baseline and folded(self.baseline)
        return np.array([folded(clip.label) == wanted for clip in clips], bool)

    def is_reference(self, clips: Sequence[Clip]) -> np.ndarray:
        return self.is_baseline(clips) | self.recentre

    def scored(self, clips: Sequence[Clip]) -> np.ndarray:
        """Return the indices of the clips that get a label: all but the baseline's."""
        if (is_baseline := self.is_baseline(clips)).all():
            raise DataError(f"every clip is of the baseline, {self.baseline!r}: add the clips to label")
        return np.flatnonzero(~is_baseline)

    def check_people(self, clips: Sequence[Clip], can_fall_back: bool) -> None:
        """Raise ``DataError`` unless each clip has a subject, and each subject enough reference clips."""
        if bare := [clip.name for clip in clips if not clip.subject]:
            raise DataError(
                f"the model compares each clip with the same person's others, but no subject is given for "
                f"{listed(bare, 3)}: name it in a manifest or with data.pattern={{subject}}_*; or, if they "
                "are all of one person, give their folder as reference=PATH too"
            )
        is_reference = self.is_reference(clips)
        people = by_subject(clips).items()
        if few := [name for name, own in people if is_reference[own].sum() < self.least(can_fall_back)]:
            raise self.too_few(few)

    def too_few(self, subjects: Sequence[str], why: str = "") -> DataError:
        who = f"subject {listed(subjects, 20)}" if any(subjects) else "the person"
        if self.recentre:
            return DataError(
                f"too few clips of {who} for a mean{why}: re-centring needs two or more, and works best with "
                "as many of each label"
            )
        return DataError(f"no baseline clip of {who}{why}: add a take with the label {self.baseline!r}")

    def check_chart(self, chart: str) -> None:
        if self and chart == "euclid":
            raise OptionError(
                "recentre and baseline subtract mean logs: use them with the logeuclid or logchol metric"
            )


def by_subject(clips: Sequence[Clip]) -> dict[str, np.ndarray]:
    """Return the indices of each subject's clips."""
    found = defaultdict(list)
    for index, clip in enumerate(clips):
        found[clip.subject].append(index)
    return {subject: np.array(own) for subject, own in sorted(found.items())}


def less_centres(rows: Rows, clips: Sequence[Clip], centre_of: Callable[[str], Centre]) -> Rows:
    """Return each row less its subject's centre. The rows stream, so they may be larger than memory."""
    centred = rows.like(rows.width)
    centred.mirror = rows.mirror
    for subject, own in by_subject(clips).items():
        offset, scale = centre_of(subject)
        for part, block in rows[own].blocks():
            centred[own[part]].write((block - offset).div_(scale))
    return centred


class People:
    """A labelled set under a centring: the clips that are ``scored``, and each subject's references.

    Nonsense among a subject's references is left out, unless too few would remain.
    """

    def __init__(self, prepared: Prepared, centring: Centring, cache: Cache | None = None) -> None:
        prepared.check_leaks()
        self.centring, self.scored, self._clips = centring, prepared, prepared.clips
        self.profiler = Profiler(prepared, cache)
        if not centring:
            return
        if not centring.is_reference(self._clips).any():
            labels = listed(sorted({clip.label for clip in self._clips}), 30)
            raise OptionError(f"baseline names {centring.baseline!r}, but the data's labels are: {labels}")
        is_rated = bool(self._clips[0].ratings)
        centring.check_people(self._clips, can_fall_back=not is_rated)
        self._index = centring.scored(self._clips)
        self.scored = prepared.subset(self._index) if centring.baseline else prepared
        if centring.baseline and not is_rated and len({clip.label for clip in self.scored.clips}) < 2:
            raise DataError(f"training needs two labels or more besides the baseline, {centring.baseline!r}")

    def profiles(self) -> Profiles:
        """Return the profiles of the scored clips."""
        profiles = self.profiler.profiles()
        return profiles.take(self._index) if self.centring.baseline else profiles

    @cached_property
    def _references(self) -> dict[str, np.ndarray]:
        is_reference, found = self.centring.is_reference(self._clips), {}
        for subject, clips in by_subject(self._clips).items() if self.centring else ():
            own = clips[is_reference[clips]]
            sound = own[is_sound(self.profiler.profiles().take(own))]
            found[subject] = sound if len(sound) >= self.centring.least(False) else own
        return found

    @property
    def references(self) -> dict[str, list[str]]:
        """The names of each subject's reference clips."""
        return {subject: [self._clips[i].name for i in own] for subject, own in self._references.items()}

    def centred(self, rows: Rows, views: Sequence[slice]) -> Rows:
        """Take one row for each clip of the whole set to those that the model sees, one for each scored clip."""
        if not self.centring:
            return rows
        return less_centres(rows[self._index], self.scored.clips, partial(self.centre, rows, views))

    def centre(self, rows: Rows, views: Sequence[slice], subject: str) -> Centre:
        """Return a subject's centre, given one row for each clip of the whole set."""
        own = self._own(rows, subject)
        return own_mean(*own, views) if self.centring.recentre else Centre(BASELINE_SHARE * mean_row(*own))

    def baselines(self, rows: Rows, views: Sequence[slice]) -> Baselines | None:
        """Return what a saved model keeps of the subjects' baselines, given one row for each clip."""

        def means() -> Iterator[Tensor]:
            return (mean_row(*self._own(rows, subject)) for subject in self._references)

        return Baselines.of(means, len(self._references), views) if self.centring.baseline else None

    def _own(self, rows: Rows, subject: str) -> tuple[Rows, list[Clip]]:
        own = self._references[subject]
        return rows[own], [self._clips[i] for i in own]
