from torch import Tensor

from spdtorch.linalg.products import frobenius as frobenius
from spdtorch.linalg.products import squared_norm as squared_norm
from spdtorch.linalg.products import symmetric_part as symmetric_part


def squared_gap(a: Tensor, b: Tensor) -> Tensor:
    return squared_norm((a - b).double())
