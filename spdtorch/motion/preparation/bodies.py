"""What a data set's clips show of the body: the people in them, and names that the geometry contradicts."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice

import numpy as np

from spdtorch.io import Dataset
from spdtorch.io.conventions import conventions_of
from spdtorch.io.names import folded
from spdtorch.motion.body.guessing import likely_torso
from spdtorch.motion.body.torso import collarbones
from spdtorch.motion.preparation.cleaning import Cleaning
from spdtorch.motion.preparation.person import Person, asked_people
from spdtorch.motion.preparation.survey import Survey
from spdtorch.runtime.errors import DataError

_POSES = 25  # of each marker set, which outvote a glitch


def one_person_each(dataset: Dataset, cleaning: Cleaning) -> Dataset:
    """Make a clip for each person whom ``data.person`` names in a take, or for the one who is its subject."""
    if len(cleaning.person) < 2 and not set("*?[") & set("".join(cleaning.person)):
        return dataset
    found: dict[object, list[str]] = {}
    people = []
    for index, clip in enumerate(dataset.clips):
        take = (clip.path, clip.person) if clip.path else index
        if take not in found:
            found[take] = []
            with suppress(DataError):  # which the survey will report
                found[take] = asked_people(dataset.whole(index), cleaning)
        several = found[take] if len(found[take]) > 1 else []
        people.append([prefix for prefix in several if folded(prefix) == folded(clip.subject)] or several)
    return dataset.by_person(people) if any(people) else dataset


def misnamed(surveys: Iterable[Survey]) -> set[str]:
    """Return the markers that are named as shoulders, and lie too close together to be."""
    poses: dict[Person, list[np.ndarray]] = {}
    for survey in surveys:
        if survey.pose is not None:
            poses.setdefault(survey.person, []).append(survey.pose)
    return {
        name
        for person, own in islice(poses.items(), _POSES)
        for name in collarbones(person.layout.markers, np.array(own[:: -(-len(own) // _POSES)]))
    }


def advice(dataset: Dataset, surveys: Mapping[int, Survey], cleaning: Cleaning) -> str:
    """Return what to add to an error about the torso: the option that would name it, going by the first clip."""
    if not surveys or (cleaning.torso and not cleaning.skeleton):
        return ""
    index, survey = next(iter(surveys.items()))
    names, hints = survey.person.layout.markers, []
    if all(name[-1:].isdecimal() for name in names) and (fitting := conventions_of(len(names))):
        hints.append(f"So many numbered joints fit data.names={' or '.join(fitting)}.")
    with suppress(DataError):
        if found := likely_torso(survey.person.take(dataset.whole(index).positions)):
            (a, b), (c, d) = ([_quoted(names[column]) for column in pair] for pair in found)
            option = f"data.torso={{pelvis:[{c},{d}],shoulders:[{a},{b}],left:[{a},{c}],right:[{b},{d}]}}"
            if cleaning.skeleton:
                option = f"data.joints={{left_shoulder:{a},right_shoulder:{b},left_hip:{c},right_hip:{d}}}"
            hints.append(
                f"If it is a whole body, its shape and movement suggest {option}. Check that, and which side is "
                "the left."
            )
    return "".join(f"\n  {hint}" for hint in hints)


def _quoted(name: str) -> str:
    return name if name.replace("_", "").replace(".", "").isalnum() else f"'{name}'"
