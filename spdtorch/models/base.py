"""What a model of your own builds on."""

from spdtorch.estimators.base import Model, State, Tested, Trained, Work
from spdtorch.estimators.targets import Targets

__all__ = ["Model", "State", "Targets", "Tested", "Trained", "Work"]
