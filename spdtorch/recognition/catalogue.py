"""Finding a model by the name that configs and saved files give it."""

from importlib import import_module
from pkgutil import iter_modules

from spdtorch.estimators.base import MODELS, Model
from spdtorch.runtime.errors import OptionError


def find_model(name: str) -> type[Model]:
    """Return the model called ``name``: one of this package's, or a subclass that has been imported."""
    for package in ("spdtorch.estimators", "spdtorch.recognition"):
        if name not in MODELS:
            for module in iter_modules(import_module(package).__path__):
                import_module(f"{package}.{module.name}")
    if name not in MODELS:
        raise OptionError(f"unknown model {name!r}: use one of {', '.join(sorted(MODELS))}")
    return MODELS[name]
