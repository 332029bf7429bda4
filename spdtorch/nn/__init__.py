"""Torch modules on SPD matrices. `RiemannianAdam` trains them and keeps weights on their manifolds."""

from spdtorch.nn.layers import BiMap, LogEig, ReEig
from spdtorch.nn.learned_metric import LearnedMetric
from spdtorch.nn.manifolds import RiemannianAdam

__all__ = ["BiMap", "LearnedMetric", "LogEig", "ReEig", "RiemannianAdam"]
