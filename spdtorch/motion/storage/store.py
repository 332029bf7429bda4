"""A data set's descriptors, computed once: for all folds, all models and, through the cache, all runs."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from spdtorch.io import Clip
from spdtorch.motion.descriptor import Descriptor, embed
from spdtorch.motion.descriptor.batches import for_each_batch
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.motion.storage.rows import Rows
from spdtorch.runtime.cache import Cache, code_version, key
from spdtorch.runtime.devices import resolve_device
from spdtorch.runtime.progress import progress
from spdtorch.runtime.threads import thread_map

_FETCHED = 256  # rows asked of the cache between two steps of the progress bar
# The code that a cached row depends on, besides the modules that define its descriptor and its clips.
_LAYERS = ("runtime", "linalg", "geometry", "io", "motion", "synthetic")
_CODE = (*(f"spdtorch.{layer}" for layer in _LAYERS), "numpy", "scipy", "torch", "ezc3d")


def number_takes(clips: Sequence[Clip]) -> np.ndarray:
    """Number the recordings that the clips come from. A clip that names none is a take of its own."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(clip.take or i, len(numbers)) for i, clip in enumerate(clips)])


class Consumer(Protocol):
    """What the store needs to know of a model: which descriptor it takes, in which coordinates, at what cost."""

    @property
    def chart(self) -> str: ...
    def describer(self, descriptor: Descriptor) -> Descriptor: ...
    def require(self, count: int, width: int, device: torch.device) -> None: ...


class Store:
    """Computes the table of features that a model asks for, and keeps the latest for the next model to reuse."""

    def __init__(
        self,
        clips: Clips,
        descriptor: Descriptor | None = None,
        device: str | torch.device = "auto",
        cache: Cache | None = None,
    ) -> None:
        self.clips, self.descriptor, self.cache = clips, descriptor or Descriptor(), cache
        self.descriptor.check()
        self.device, self.dtype = resolve_device(device), getattr(torch, self.descriptor.dtype)
        self._first: dict[str, Tensor] = {}
        self._last: dict[str, Rows] = {}

    def require(self, model: Consumer) -> None:
        """Raise ``ResourceError`` if the model could not be trained on the clips. Only one is read."""
        model.require(len(self.clips.clips), self._first_row(model).shape[1], self.device)

    def rows(self, model: Consumer, training: bool = True) -> Rows:
        """Return one row a clip. When ``training``, first check that the model has the memory for them."""
        if training:
            self.require(model)
        recipe, count = self._recipe(model), len(self.clips.clips)
        if recipe not in self._last:
            self._last.clear()
            first = self._first_row(model)
            rows = Rows.empty(count, first.shape[1], self.dtype, self.device)
            rows.takes = number_takes(self.clips.clips)
            rows[:1].write(first)
            self._produce(model, np.arange(1, count), lambda batch, values: rows[batch].write(values))
            self._last[recipe] = rows
        return self._last[recipe]

    def extract(self, model: Consumer, index: np.ndarray | None = None) -> None:
        """Put the rows of the clips at ``index``, or of all, in the cache, holding none of them."""
        index = np.arange(len(self.clips.clips)) if index is None else np.asarray(index, int)
        self._produce(model, index, lambda batch, values: None)

    def _first_row(self, model: Consumer) -> Tensor:
        if (recipe := self._recipe(model)) not in self._first:
            self._produce(model, np.arange(1), lambda _, values: self._first.update({recipe: values}))
        return self._first[recipe]

    def _recipe(self, model: Consumer) -> str:
        describer = model.describer(self.descriptor)
        return repr((type(describer), describer.settings, model.chart, self.clips.layout.to_json()))

    def _produce(
        self, model: Consumer, index: np.ndarray, keep: Callable[[np.ndarray, Tensor], None]
    ) -> None:
        describer, recipe, cache = model.describer(self.descriptor), self._recipe(model), self.cache
        if not type(describer).__module__.startswith("spdtorch."):
            cache = None  # keys cover only spdtorch's code, so an edit to the user's subclass would go unseen
        modules = (type(describer).__module__, type(self.clips).__module__)
        code = code_version(*_CODE, *(name for name in modules if name.startswith("spdtorch.")))
        missing: dict[int, str] = {}

        def fetch(i: int) -> str | None:
            """Keep a clip's row if it is in the cache, or else return its key."""
            name = key("descriptor", code, recipe, self.clips.key(i))
            if cache and (entry := cache.get(name)):
                keep(np.array([i]), torch.from_numpy(entry["row"])[None])
                return None
            return name

        for start in progress(range(0, len(index), _FETCHED), "cache") if cache else ():
            part = index[start : start + _FETCHED].tolist()
            missing |= {i: name for i, name in zip(part, thread_map(fetch, part), strict=True) if name}

        def save(batch: np.ndarray, values: Tensor) -> None:
            keep(batch, values)
            if cache:
                for i, row in zip(batch.tolist(), values.numpy(force=True), strict=True):
                    cache.put(missing[i], {"row": row})

        for_each_batch(
            self.clips,
            np.fromiter(missing, int) if cache else index,
            lambda motion: embed(describer.describe(motion), model.chart),
            save,
            self.dtype,
            self.device,
        )
