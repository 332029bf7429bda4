"""One of the two arguments of a distance formula, for a list of pairs."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass
class Operand:
    """Named ``terms`` ``(N, ...)`` of N matrices, and which of the N each pair takes.

    Reading a term as an attribute gathers it for the pairs, so a formula copies only what it uses. The term
    ``matrix`` is the caller's input.

    >>> Operand({"matrix": torch.tensor([[[1.0]], [[2.0]]])}, torch.tensor([1, 1, 0])).matrix.flatten()
    tensor([2., 2., 1.])
    """

    terms: dict[str, Tensor]
    rows: Tensor | range

    def __len__(self) -> int:
        return len(self.rows) if isinstance(self.rows, range) else self.rows.shape[0]

    def __getattr__(self, name: str) -> Tensor:
        if name not in self.__dict__.get("terms", ()):
            raise AttributeError(name)
        return self.gather(self.terms[name])

    def gather(self, values: Tensor) -> Tensor:
        """Turn a value for each matrix into a value for each pair."""
        if isinstance(self.rows, range):
            return values if len(self.rows) == values.shape[0] else values[self.rows.start : self.rows.stop]
        if values.shape[0] == 1:  # one matrix against many
            return values.expand(self.rows.shape[0], *values.shape[1:])
        return values.index_select(0, self.rows)

    def corners(self) -> NDArray[Any]:
        """Return the last entry of each pair's matrix, from ordinary tensors on the CPU."""
        entries = self.terms["matrix"].numpy(force=True)[:, -1, -1]
        rows = self.rows
        return entries[rows.start : rows.stop] if isinstance(rows, range) else entries[rows.numpy()]

    @property
    def index(self) -> Tensor:
        if isinstance(self.rows, range):
            return torch.arange(self.rows.start, self.rows.stop, device=self.terms["matrix"].device)
        return self.rows

    def select(self, pairs: Tensor | slice) -> "Operand":
        return Operand(self.terms, self.rows[pairs] if isinstance(pairs, slice) else self.index[pairs])
