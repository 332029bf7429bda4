"""Reading a study's key and the files that its participants saved."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from spdtorch.io.reading import blamed_on, first_bytes
from spdtorch.report.study.design import FORMAT
from spdtorch.runtime.errors import DataError

_MAX_BYTES = 2**24


class Answer(NamedTuple):
    trial: int
    choice: int | None  # an index into the labels, or None if time ran out
    milliseconds: int  # from the end of the clip
    views: int  # above 1 if the page was reloaded while the clip played
    # The visible screen at the end of the clip, in CSS pixels. Not every response has it.
    width: int | None = None
    height: int | None = None


class Key(NamedTuple):
    study: str
    labels: list[str]
    synthetic: bool
    clips: list[str]
    subjects: list[str]
    truth: list[int]
    cut: int  # how many clips were shown in part
    markers: list[str]  # those that were shown; not every key has them


def _read(path: Path) -> dict[str, Any]:
    first_bytes(path, _MAX_BYTES)
    try:
        record = json.loads(path.read_bytes())
        newer = record["format"] > FORMAT
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError("it is damaged, or is not a file of a study: use the file as it was saved") from None
    if newer:
        raise DataError("it comes from a later version of spdtorch: upgrade")
    return record


def read_key(path: Path) -> Key:
    """Read the key that ``build_study`` wrote."""
    with blamed_on(path):
        record = _read(path)
        try:
            trials, labels = record["trials"], record["labels"]
            clips, subjects = ([trial[column] for trial in trials] for column in ("clip", "subject"))
            truth, cut = [labels.index(t["label"]) for t in trials], sum(t["cut"] for t in trials)
            markers = list(map(str, record.get("markers", [])))
            return Key(record["study"], labels, record["synthetic"], clips, subjects, truth, cut, markers)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DataError("it is not a study's key: name the .key.json file made with the page") from None


def _is_sound(answer: Answer, key: Key) -> bool:
    # Not isinstance, which takes true and false for whole numbers.
    needed = answer.trial, answer.milliseconds, answer.views
    optional = [value for value in (answer.choice, answer.width, answer.height) if value is not None]
    return (
        all(type(value) is int for value in (*needed, *optional))
        and answer.trial in range(len(key.clips))
        and (answer.choice is None or answer.choice in range(len(key.labels)))
    )


def _read_response(path: Path, key: Key) -> tuple[str, list[Answer]]:
    record = _read(path)
    if "trials" in record:
        raise DataError("it is a key, not a response")
    if record.get("study") != key.study:
        raise DataError("it answers another study")
    try:
        participant, answers = record["participant"], [Answer(**answer) for answer in record["answers"]]
        sound = isinstance(participant, str) and all(_is_sound(answer, key) for answer in answers)
    except (KeyError, TypeError):
        sound = False
    if not sound or len({answer.trial for answer in answers}) < len(answers):
        raise DataError("its answers are damaged: use the file as it was saved")
    if len(answers) < len(key.clips):
        raise DataError(f"it is unfinished, with {len(answers)} of {len(key.clips)} answers")
    return participant, answers


def read_responses(place: Path, key: Key) -> tuple[dict[str, list[Answer]], dict[str, str]]:
    """Return each participant's answers in a folder or one file, and why each other file was left out."""
    if not place.exists():
        raise DataError(f"{place} does not exist: name a response file, or the folder that holds them")
    folder, paths = (place, place.rglob("*")) if place.is_dir() else (place.parent, [place])
    answers: dict[str, list[Answer]] = {}
    sources, left_out = {}, {}
    for path in sorted(paths, key=lambda path: (len(path.name), path)):
        name = path.relative_to(folder)
        if path.is_dir() or any(part.startswith(".") for part in name.parts):
            continue
        try:
            with blamed_on(name):
                participant, given = _read_response(path, key)
        except DataError as error:
            left_out[str(name)] = str(error).removeprefix(f"{name}: ")
            continue
        if participant not in answers:
            answers[participant], sources[participant] = given, name
        elif given == answers[participant]:
            left_out[str(name)] = f"it is a copy of {sources[participant]}"
        else:
            raise DataError(
                f"{name} and {sources[participant]} in {folder} hold different answers from the same "
                "participant: remove the one that should not count"
            )
    if not answers:
        reasons = "".join(f"\n  {name}: {why}" for name, why in list(left_out.items())[:20])
        raise DataError(f"{place} holds no finished response to this study: check it and the key{reasons}")
    return answers, left_out
