"""One vector a clip, held on the device while it fits and streamed from disk when it does not."""

import copy
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import IO, Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from spdtorch.runtime.devices import add_by_group, allocate, cached_length, chunk_length, room, upload
from spdtorch.runtime.errors import ResourceError

T = TypeVar("T")

Mirror = tuple[np.ndarray, np.ndarray]
"""``order, signs``, such that ``signs * row[order]`` is the row of the mirror image of what ``row`` describes."""


class _File:
    """Rows in a nameless temporary file. It is not memory-mapped, which would add to the resident memory."""

    def __init__(self, count: int, width: int, dtype: torch.dtype) -> None:
        self.width, self.dtype, self.stride = width, dtype, width * dtype.itemsize
        self.lock = Lock()
        if count * self.stride > shutil.disk_usage(tempfile.gettempdir()).free:
            raise self._full(f"they need {count * self.stride / 2**30:.1f} GiB")
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    @staticmethod
    def _full(cause: object) -> ResourceError:
        return ResourceError(
            f"the descriptors exceed the memory budget and do not fit in {tempfile.gettempdir()} ({cause}): "
            "point TMPDIR at a larger disk, or raise the budget"
        )

    def write(self, index: np.ndarray, values: Tensor) -> None:
        with self.lock:
            try:
                for position, row in zip(index.tolist(), values.cpu().contiguous().numpy(), strict=True):
                    self.file.seek(position * self.stride)
                    self.file.write(row.data)
                self.file.flush()
            except OSError as error:
                raise self._full(error.strerror) from error

    def read(self, index: np.ndarray, columns: range) -> Tensor:
        values = allocate((len(index), len(columns)), self.dtype, torch.device("cpu"))
        with self.lock:
            for position, row in zip(index.tolist(), values.numpy(), strict=True):
                self.file.seek(position * self.stride + columns.start * self.dtype.itemsize)
                self.file.readinto(row.data)  # type: ignore[attr-defined]
        return values


class Rows:
    """``len(rows)`` vectors of ``rows.width`` numbers. Indexing gives a view and copies nothing.

    >>> rows = Rows.of(torch.eye(3))
    >>> rows[[2, 0]].tensor()
    tensor([[0., 0., 1.],
            [1., 0., 0.]])
    """

    def __init__(self, store: Tensor | _File, count: int, device: torch.device) -> None:
        self._store, self._index, self._takes = store, np.arange(count), np.arange(count)
        self._columns = range(store.shape[1] if isinstance(store, Tensor) else store.width)
        self.dtype, self.device = store.dtype, device
        self.mirror: Mirror | None = None
        self._memo: list[tuple[object, Any]] | None = None

    @classmethod
    def of(cls, values: Tensor) -> "Rows":
        """Wrap a ``(count, width)`` tensor."""
        return cls(values, len(values), values.device)

    @classmethod
    def empty(
        cls, count: int, width: int, dtype: torch.dtype, device: torch.device, spare: int = 0
    ) -> "Rows":
        """Make room for rows that ``write`` will fill, on the device if that leaves room for ``spare`` bytes."""
        if count * width * dtype.itemsize + spare > room(device):
            return cls(_File(count, width, dtype), count, device)
        return cls.of(allocate((count, width), dtype, device))

    def like(self, width: int) -> "Rows":
        """Make room for another ``width`` numbers for each of these rows' clips. They remember if these do."""
        rows = self.empty(len(self), width, self.dtype, self.device)
        rows._takes, rows._memo = self.takes, None if self._memo is None else []
        return rows

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: ArrayLike | slice) -> "Rows":
        view = copy.copy(self)
        view._index = self._index[index if isinstance(index, slice) else np.asarray(index)]
        return view

    def columns(self, part: slice) -> "Rows":
        """Return a view, for reading, of a run of columns."""
        view = copy.copy(self)
        view._columns = self._columns[part]
        return view

    @property
    def takes(self) -> np.ndarray:
        """An integer a row, shared by rows cut from one recording. Unless set, each row has its own."""
        return self._takes[self._index]

    @takes.setter
    def takes(self, takes: ArrayLike) -> None:
        self._takes = self._takes.copy()
        self._takes[self._index] = takes

    @property
    def width(self) -> int:
        return len(self._columns)

    @property
    def nbytes(self) -> int:
        return len(self) * self.width * self.dtype.itemsize

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Let repeated fits on these rows, as in a permutation test, reuse the latest tables of distances."""
        before, self._memo = self._memo, []
        try:
            yield
        finally:
            self._memo.clear()
            self._memo = before

    def remembered(self, key: object, compute: Callable[[], T]) -> T:
        """Return ``compute()`` or, while ``remembering``, its last result if ``key`` and the rows are the same."""
        if self._memo is None:
            return compute()
        key = key, self._index.tobytes(), self._columns
        if not self._memo or self._memo[0][0] != key:
            self._memo.clear()  # first, so that two results are never held at once
            self._memo.append((key, compute()))
        result: T = self._memo[0][1]
        return result

    def write(self, values: Tensor) -> None:
        """Set these rows. Several threads may write different rows at once."""
        if isinstance(self._store, Tensor):
            self._store[upload(self._index, self.device)] = values.to(self.device)
        else:
            self._store.write(self._index, values)

    def tensor(self) -> Tensor:
        """Return these rows as one tensor on the device. It may share the table's memory: only read it."""
        if not isinstance(self._store, Tensor):
            return self._store.read(self._index, self._columns).to(self.device)
        table = self._store[:, self._columns.start : self._columns.stop]
        if len(self) and (np.diff(self._index) == 1).all():
            return table[self._index[0] : self._index[-1] + 1]
        return table.index_select(0, upload(self._index, self.device))

    def blocks(self, most: int | None = None) -> Iterator[tuple[slice, Tensor]]:
        """Yield the rows as ``(slice, tensor)`` pairs that fit the device's room, of ``most`` rows if given."""
        stride = self.width * self.dtype.itemsize
        most = most or cached_length(stride, self.device)
        step = chunk_length(min(len(self), most or len(self)), 4 * stride, self.device)
        for start in range(0, len(self), step):
            part = slice(start, min(start + step, len(self)))
            yield part, self[part].tensor()

    def sums(self, groups: np.ndarray, count: int) -> Tensor:
        """Return the ``(count, width)`` sums of the rows in each of ``count`` groups, in one pass."""
        sums = torch.zeros(count, self.width, dtype=self.dtype, device=self.device)
        for part, block in self.blocks():
            add_by_group(sums, upload(groups[part], self.device, torch.int64), block)
        return sums

    def means(self, groups: np.ndarray) -> Tensor:
        """Return the mean row of each group, for groups numbered from 0 with none empty."""
        sizes = upload(np.bincount(groups), self.device)
        return self.sums(groups, len(sizes)) / sizes[:, None]
