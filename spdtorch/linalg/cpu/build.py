"""Compiling the kernels, or reading them from Numba's disk cache. Run as a module, it fills that cache."""

import hashlib
import sys
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import numba
from numba.core import event

from spdtorch.linalg.cpu import dense, small, spectral
from spdtorch.linalg.cpu.tiles import FEATURES

# {f} is the dtype.
SIGNATURES: dict[Any, str] = {
    spectral.decompose: "void({f}[:, :, ::1], {f}[:, ::1], {f}[:, :, ::1], f8)",
    spectral.resolve: "void({f}[:, :, ::1], {f}[:, :, ::1], {f}[:, ::1], f8[:, ::1], f8, f8)",
    dense.multiply: "void({f}[:, :, :], {f}[:, :, :], {f}[:, ::1], {f}[:, :, ::1], b1)",
    dense.covariance: "void({f}[:, ::1], i8[::1], i8[::1], {f}[:, :, ::1])",
    dense.cholesky: "void({f}[:, :, ::1], {f}[:, :, ::1], b1[::1], f8)",
    dense.log_determinants: "void({f}[:, :, ::1], i8[::1], {f}[:, :, ::1], i8[::1], {f}[:, ::1])",
    small.exponential: "void({f}[:, :, ::1], {f}[:, :, ::1], {f}[:, ::1], f8)",
    small.pivots: "void({f}[:, :, ::1], i8[::1], {f}[:, :, ::1], i8[::1], {f}[:, ::1])",
    dense.distances: "void({f}[:, ::1], {f}[:, ::1], {f}[:, ::1], b1)",
}


class NotCompiled(Exception):
    """The cache lacks a kernel, and the caller will not wait for it."""


class _Refuse(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith(__package__):
            raise NotCompiled

    def on_end(self, ended: Any) -> None:
        pass


def _compile(dtype: str) -> SimpleNamespace:
    # Numba watches only a kernel's own file, and processes race when they share an index. So each version of
    # the sources, processor and dtype gets a cache file of its own, through the function's name.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    digest = hashlib.sha256(sources + FEATURES.encode()).hexdigest()[:12]
    kernels = SimpleNamespace()
    for function, signature in SIGNATURES.items():
        own = FunctionType(function.__code__, function.__globals__)
        own.__qualname__ = f"{function.__name__}_{dtype}_{digest}"
        jit = numba.njit(
            signature.format(f=dtype), cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True
        )
        setattr(kernels, function.__name__, jit(own))
    return kernels


def build(dtype: str, wait: bool) -> SimpleNamespace | None:
    """Return the kernels for ``float32`` or ``float64``; None if they need compiling and ``wait`` is off."""
    if wait:
        return _compile(dtype)
    try:
        with event.install_listener("numba:compile", _Refuse()):
            return _compile(dtype)
    except NotCompiled:
        return None


if __name__ == "__main__":
    for name in sys.argv[1:] or ["float64", "float32"]:
        build(name, wait=True)
