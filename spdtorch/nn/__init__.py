"""Torch modules on SPD matrices. `RiemannianAdam` trains them and keeps weights on their manifolds."""

from spdtorch.nn.layers import BiMap, LogEig, ReEig
from spdtorch.nn.manifolds import RiemannianAdam
from spdtorch.nn.metric import LearnedMetric

__all__ = ["BiMap", "LearnedMetric", "LogEig", "ReEig", "RiemannianAdam"]
