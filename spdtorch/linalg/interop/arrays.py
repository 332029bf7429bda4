"""NumPy in, NumPy out: the conversion behind every public function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SEQUENCES = (list, tuple)
_OPTIONS = {str, bool, int, float, type(None)}


def _to_tensor(array: Any) -> Tensor:
    """Share the array's memory where torch can: no function writes to its input."""
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        array = np.ma.filled(array.astype(np.float64), np.nan)  # a hidden value must not count
    if array.dtype.kind == "u":  # torch has few operations on unsigned integers
        array = array.astype(np.int64)
    elif not (
        array.flags.carray and array.dtype.isnative and (1 not in array.shape or min(array.strides) >= 0)
    ):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def _convert(value: Any, device: torch.device | None) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiubc":
        return _to_tensor(value) if device is None else _to_tensor(value).to(device)
    if isinstance(value, _SEQUENCES) and value and isinstance(value[0], np.ndarray | Tensor):
        return [_convert(item, device) for item in value]
    return value


def _device(values: tuple[Any, ...]) -> torch.device | None:
    """Return where the tensors among these values are, preferring a GPU; None if there are none."""
    device = None
    for value in values:
        if type(value) is not np.ndarray and type(value) not in _OPTIONS:  # asking torch takes far longer
            for item in value if isinstance(value, _SEQUENCES) else (value,):
                if isinstance(item, Tensor) and (device is None or not item.is_cpu):
                    device = item.device
    return device


def call_with_arrays(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function of tensors on arrays. Return an array, unless there is a tensor among the arguments."""
    device = _device((*args, *kwargs.values()))
    for name, value in kwargs.items():
        if type(value) not in _OPTIONS:
            kwargs[name] = _convert(value, device)
    result = function(
        *[value if type(value) in _OPTIONS else _convert(value, device) for value in args], **kwargs
    )
    return result.numpy()[()] if device is None else result
