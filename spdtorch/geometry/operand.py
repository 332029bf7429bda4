"""One of the two arguments of a distance formula, for a list of pairs."""

from dataclasses import dataclass

import torch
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
        if name not in vars(self).get("terms", ()):
            raise AttributeError(name)
        return self.gather(self.terms[name])

    def gather(self, values: Tensor) -> Tensor:
        """Turn a value for each matrix into a value for each pair."""
        if isinstance(self.rows, range):
            return values if len(self.rows) == values.shape[0] else values[self.rows.start : self.rows.stop]
        return values.index_select(0, self.rows)

    @property
    def index(self) -> Tensor:
        if isinstance(self.rows, range):
            return torch.arange(self.rows.start, self.rows.stop, device=self.terms["matrix"].device)
        return self.rows

    def select(self, pairs: Tensor | slice) -> "Operand":
        return Operand(self.terms, self.rows[pairs] if isinstance(pairs, slice) else self.index[pairs])
