"""Compiling a kernel, or reading it from disk. Run as a module, it compiles all kernels ahead of time.

Numba's own cache does not serve: it runs damaged machine code, cannot be read where it cannot be written, and
misses edits to the files that a kernel imports. So each kernel is stored here, in a file with a checksum.
"""

import inspect
import logging
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from spdtorch.linalg.cpu import (
    factor_kernels,
    pass_kernels,
    product_kernels,
    slope_kernels,
    small_eigen_kernels,
    small_product_kernels,
    spectral_kernels,
)
from spdtorch.runtime.errors import ResourceError
from spdtorch.runtime.files import atomic_write

# {f} is the dtype, and * marks the arrays whose first dimension is the batch, which threads share.
_STACK, _ROWS, _STRIDED = "*{f}[:, :, ::1]", "*{f}[:, ::1]", "*{f}[:, :, :]"
_MATRIX = "{f}[:, ::1]"
_DECOMPOSE = _STACK, _ROWS, _STACK, "f8"
_PRODUCT = _STRIDED, _STRIDED, _ROWS, _STACK, "b1"
_CHOLESKY = _STACK, _STACK, "*b1[::1]", "f8", "f8"
_SUMS = "{f}[:, :, ::1]", "*i8[::1]", "{f}[:, :, ::1]", "*i8[::1]", _ROWS
_ARGUMENTS: dict[Callable[..., Any], tuple[str, ...]] = {
    spectral_kernels.decompose: _DECOMPOSE,
    spectral_kernels.tridiagonal_function: (_STACK, _STACK, _ROWS, "f8[:, ::1]", "f8", "f8"),
    spectral_kernels.read_matrix: (_MATRIX, _MATRIX, "f8"),
    spectral_kernels.of_tridiagonal: ("{f}[::1]", "{f}[::1]", "f8", "f8[:, ::1]", "f8", _MATRIX),
    spectral_kernels.write_matrix: (_MATRIX, "f8", _MATRIX),
    small_eigen_kernels.small_decompose: _DECOMPOSE,
    product_kernels.multiply: _PRODUCT,
    product_kernels.covariance: (_MATRIX, "*i8[::1]", "*i8[::1]", _STACK),
    product_kernels.cholesky: _CHOLESKY,
    product_kernels.inverse: (_STACK, _STACK),
    product_kernels.log_determinants: _SUMS,
    product_kernels.distances: (_ROWS, _MATRIX, _ROWS, "b1"),
    factor_kernels.small_log_determinants: _SUMS,
    factor_kernels.small_cholesky: _CHOLESKY,
    factor_kernels.small_inverse: (_STACK, _STACK),
    small_product_kernels.small_multiply: _PRODUCT,
    small_product_kernels.small_congruence: (_STRIDED, _STRIDED, _STACK),
    small_product_kernels.small_differential: (_STACK, _STACK, _STACK, _STACK),
    slope_kernels.divided_differences: (_ROWS, "*{f}[::1]", _STACK, "b1", "b1"),
    pass_kernels.exactly_symmetric: (_STACK,),
    pass_kernels.symmetric_part: (_STACK, _STACK, "*b1[::1]", "f8"),
    pass_kernels.sort_eigen: (_ROWS, _STACK),
}
KERNELS = {function.__name__: function for function in _ARGUMENTS}


def batched_arguments(name: str) -> list[str]:
    """Return the names of a kernel's arrays whose first dimension is the batch."""
    function = KERNELS[name]
    kinds = zip(inspect.signature(function).parameters, _ARGUMENTS[function], strict=True)
    return [argument for argument, kind in kinds if kind.startswith("*")]


def cache_folders() -> list[Path]:
    """Return where kernels are kept. All are read, and the first that is writable is written."""
    package, user = Path(__file__).parent / "compiled", Path(user_cache_dir("numba", False), "spdtorch")
    return [Path(folder) for folder in (numba.config.CACHE_DIR, package, user) if folder]


def _version(module: str, signature: str) -> str:
    """Return a hash of what a kernel's machine code depends on: the sources, the compiler and the processor."""
    folder = Path(__file__).parent  # no module of kernels imports another
    unshared = ("_kernels", "_backend", "loading", "build", "blocked")
    shared = sorted(path for path in folder.glob("*.py") if not path.stem.endswith(unshared))
    paths = [*shared, folder / f"{module.rpartition('.')[2]}.py"]
    processor = cpu_target.target_context.codegen().magic_tuple()
    tools = repr((numba.__version__, sys.implementation.cache_tag, processor, signature))
    return sha256(b"".join(path.read_bytes() for path in paths) + tools.encode()).hexdigest()[:16]


def _read(name: str) -> bytes | None:
    for folder in cache_folders():
        with suppress(OSError):
            checksum, _, code = (folder / name).read_bytes().partition(b"\n")
            if checksum == sha256(code).hexdigest().encode():
                return code
    return None


def _write(name: str, code: bytes) -> None:
    for folder in cache_folders():
        with suppress(ResourceError), atomic_write(folder / name) as draft:
            draft.write_bytes(sha256(code).hexdigest().encode() + b"\n" + code)
            return
    logging.getLogger(__name__).warning("spdtorch cannot save its kernels: set NUMBA_CACHE_DIR to a folder")


@global_compiler_lock
def build(name: str, dtype: str) -> Any:
    """Return a kernel for ``"float32"`` or ``"float64"``, or None if Numba's compiler is switched off."""
    if numba.config.DISABLE_JIT:
        return None
    function = KERNELS[name]
    signature = ", ".join(_ARGUMENTS[function]).replace("*", "").format(f=dtype) + ","
    file = f"{name}-{dtype}-{_version(function.__module__, signature)}.kernel"
    kernel = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    if code := _read(file):
        rtsys.initialize(kernel.targetctx)  # the allocator that kernels call
        kernel.add_overload(CompileResult._rebuild(kernel.targetctx, *pickle.loads(code)))
    else:
        logging.getLogger(__name__).warning("spdtorch is compiling its %s kernel for %s, once", name, dtype)
        kernel.compile(f"({signature})")
        (compiled,) = kernel.overloads.values()
        _write(file, dumps(compiled._reduce()))
    kernel.disable_compile()
    return kernel


if __name__ == "__main__":
    for dtype_name in sys.argv[1:] or ["float64", "float32"]:
        for kernel_name in KERNELS:
            build(kernel_name, dtype_name)
