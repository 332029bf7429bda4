"""A survey is a small summary of a clip: enough to choose a data set's markers without keeping its frames."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import lru_cache

import numpy as np

from spdtorch.io import Outline, Recording, conventions
from spdtorch.io.names import marker_key
from spdtorch.motion.body.layout import Layout
from spdtorch.motion.body.skeleton import JOINTS
from spdtorch.motion.body.torso import described_first, radius
from spdtorch.motion.mend import gaps
from spdtorch.motion.mend.repair import find_glitches, marker_spread
from spdtorch.motion.mend.stillness import moving_span
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.person import Person, choose_markers, matches
from spdtorch.motion.preparation.props import find_props
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed

_SETTLING = 0.1  # seconds after a calibration pose in which the body often still falls into place
_FOLLOWING = 8  # frame-to-frame movements that the first one is compared with, to detect a jump
_SWAY = 0.1  # how far someone who stands still moves, in torso radii: about 2 cm
_ARRAYS = ("gaps", "pose", "glitches")


@dataclass(frozen=True, eq=False, slots=True)
class Survey:
    """A clip's person, over ``length`` frames from frame ``first``. ``gaps`` are counted from there too."""

    person: Person
    rate: float
    units: str | None
    first: int
    length: int
    gaps: np.ndarray
    calibrated: bool = False  # whether a calibration pose was dropped
    pose: np.ndarray | None = None  # each marker near the clip's start, to check the torso by
    digest: str = ""  # a hash of the content, if the clip was decoded from a file
    still: bool = False  # whether it hardly moves, like a static trial
    glitches: np.ndarray = field(default_factory=lambda: gaps.NO_GAPS)  # spikes and swaps, listed like gaps
    props: Sequence[int] = ()  # the markers that stand in the room
    clock_start: float = 0.0  # the time of the take's first frame on its file's own clock
    moving: Sequence[int] | None = None  # the start and stop of the frames between its still ends

    def to_arrays(self) -> dict[str, np.ndarray]:
        facts = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays, own = {name: facts.pop(name) for name in _ARRAYS}, facts.pop("person")
        texts = {"person": [own.layout.to_json(), own.columns, own.notes, own.unmatched], "facts": facts}
        return arrays | {name: np.array(json.dumps(value).encode()) for name, value in texts.items()}


class Surveyor:
    """Surveys clips. Clips with the same markers share one ``Person``, and the work of finding it.

    With ``add_torso``, a person whose included markers hold no torso also gets the markers of one.
    """

    def __init__(self, cleaning: Cleaning, add_torso: bool = True) -> None:
        if cleaning.skeleton:  # joints are chosen later, from all the markers
            exclude = tuple(p for p in cleaning.exclude if not any(matches(joint, p) for joint in JOINTS))
            cleaning = replace(cleaning, include=(), exclude=exclude)
        self._cleaning, self._add_torso = cleaning, add_torso
        self.legacy = cleaning.legacy
        self.repairs_takes = cleaning.repair and not cleaning.legacy
        self._people: dict[object, Person] = {}

    def __reduce__(self) -> tuple[Callable[[str], "Surveyor"], tuple[str]]:
        return _surveyor_for, (
            json.dumps([asdict(self._cleaning), self._add_torso], default=np.generic.item),
        )

    def from_arrays(self, arrays: dict[str, np.ndarray]) -> Survey:
        if (text := arrays["person"].item()) not in self._people:
            layout, columns, notes, unmatched = json.loads(text)
            self._people[text] = Person(
                Layout.from_json(layout), tuple(map(tuple, columns)), tuple(notes), tuple(unmatched)
            )
        facts = json.loads(arrays["facts"].item()) | {name: arrays[name].copy() for name in _ARRAYS}
        return Survey(self._people[text], **facts)

    def described(self, recording: Recording) -> Recording:
        """Fill in, from the options, the rate if the recording states none, and the names if it has none."""
        markers, names = recording.markers, self._cleaning.names
        if math.isnan(recording.rate):
            if self._cleaning.rate is None:
                if all(map(str.isdecimal, markers)):
                    raise DataError(
                        "a bare array has no frame rate or marker names: set data.rate and data.names"
                    )
                raise DataError("it states no frame rate: set data.rate")
            recording = replace(recording, rate=self._cleaning.rate)
        if not (names and _are_placeholders(markers, names)):
            return recording
        if len(names) == 1 and (convention := names[0].lower()) in conventions.CONVENTIONS:
            return conventions.named(recording, convention)
        if len(names) != len(markers):
            raise DataError(
                f"it has {len(markers)} markers, and data.names lists {len(names)}: list them all, or "
                f"give one of {', '.join(conventions.CONVENTIONS)}"
            )
        return replace(recording, markers=names)

    def outline(self, outline: Outline, skeleton: bool = False) -> Survey:
        """Survey a clip from its names and gaps alone."""
        if outline.length < 2:
            raise DataError(f"it has {'one frame' if outline.length else 'no frames'}, and motion takes two")
        if not len(outline.gaps):
            person = self._person(outline.markers, None, skeleton)
            return Survey(person, outline.rate, outline.units, 0, outline.length, gaps.NO_GAPS)
        absent = gaps.flags_of(outline.gaps, outline.length, len(outline.markers)).T
        person = self._person(outline.markers, absent, skeleton)
        own = absent[[columns[0] for columns in person.columns]]
        for index, columns in enumerate(person.columns):
            if len(columns) > 1:
                own[index] = absent[list(columns)].all(axis=0)
        first, last = np.flatnonzero(~own.all(axis=0))[[0, -1]].tolist()
        found_gaps = gaps.runs(own[:, first : last + 1].T)
        return Survey(person, outline.rate, outline.units, first, last + 1 - first, found_gaps)

    def recording(self, recording: Recording, whole: tuple[Survey, int] | None = None) -> Survey:
        """Survey a clip, dropping empty frames at its ends and a calibration pose.

        A clip that was cut from a take has the take's glitches: ``whole`` is that one's survey, and where it was cut.
        """
        recording = self.described(recording)
        positions, rate = recording.positions, recording.rate
        outline = Outline(recording.markers, rate, recording.units, len(positions), gaps.find_gaps(positions))
        survey = self.outline(outline, recording.parents is not None)
        first, length, found_gaps, person = survey.first, survey.length, survey.gaps, survey.person
        frames = positions[first : first + length]
        if posed := _calibration_frames(frames, person):
            dropped = min(posed + round(_SETTLING * rate), length)
            first, length, frames = first + dropped, length - dropped, frames[dropped:]
            found_gaps = np.maximum(found_gaps[found_gaps[:, 2] > dropped] - (0, dropped, dropped), 0)
        if length < 2:
            cause = "after its calibration pose" if posed else "between its gaps"
            raise DataError(f"it has {'one frame' if length else 'no frames'} {cause}, and motion takes two")
        pose, glitches = _first_pose(frames, found_gaps, person), gaps.NO_GAPS
        own, size = person.take(frames), marker_spread(pose, self._cleaning.legacy)
        if whole:
            glitches = _glitches_within(whole[0], person, whole[1] + first, length)
        elif self._cleaning.repair:
            glitches = find_glitches(own, rate, size, found_gaps, self._cleaning.legacy)
        if len(glitches):
            pose = _first_pose(frames, np.concatenate([found_gaps, glitches]), person)
        return replace(
            survey,
            first=first,
            length=length,
            gaps=found_gaps,
            calibrated=bool(posed),
            pose=pose,
            still=_is_still(frames, pose, person),
            glitches=glitches,
            props=find_props(frames, pose, person),
            clock_start=recording.clock_start,
            moving=moving_span(own, rate, size, glitches) if self._cleaning.trim else None,
        )

    def _person(self, names: tuple[str, ...], absent: np.ndarray | None, skeleton: bool) -> Person:
        seen = (True,) * len(names) if absent is None else tuple(np.ravel(~absent.all(axis=1)).tolist())
        if (names, seen, skeleton) in self._people:
            return self._people[names, seen, skeleton]
        chosen, included, notes, unmatched = choose_markers(names, seen, skeleton, self._cleaning)
        markers = list(dict.fromkeys(chosen.values())) if self._add_torso else included
        wanted = set(described_first(list(markers), included, self._cleaning.torso).markers)
        chosen = {column: name for column, name in chosen.items() if name in wanted}
        pieces: dict[str, list[int]] = {}
        for column, name in chosen.items():
            pieces.setdefault(marker_key(name), []).append(column)
        # Columns of one name are pieces of one trajectory, unless they are seen together.
        kept: list[tuple[int, ...]] = []
        ambiguous: list[tuple[int, ...]] = []
        for columns in pieces.values():
            seen_together = len(columns) > 1 and (
                absent is None or ((~absent[columns]).sum(axis=0) > 1).any()
            )
            (ambiguous if seen_together else kept).append(tuple(columns))
        if ambiguous:
            shared = listed([chosen[columns[0]] for columns in ambiguous])
            notes.append(f"Left out names that several markers share: {shared}")
        if not included & {chosen[columns[0]] for columns in kept}:
            raise DataError("each of its names belongs to several markers: give them names of their own")
        columns_of = {chosen[columns[0]]: columns for columns in kept}
        layout = described_first(list(columns_of), included, self._cleaning.torso)
        person = Person(layout, tuple(columns_of[name] for name in layout.markers), tuple(notes), unmatched)
        if len(pieces) == len(chosen):  # otherwise the result depends on this clip's gaps
            self._people[names, seen, skeleton] = person
        return person


@lru_cache(maxsize=1)
def _surveyor_for(settings: str) -> Surveyor:
    """Unpickle a surveyor. A worker process is sent one with each file, and keeps the people that it has found."""
    cleaning, add_torso = json.loads(settings)
    return Surveyor(Cleaning(**cleaning), add_torso)


def _are_placeholders(markers: Sequence[str], names: Sequence[str]) -> bool:
    """Say whether markers are only numbered, as 0, 1 or joint0, joint1, so that ``names`` may replace them."""
    if all(map(str.isdecimal, markers)):
        return True
    # If M1 and M2 are among the names too, they tell the markers apart, in whatever order they come.
    keys = set(map(marker_key, markers))
    return len({re.sub(r"\d", "", key) for key in keys}) == 1 and keys.isdisjoint(map(marker_key, names))


def _first_pose(frames: np.ndarray, hidden: np.ndarray, person: Person) -> np.ndarray:
    """Return the first frame in which the most torso markers, or without a torso the most markers, are seen."""
    row = 0
    if (hidden[:, 1] == 0).any():
        flags = gaps.flags_of(hidden, len(frames), len(person.columns))
        row = int(flags[:, person.layout.torso or slice(None)].sum(1).argmin())
    return person.take(frames[row : row + 1])[0].copy()


def _glitches_within(take: Survey, person: Person, start: int, length: int) -> np.ndarray:
    """Return a take's glitches in ``length`` frames from its frame ``start``, counted in those and by ``person``."""
    columns = [take.person.index.get(key, -1 - place) for key, place in person.index.items()]
    runs = gaps.of_columns(take.glitches, columns).copy()
    runs[:, 1:] = (runs[:, 1:] + take.first - start).clip(0, length)
    return runs[runs[:, 1] < runs[:, 2]]


def _is_still(frames: np.ndarray, pose: np.ndarray, person: Person) -> bool:
    """Say whether every marker stays near ``pose``. False without a torso, which gives the scale."""
    if not person.layout.torso:
        return False
    sway = _SWAY * radius(pose[list(person.layout.torso)])
    # Checking the middle frame first settles most clips quickly.
    parts = frames[len(frames) // 2, None], frames
    return bool(sway > 0) and not any((np.abs(person.take(part) - pose) > sway).any() for part in parts)


def _calibration_frames(frames: np.ndarray, person: Person) -> int:
    """Return the length of a calibration pose at the start: a still pose that ends in a jump."""
    still = 1
    while still < len(frames) - 2 and frames[still].tobytes() == frames[0].tobytes():
        still += 1
    head = person.take(frames[still - 1 : still + 1 + _FOLLOWING])
    moves = head[1:] - head[:-1]
    steps = np.sqrt(np.einsum("ijk,ijk->ij", moves, moves))
    # A quick test that settles most clips: the first movement is not ten times any later one.
    if len(steps) < 2 or steps[0].sum() <= 10 * steps[1:].sum(axis=1).min():
        return 0
    seen = np.isfinite(steps)
    mean = np.where(seen, steps, 0).sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
    if not (seen[0].any() and seen[1:].any() and mean[0] > 10 * np.median(mean[1:][seen[1:].any(axis=1)])):
        return 0
    torso = [index for index in person.layout.torso if seen[0, index]]
    # A whole body's radius is about twice its torso's.
    size = radius(head[1, torso]) if len(torso) > 2 else radius(head[1, seen[0]]) / 2
    return still if mean[0] > size / 2 else 0
