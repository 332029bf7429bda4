"""Rendering the templates into pages that need no other file."""

import base64
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

_MEDIA_TYPES = {"svg": "image/svg+xml", "pdf": "application/pdf", "csv": "text/csv"}


def counted(count: int, noun: str) -> str:
    """Put a regular noun after its count.

    >>> counted(1, "clip"), counted(2000, "clip")
    ('1 clip', '2,000 clips')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _percent(share: float, digits: int = 1) -> str:
    return f"{share:.{digits}%}"


def _address(content: bytes, kind: str) -> str:
    return f"data:{_MEDIA_TYPES[kind]};base64,{base64.b64encode(content).decode()}"


def _static(name: str) -> Markup:
    return Markup((files(__package__) / "static" / name).read_text(encoding="utf-8"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["static"] = _static
    environment.filters.update(percent=_percent, counted=counted, address=_address)
    return environment


def render(template: str, **values: object) -> str:
    """Fill a template. Every value is escaped."""
    return _environment().get_template(template).render(values)
