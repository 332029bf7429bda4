"""One vector a clip. The class belongs to the estimators, which read it."""

from spdtorch.estimators.rows import Rows

__all__ = ["Rows"]
