"""A data set's descriptors, computed once: for all folds, all models and, through the cache, all runs."""

from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from spdtorch.estimators.base import Model
from spdtorch.estimators.charts import embed
from spdtorch.estimators.rows import Rows
from spdtorch.io import Clip
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.batches import for_each_batch
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.runtime.cache import Cache, code_version, key
from spdtorch.runtime.devices import fall_back, resolve_device, room, why_too_full
from spdtorch.runtime.progress import progress
from spdtorch.runtime.threads import thread_map

_FETCHED = 64  # rows asked of the cache at once, which go to a GPU as one block
_STATE_COPIES = 2  # scoring holds a fitted model's state, and a centred copy of it
# The code that a cached row depends on.
_LAYERS = "runtime linalg geometry io estimators.charts motion recognition.store synthetic"
_CODE = (*(f"spdtorch.{layer}" for layer in _LAYERS.split()), "numpy", "scipy", "torch")

Watch = Callable[[int, np.ndarray], None]


def number_takes(clips: Sequence[Clip]) -> np.ndarray:
    """Number the recordings that the clips come from. A clip that names none is a take of its own."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(clip.take or i, len(numbers)) for i, clip in enumerate(clips)])


class _Watched:
    """Clips that show their frames to ``watch`` as they are loaded."""

    def __init__(self, clips: Clips, watch: Watch) -> None:
        self._clips, self._watch = clips, watch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._clips, name)

    def frames(self, index: int) -> np.ndarray:
        self._watch(index, frames := self._clips.frames(index))
        return frames


class Store:
    """Computes the table of features that a model asks for, and keeps the latest for the next model to reuse.

    ``device`` becomes the CPU, with a warning, once a GPU turns out to be too full for a model.
    """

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
        self._spare = 0  # the bytes of a GPU that the rows must leave to the models
        if problem := why_too_full(self.device):
            self.device = fall_back(self.device, problem)

    def require(self, model: Model) -> None:
        """Raise ``ResourceError`` if the model could not be trained on the clips. Only one is read."""
        count, width = len(self.clips.clips), self._first_row(model).shape[1]
        self._leave_room(model.memory(count, width) * torch.float64.itemsize)
        model.require(count, width, self.device)

    def _leave_room(self, need: int) -> None:
        """Keep ``need`` bytes of a GPU free of rows or, if it has not that much room, go on without it."""
        if self.device.type == "cpu":
            return
        if need > room(self.device):
            self._last.clear()
        if need > (left := room(self.device)):
            problem = f"the model needs {need / 2**20:,.0f} MiB and there is room for {left / 2**20:,.0f}"
            self.device, self._spare = fall_back(self.device, problem), 0
        else:
            self._spare = max(self._spare, need)

    def rows(self, model: Model, training: bool = True, watch: Watch | None = None) -> Rows:
        """Return one row a clip. When ``training``, first check that the model has the memory for them.

        ``watch(index, frames)`` is called, from any thread, for the clips that are loaded on the way, so that a
        caller need not load them again. Those are the clips whose rows are not already known.
        """
        if training:
            self.require(model)
        elif state := getattr(model, "state_", None):
            self._leave_room(_STATE_COPIES * sum(value.nbytes for value in state.values()))
        if (recipe := self._recipe(model)) not in self._last:
            self._last.clear()
            index, allocating, table = np.arange(len(self.clips.clips)), Lock(), list[Rows]()

            def keep(batch: np.ndarray, values: Tensor) -> None:
                with allocating:  # the first batch shows the width
                    if not table:
                        shape = len(index), values.shape[1]
                        table.append(Rows.empty(*shape, self.dtype, self.device, self._spare))
                table[0][batch].write(values)

            if has_first := recipe in self._first:
                keep(index[:1], self._first[recipe])
            self._produce(model, index[1:] if has_first else index, keep, watch)
            self._last[recipe] = rows = table[0]
            rows.takes = number_takes(self.clips.clips)
            rows.mirror = model.describer(self.descriptor).mirror(self.clips.layout)
        return self._last[recipe]

    def extract(self, model: Model, index: ArrayLike) -> None:
        """Put the rows of the clips at ``index`` in the cache, holding none of them."""
        self._produce(model, np.asarray(index, int), lambda batch, values: None)

    def _first_row(self, model: Model) -> Tensor:
        if (recipe := self._recipe(model)) not in self._first:
            self._produce(model, np.arange(1), lambda _, values: self._first.update({recipe: values}))
        return self._first[recipe]

    def _recipe(self, model: Model) -> str:
        describer = model.describer(self.descriptor)
        edition = getattr(describer, "edition", None)
        return repr((type(describer), describer.settings, edition, model.chart, self.clips.layout.to_json()))

    def _produce(
        self,
        model: Model,
        index: np.ndarray,
        keep: Callable[[np.ndarray, Tensor], None],
        watch: Watch | None = None,
    ) -> None:
        describer, recipe, cache = model.describer(self.descriptor), self._recipe(model), self.cache
        if not type(describer).__module__.startswith("spdtorch."):
            cache = None  # keys cover only spdtorch's code, so an edit to the user's subclass would go unseen
        code = code_version(*_CODE) if cache else ""
        missing: dict[int, str] = {}

        def fetch(i: int) -> np.ndarray | None:
            """Return a clip's row if it is in the cache, or else note its key."""
            name = key("descriptor", code, recipe, self.clips.key(i))
            if cache and (entry := cache.get(name)):
                return entry["row"]
            missing[i] = name
            return None

        for start in progress(range(0, len(index), _FETCHED), "cache") if cache else ():
            part = index[start : start + _FETCHED].tolist()
            found = {i: row for i, row in zip(part, thread_map(fetch, part), strict=True) if row is not None}
            if found:
                keep(np.fromiter(found, int), torch.from_numpy(np.stack(list(found.values()))))

        def save(batch: np.ndarray, values: Tensor) -> None:
            keep(batch, values)
            if cache:
                for i, row in zip(batch.tolist(), values.numpy(force=True), strict=True):
                    cache.put(missing[i], {"row": row})

        for_each_batch(
            _Watched(self.clips, watch) if watch else self.clips,
            np.array(sorted(missing), int) if cache else index,
            lambda motion: embed(describer.describe(motion), model.chart),
            save,
            self.dtype,
            self.device,
        )
