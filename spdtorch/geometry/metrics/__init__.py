"""One metric a file: its name is the file's, and it defines ``METRIC``."""

from importlib import import_module
from pkgutil import iter_modules

from spdtorch.geometry.metric import Metric
from spdtorch.runtime.errors import OptionError

_metrics = {
    module.name: import_module(f"{__name__}.{module.name}").METRIC for module in iter_modules(__path__)
}
METRICS = tuple(_metrics)


def get_metric(name: str) -> Metric:
    """Return the metric of this name.

    >>> get_metric("riemann").name
    'riemann'
    """
    if name not in tuple(_metrics):
        raise OptionError(f"unknown metric {name!r}: use one of {', '.join(METRICS)}")
    return _metrics[name]
