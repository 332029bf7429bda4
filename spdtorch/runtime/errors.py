"""The errors that spdtorch raises on purpose. Each message names the cause and the cure."""


class SpdtorchError(Exception):
    """Base of all of them. The command line prints these without a traceback."""


class DataError(SpdtorchError, ValueError):
    """A file, manifest or data set that cannot be used."""


class OptionError(SpdtorchError, ValueError):
    """An argument or setting that is unknown, out of range or of the wrong shape."""


class MatrixError(SpdtorchError, ValueError):
    """A matrix that is not finite, not symmetric or not positive definite."""

    def __init__(self, message: str, index: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.index = index


class ConvergenceError(SpdtorchError, RuntimeError):
    """An iteration that did not reach its tolerance."""


class ResourceError(SpdtorchError, RuntimeError):
    """A job that needs more memory, disk or devices than there are."""
