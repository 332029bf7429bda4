"""Moved to `linalg`."""

from spdtorch.linalg.internal import root as root
