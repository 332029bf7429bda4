"""What a model of your own builds on."""

from spdtorch.estimators.base import Model, State, Work

__all__ = ["Model", "State", "Work"]
