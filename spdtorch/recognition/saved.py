"""What a trained recogniser consists of, and so what its file holds."""

from dataclasses import dataclass, field
from typing import NamedTuple

from spdtorch.estimators.base import Model
from spdtorch.motion import Cleaning, Layout
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.balance import Balance
from spdtorch.recognition.centres import Baselines
from spdtorch.recognition.detector import Detector
from spdtorch.recognition.familiarity import Familiarity
from spdtorch.recognition.novelty import Novelty
from spdtorch.recognition.people import Centring
from spdtorch.recognition.reliance import Reliance


class Fallback(NamedTuple):
    """The plain model that a re-centred one leans on, for a person whose takes show few of the labels."""

    model: Model
    familiarity: Familiarity | None
    balance: Balance


@dataclass(frozen=True)
class Saved:
    """A fitted model, and how recordings become its rows. Older models lack some of the rest.

    ``novelty`` declines takes that are no usable movement, ``familiarity`` unknown movements, and ``reliance``
    takes that lack too much. ``sides`` names the labels that differ as left and right do.
    """

    model: Model
    descriptor: Descriptor
    layout: Layout
    cleaning: Cleaning
    synthetic: bool = False
    novelty: Novelty | None = None
    centring: Centring = field(default_factory=Centring)
    baselines: Baselines | None = None
    events: Detector | None = None
    familiarity: Familiarity | None = None
    fallback: Fallback | None = None
    reliance: Reliance | None = None
    sides: tuple[str, ...] = ()
