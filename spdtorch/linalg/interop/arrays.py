"""Arguments that are computed on as something else, and come back as they were: arrays, and tensors on Apple's GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

WITHOUT_FLOAT64 = {"mps"}  # types of device


def _to_tensor(array: Any) -> Tensor:
    """Share the array's memory where torch can: no function writes to its input."""
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(np.float64), np.nan)  # a hidden value must not count
    if array.dtype.kind == "u":  # torch has few operations on unsigned integers
        array = array.astype(np.int64)
    elif not (array.flags.carray and array.dtype.isnative and min(array.strides, default=0) >= 0):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def each(kind: type, convert: Callable[[Any], Any], value: Any) -> Any:
    """Convert a value of this ``kind``, or those in a list, tuple or dictionary."""
    if type(value) is dict:
        return {name: each(kind, convert, item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [each(kind, convert, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return convert(value) if isinstance(value, kind) else value


def call_with_arrays(function: Callable[..., Any], args: Any, kwargs: Any, tensors: list[Tensor]) -> Any:
    """Call a function of tensors on arrays. Return arrays, unless there are ``tensors`` among the arguments."""
    device = max((x.device for x in tensors), key=lambda device: device.type != "cpu", default=None)

    def convert(array: Any) -> Any:
        return _to_tensor(array).to(device) if array.dtype.kind in "fiubc" else array

    args, kwargs = each(np.ndarray, convert, (args, kwargs))
    result = function(*args, **kwargs)
    return result if tensors else each(Tensor, lambda x: x.numpy(force=True)[()], result)


def call_on_cpu(function: Callable[..., Any], args: Any, kwargs: Any, device: torch.device) -> Any:
    """Call a function on the CPU for tensors on a ``device`` without float64, and return its result there."""
    args, kwargs = each(Tensor, Tensor.cpu, (args, kwargs))
    narrower = {torch.float64: torch.float32, torch.complex128: torch.complex64}
    return each(Tensor, lambda x: x.to(narrower.get(x.dtype, x.dtype)).to(device), function(*args, **kwargs))
