"""What every run records of itself, whether it scored clips or events."""

import json
import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from spdtorch.estimators.base import Model
from spdtorch.evaluation.protocols import Protocol
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.files import write_text

FORMAT = 1


def design_caveats(prepared: Prepared, protocol: Protocol) -> list[str]:
    """Return what must be said of any score on these data under this protocol."""
    notes = {
        "The data are synthetic: the score says nothing of real people.": prepared.synthetic,
        "The test subjects were also trained on.": not protocol.keeps_subjects_apart,
    }
    return [note for note, applies in notes.items() if applies] + protocol.caveats


def provenance(
    prepared: Prepared, descriptor: Descriptor, model: Model, protocol: Protocol
) -> dict[str, Any]:
    """Return the part of ``results.json`` that says what was run."""
    return {
        "format": FORMAT,
        "synthetic": prepared.synthetic,
        "model": {"name": model.name, **model.get_params()},
        "descriptor": descriptor.settings,
        "protocol": {"name": protocol.name, **(asdict(protocol) if is_dataclass(protocol) else {})},
        "markers": list(prepared.layout.markers),
        "notes": list(prepared.notes),
        "skipped": dict(prepared.skipped),
        "fingerprint": prepared.fingerprint,
        "versions": dict(_versions()),
    }


def write_results(folder: str | os.PathLike[str], results: Mapping[str, Any]) -> None:
    """Write ``results.json`` in ``folder``."""
    text = json.dumps(results, indent=1, ensure_ascii=False, default=_plain)
    write_text(Path(folder, "results.json"), text + "\n")


@cache
def _versions() -> dict[str, str]:
    libraries = ("spdtorch", "torch", "numpy", "scipy", "scikit-learn")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, Sequence) else str(value)
