"""Finding a model by the name that configs and saved files give it."""

from importlib import import_module
from pkgutil import iter_modules

from spdtorch.estimators.base import MODELS, Model
from spdtorch.runtime.errors import OptionError


def find_model(name: str) -> type[Model]:
    """Return the model called ``name``: one of this package's, or a subclass that has been imported."""
    packages = map(import_module, ("spdtorch.estimators", "spdtorch.recognition"))
    modules = [one.name for own in packages for one in iter_modules(own.__path__, f"{own.__name__}.")]
    # A module of the model's own name comes first, which spares importing the others' libraries.
    for module in sorted(modules, key=lambda module: not module.endswith(f".{name}")):
        if name not in MODELS:
            import_module(module)
    if name not in MODELS:
        raise OptionError(f"unknown model {name!r}: use one of {', '.join(sorted(MODELS))}")
    return MODELS[name]
