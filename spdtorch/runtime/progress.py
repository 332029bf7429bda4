"""Progress bars for long stages."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], stage: str, total: int | None = None) -> Iterable[T]:
    """Show a bar on a terminal once ``stage`` has run for a second."""
    return tqdm(items, desc=stage, total=total, delay=1, leave=False, disable=None)
