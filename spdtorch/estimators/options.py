"""Each model's constructor arguments. They need no torch, so a mistyped option is refused at once."""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated

from spdtorch.runtime.options import Choice, Count, Number

# Each metric is a file, so they can be listed without importing them.
METRICS = tuple(module.name for module in iter_modules([str(Path(__file__).parents[1] / "geometry/metrics")]))

Penalty = Annotated[float | None, Number("the ridge; null chooses it on the training subjects")]


@dataclass(eq=False)
class TangentOptions:
    penalty: Penalty = None


@dataclass(eq=False)
class MetricOptions:
    metric: Annotated[str, Choice("the metric", METRICS)] = "logeuclid"


@dataclass(eq=False)
class NearestNeighboursOptions(MetricOptions):
    k: Annotated[int, Count("how many neighbours vote")] = 1


@dataclass(eq=False)
class LearnedOptions:
    rank: Annotated[int, Count("how many directions the learned metric weighs")] = 32
    learning_rate: Annotated[float, Number("the length of its steps, up to 1", most=1)] = 0.2
    rounds: Annotated[int, Count("the most rounds, each one step on clips of all groups", most=10**4)] = 24
    batch_size: Annotated[int, Count("the most clips in a mini-batch")] = 64
    seed: int | None = None
