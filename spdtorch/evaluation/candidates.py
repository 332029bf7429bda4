"""The settings that a run may choose among, each with the rows that its model sees."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from spdtorch.estimators.base import Model, Tested
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Targets
from spdtorch.evaluation.grid import Grid, combinations
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.centres import views_of
from spdtorch.recognition.folds import Judged, cross_judge, cross_validate
from spdtorch.recognition.people import People
from spdtorch.recognition.store import Store
from spdtorch.runtime.memory import chosen_budget, default_budget, get_budget, memory_budget


@dataclass(frozen=True, eq=False)
class Candidate:
    """A descriptor and a model, with the tuned ``options`` set in them, and one row for each scored clip.

    If those are re-centred, ``plain`` has them as they were.
    """

    options: dict[str, Any]
    descriptor: Descriptor
    model: Model
    rows: Rows
    plain: Rows | None = None

    def cross_validate(self, targets: Targets, folds: Sequence[Fold]) -> Iterator[Tested]:
        return cross_validate(self.model, self.rows, self.plain, targets, folds)

    def cross_judge(self, targets: Targets, folds: Sequence[Fold]) -> Iterator[Judged]:
        return cross_judge(self.model, self.rows, self.plain, targets, folds)


def candidates(
    store: Store, model: Model, tune: Grid | None, people: People, declining: bool = False
) -> Iterator[Candidate]:
    """Yield a candidate for each combination in ``tune``, or the only one. All rows of a run are made here.

    Candidates that need the same rows come one after another, and share them and their tables of distances.
    With ``declining``, the clips' profiles are measured on the way.
    """
    known = [f"descriptor.{name}" for name in store.descriptor.settings]
    known += [f"model.{name}" for name in model.get_params()]
    by_rows: dict[str, list[tuple[dict[str, Any], Descriptor, Model]]] = {}
    for options in combinations(tune or {}, known):
        descriptor, variant = _with(store.descriptor, "descriptor.", options), _with(model, "model.", options)
        descriptor.check()
        variant.check()
        people.centring.check_chart(variant.chart)
        describer = variant.describer(descriptor)
        recipe = repr((type(describer), describer.settings, variant.chart))
        by_rows.setdefault(recipe, []).append((options, descriptor, variant))
    watch = people.profiler.watch if declining or people.centring else None
    for group in by_rows.values():
        _, descriptor, first = group[0]
        own = store if len(by_rows) == 1 and descriptor is store.descriptor else _like(store, descriptor)
        for _, _, variant in group:
            own.require(variant)
        # The folds may each choose another table, so the tables divide the budget.
        share = memory_budget if chosen_budget() else default_budget
        with share(max(1, get_budget() // len(by_rows))):
            whole = own.rows(first, training=False, watch=watch)
            rows = people.centred(whole, views_of(first.describer(descriptor), whole.width))
        plain = whole if people.centring.recentre else None
        with rows.remembering(), plain.remembering() if plain else nullcontext():
            yield from (Candidate(*settings, rows, plain) for settings in group)


def _with(estimator: Any, prefix: str, options: Mapping[str, Any]) -> Any:
    own = {key.removeprefix(prefix): value for key, value in options.items() if key.startswith(prefix)}
    return clone(estimator).set_params(**own) if own else estimator


def _like(store: Store, descriptor: Descriptor) -> Store:
    return Store(store.clips, descriptor, store.device, store.cache)
