"""A trained model's file: one ``.npz`` of JSON and numbers, without pickles, which is checked whole on loading."""

import json
import os
import re
from collections.abc import Iterable
from copy import copy
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar
from zipfile import is_zipfile

import numpy as np
import torch
from torch import Tensor

from spdtorch.estimators.base import Model
from spdtorch.estimators.rows import Rows
from spdtorch.io.archive import Archive, damage_refused
from spdtorch.io.reading import blamed_on
from spdtorch.linalg import pack
from spdtorch.motion import Cleaning, Layout
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.options import Edition, ViewOptions
from spdtorch.recognition.balance import Balance
from spdtorch.recognition.catalogue import find_model
from spdtorch.recognition.centres import Baselines, views_of
from spdtorch.recognition.detector import BACKGROUND, Detector
from spdtorch.recognition.familiarity import Familiarity, Sample
from spdtorch.recognition.migrations import FORMAT, About, upgrade
from spdtorch.recognition.novelty import Novelty
from spdtorch.recognition.people import Centring
from spdtorch.recognition.reliance import Reliance
from spdtorch.recognition.saved import Fallback, Saved
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.runtime.files import atomic_write
from spdtorch.runtime.wording import listed

# Files are saved uncompressed, and a model's numbers would hardly shrink. So beyond this many bytes, a file
# that unpacks to this many times its size is no model.
_SMALL, _MOST_EXPANSION = 2**24, 10
_MOST_ARRAYS, _MOST_SETTINGS_BYTES, _MOST_MARKERS = 10_000, 2**24, 4096
# No fit gives a larger number, and products of such numbers are still finite. Only these may be infinite.
_LARGEST, _UNBOUNDED = 1e30, ("temperature", "most_duration", "shifts")

Arrays = dict[str, np.ndarray]
Part = TypeVar("Part", Balance, Baselines, Familiarity, Novelty, Reliance)


def save(path: str | os.PathLike[str], saved: Saved) -> None:
    model = saved.model
    used, restored = (model.describer(descriptor) for descriptor in (saved.descriptor, Descriptor()))
    if type(used) is not type(restored):
        raise OptionError(
            f"a saved file cannot name {type(used).__name__}: return it from the model's describer"
        )
    arrays = _arrays_of(model, saved.familiarity)
    arrays |= _fields(novelty=saved.novelty, baselines=saved.baselines, reliance=saved.reliance)
    if saved.fallback:
        plain, familiarity, balance = saved.fallback
        arrays |= {f"plain.{name}": values for name, values in _arrays_of(plain, familiarity).items()}
        arrays |= _fields(balance=balance)
    about = {
        "format": FORMAT,
        "spdtorch": version("spdtorch"),
        "model": model.name,
        "arguments": model.get_params(),
        "labels": model.classes_.tolist(),
        "width": model.width_,
        "descriptor": saved.descriptor.settings,
        "layout": saved.layout.to_json(),
        "cleaning": asdict(saved.cleaning),
        "centring": asdict(saved.centring),
        "events": asdict(saved.events) if saved.events else None,
        "synthetic": saved.synthetic,
        "sides": saved.sides,
        "arrays": {name: values.shape for name, values in arrays.items()},
    }
    if isinstance(model, ViewOptions):
        about["edition"] = asdict(model.edition)
    text = json.dumps(about, default=lambda value: np.asarray(value).tolist())
    with atomic_write(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, recogniser=np.array(text), **arrays)


def _arrays_of(model: Model, familiarity: Familiarity | None) -> Arrays:
    arrays = {f"state.{name}": value.numpy(force=True) for name, value in model.state_.items()}
    if (temperature := model.calibrate()) is not None:
        arrays["temperature"] = np.array(temperature)
    if model.margins_ is not None:
        arrays["margins"] = model.margins_
    return arrays | _fields(familiarity=familiarity)


def _fields(**parts: object) -> Arrays:
    fields = ((prefix, vars(part)) for prefix, part in parts.items() if part)
    return {f"{prefix}.{name}": np.asarray(value) for prefix, own in fields for name, value in own.items()}


def load(path: str | os.PathLike[str]) -> Saved:
    """Read a file of this or an earlier format. Any fault is one ``DataError`` that names it."""
    with blamed_on(str(path)), damage_refused():
        about, arrays = _read(path)
        if about["format"] > FORMAT:
            raise DataError(f"it was saved by spdtorch {about.get('spdtorch')}: upgrade to that release")
        try:
            kind = find_model(str(about.get("model")))
        except OptionError as error:
            raise DataError(str(error)) from None
        try:
            upgrade(about)
            return _restore(kind, about, arrays)
        except KeyError as error:
            raise _damaged(f"it lacks {error}") from None
        # The model is tried on the file's numbers, so a misfit among them may surface as any of these.
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError) as error:
            raise _damaged(str(error).partition("\n")[0][:200]) from None


def _damaged(cause: str) -> DataError:
    return DataError(f"it is damaged ({cause}): copy it again, or fit the model again")


def _read(path: str | os.PathLike[str]) -> tuple[About, Arrays]:
    not_a_model = DataError("it is not a model, or is damaged: make one with `spdtorch fit`")
    most = max(_SMALL, _MOST_EXPANSION * Path(path).stat().st_size)
    if Path(path).is_dir():
        raise DataError("it is a folder, not a model: name the model's file first, then the takes")
    if not Path(path).is_file() or not is_zipfile(path):
        raise not_a_model
    with Archive(path) as archive:
        members = archive.infolist()
        if "recogniser" not in archive or len(members) > _MOST_ARRAYS:
            raise not_a_model
        size = sum(member.file_size for member in members)
        if size > most or archive.getinfo("recogniser.npy").file_size > _MOST_SETTINGS_BYTES:
            raise _damaged(f"it would unpack to {size / 2**20:,.0f} MiB, far more than its model can need")

        def read(name: str) -> np.ndarray:
            with archive.array(name) as (file, header):
                return header.read(file).copy()

        if re.search(r"\d{100}", text := read("recogniser").item()):
            raise _damaged("a setting is out of range")
        about = json.loads(text)
        names = {member.filename.removesuffix(".npy") for member in members} - {"recogniser"}
        if not isinstance(about, dict) or not isinstance(about.get("format"), int) or about["format"] < 1:
            raise not_a_model
        # Files of the first format do not list their arrays.
        if "arrays" in about and about["format"] <= FORMAT and (odd := names ^ set(about["arrays"])):
            raise _damaged(f"these arrays are missing or do not belong: {listed(sorted(odd))}")
        return about, {name: read(name) for name in sorted(names)}


def _restore(kind: type[Model], about: About, arrays: Arrays) -> Saved:
    for name, values in arrays.items():
        if "arrays" in about and list(values.shape) != about["arrays"][name]:
            raise DataError(f"{name} has shape {values.shape}, not {about['arrays'][name]}")
        if values.dtype.kind not in "biufc" or np.isnan(values).any():
            raise DataError(f"{name} holds values that are not numbers")
        if (np.abs(values[~np.isposinf(values)] if name.endswith(_UNBOUNDED) else values) > _LARGEST).any():
            raise DataError(f"{name} is out of range")
    model, descriptor = kind(**about["arguments"]), Descriptor(**about["descriptor"])
    layout, cleaning = Layout.from_json(about["layout"]), Cleaning(**about["cleaning"])
    centring = Centring(**about["centring"])
    # A missing setting would silently take today's default. A user's own model may have gained arguments.
    _require(about["descriptor"], descriptor.settings)
    _require(about["cleaning"], vars(cleaning))
    _require(about["centring"], vars(centring))
    _require(about["arguments"], model.get_params() if _is_ours(model) else ())
    if isinstance(model, ViewOptions):
        model.edition = Edition(**about["edition"])
        _require(about["edition"], vars(model.edition))
    model.check()
    descriptor.check()
    _check_layout(layout, model.describer(descriptor), about["width"])

    plain_arrays, markers = _pop(arrays, "plain."), len(layout.markers)
    familiarity = _fit(model, about, arrays, descriptor, layout)
    labels, width, fallback = model.classes_, model.width_, None
    if balance := _part(Balance, arrays, len(labels)):
        plain = copy(model)
        fallback = Fallback(plain, _fit(plain, about, plain_arrays, descriptor, layout), balance)
    if reliance := _part(Reliance, arrays, markers):
        layout = replace(layout, covariance=reliance.covariance)
    novelty = _part(Novelty, arrays, markers)
    baselines = _part(Baselines, arrays, width, views_of(model.describer(descriptor), width))
    if bool(baselines) != bool(centring.baseline):
        raise DataError("it has a baseline's label or its rows, but not both")
    events = None if about["events"] is None else Detector.from_json(about["events"])
    if events and set(events.ranges) != set(labels.tolist()) - {BACKGROUND}:
        raise DataError("its events are not those of its labels")
    if arrays or plain_arrays:
        raise DataError(f"these arrays do not belong: {listed([*arrays, *plain_arrays])}")
    if not isinstance(sides := about["sides"], list) or not all(isinstance(pair, str) for pair in sides):
        raise DataError("its sides are not a list of names")
    learned = novelty, centring, baselines, events, familiarity, fallback, reliance, tuple(sides)
    return Saved(model, descriptor, layout, cleaning, bool(about["synthetic"]), *learned)


def _part(kind: type[Part], arrays: Arrays, *sizes: Any) -> Part | None:
    """Take one part's arrays, if it has any, out of ``arrays``, and check that they suit the model's ``sizes``."""
    if not (fields := _pop(arrays, f"{kind.__name__.lower()}.")):
        return None
    part = kind(**fields)
    part.check(*sizes)
    return part


def _fit(
    model: Model, about: About, arrays: Arrays, descriptor: Descriptor, layout: Layout
) -> Familiarity | None:
    """Give the model its own ``arrays``, which are removed from them, and try it. Return its familiarity."""
    labels = np.array(about["labels"])
    if (margins := arrays.pop("margins", None)) is not None:
        if not labels.shape == margins.shape == np.unique(labels).shape or (margins < 0).any():
            raise DataError("its ratings do not each have a name and a margin")
    elif labels.ndim != 1 or len(labels) < 2 or not np.array_equal(labels, np.unique(labels)):
        raise DataError("its labels are not two or more different names, in order")
    temperature = float(arrays.pop("temperature")) if "temperature" in arrays else None
    if temperature is not None and temperature < 1 / _LARGEST:
        raise DataError("its temperature is not positive")
    state = {name: torch.from_numpy(values) for name, values in _pop(arrays, "state.").items()}
    model.restore(state, labels, about["width"], temperature, margins)
    rows = _check_state(model, getattr(torch, descriptor.dtype), is_listed="arrays" in about)
    rows.mirror = model.describer(descriptor).mirror(layout)
    sample = Sample.of(model, rows)
    return _part(
        Familiarity, arrays, len(labels) if margins is None else 1, sample.values.shape[1] if sample else -1
    )


def _is_ours(thing: object) -> bool:
    return type(thing).__module__.startswith("spdtorch.")


def _require(settings: dict[str, Any], names: Iterable[str]) -> None:
    if missing := [name for name in names if name not in settings]:
        raise DataError(f"it lacks the settings {listed(missing)}")


def _pop(arrays: Arrays, prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): arrays.pop(name) for name in list(arrays) if name.startswith(prefix)}


def _check_layout(layout: Layout, describer: Descriptor, width: int) -> None:
    """Check that the markers give rows of ``width`` numbers."""
    count = len(layout.markers)
    if not all(isinstance(name, str) for name in layout.markers) or len(set(layout.markers)) != count:
        raise DataError("its markers do not each have a name of their own")
    if not isinstance(width, int) or not 0 < width <= 2**27 or not 0 < count <= _MOST_MARKERS:
        raise DataError(f"no model has {count} markers and rows of {width} numbers")
    if describer.needs_torso and not layout.torso:
        raise DataError("its markers have no torso")
    if _is_ours(describer):
        count = layout.described
        # Counting up stops before a false number of markers can cost memory.
        tried = min(8, count)
        while (found := describer.feature_markers(tried).shape[1]) < width and tried < count:
            tried = min(2 * tried, count)
        if (tried, found) != (count, width):
            raise DataError(f"its {count} markers do not give rows of {width} numbers")


class _Watched(dict[str, Tensor]):
    """A state that notes which of its arrays are read."""

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__(state)
        self.unread = set(state)

    def __getitem__(self, name: str) -> Tensor:
        self.unread.discard(name)
        return super().__getitem__(name)


def _check_state(model: Model, dtype: torch.dtype, is_listed: bool) -> Rows:
    """Check that the arrays suit each other, the labels and the width, by scoring two rows. Return those."""
    size = sum(values.numel() for values in model.state_.values())
    for name, values in model.state_.items() if _is_ours(model) else ():
        # Whole numbers are indices and counts, which size tables and loops.
        most = torch.inf if values.is_floating_point() else size
        if not values.numel() or not (values.abs() < most).all():
            raise DataError(f"state.{name} is empty or out of range")
    side = int((2 * model.width_) ** 0.5)
    # Where the rows are packed matrices, these must be positive definite.
    packed = side * (side + 1) // 2 == model.width_
    row = pack(torch.eye(side, device="cpu")) if packed else torch.linspace(1, 2, model.width_, device="cpu")
    state = _Watched({name: v.to(dtype) if v.is_floating_point() else v for name, v in model.state_.items()})
    rows = Rows.of(torch.stack([row, 2 * row]).to(dtype))
    scores = model.score_rows(state, rows)
    if scores.shape != (2, len(model.classes_)):
        raise DataError(f"its arrays do not give one score for each of its {len(model.classes_)} labels")
    if _is_ours(model) and not scores.isfinite().all():
        raise DataError("its scores are not finite")
    # Without a list of the arrays, one that is missing shows in others that are then left unused.
    unused = sorted(name for name in state.unread if model.state_[name].is_floating_point())
    if unused and _is_ours(model) and not is_listed:
        raise DataError(f"it has no use for the arrays {listed(unused)}, so others may be missing")
    return rows
