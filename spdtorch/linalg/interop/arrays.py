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


def _convert(value: Any, device: torch.device | None) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiubc":
        return _to_tensor(value).to(device)
    if isinstance(value, list | tuple) and value and isinstance(value[0], np.ndarray | Tensor):
        return [_convert(item, device) for item in value]
    return value


def call_with_arrays(function: Callable[..., Any], args: Any, kwargs: Any, given: list[Any]) -> Any:
    """Call a function of tensors on arrays. Return an array, unless a tensor is among the values ``given``."""
    tensors = [x for x in given if isinstance(x, Tensor)]
    device = max((x.device for x in tensors), key=lambda device: device.type != "cpu", default=None)
    options = {name: _convert(value, device) for name, value in kwargs.items()}
    result = function(*(_convert(value, device) for value in args), **options)
    return result if tensors else _each_tensor(lambda x: x.numpy(force=True)[()], result)


def _each_tensor(convert: Callable[[Tensor], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_each_tensor(convert, item) for item in value)
    return convert(value) if isinstance(value, Tensor) else value


def call_on_cpu(function: Callable[..., Any], args: Any, kwargs: Any, device: torch.device) -> Any:
    """Call a function on the CPU for tensors on a ``device`` without float64, and return its result there."""
    options = {name: _each_tensor(Tensor.cpu, value) for name, value in kwargs.items()}
    result = function(*_each_tensor(Tensor.cpu, args), **options)
    narrower = {torch.float64: torch.float32, torch.complex128: torch.complex64}
    return _each_tensor(lambda x: x.to(narrower.get(x.dtype, x.dtype)).to(device), result)
