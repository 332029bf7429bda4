"""How Sphinx builds the README, the manuals and the API reference into a site: ``make docs``."""

import re
from pathlib import Path
from typing import Any

from spdtorch import __version__

project, release = "spdtorch", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "docs/site/*.rst"]
html_theme = "furo"
html_title = f"spdtorch {release}"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 4
suppress_warnings = ["misc.highlighting_failure"]  # a block of `output` has no language
autodoc_default_options = {"members": True}
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True


def _add_contents(_: Any, page: str, source: list[str]) -> None:
    """Make the side bar from the README's tables of pages, so that they are listed once."""
    if page.startswith("docs/results/"):
        source[0] = f"---\norphan: true\n---\n{source[0]}"
    if page != root_doc:
        return
    tables = re.findall(r"^\| (.+?) \| about \|\n((?:\|.*\n)+)", source[0], re.MULTILINE)
    groups = {title: re.findall(r"\]\(([\w/]+)\.md\)", rows) for title, rows in tables}
    reference = sorted(f"docs/site/{path.stem}" for path in Path(__file__).parent.glob("*.rst"))
    for title, pages in (groups | {"Reference": [*reference, "CHANGELOG"]}).items():
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {title}", *pages, "```", ""])


def _skip_routing(_: Any, kind: str, name: str, *rest: Any) -> bool | None:
    """Leave out the methods for metadata routing, which scikit-learn writes and documents."""
    return True if re.fullmatch(r"set_\w+_request", name) else None


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", _skip_routing)
    app.connect("source-read", _add_contents)
