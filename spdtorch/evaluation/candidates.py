"""The settings that a run may choose among, each with the rows that its model sees."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from spdtorch.estimators.base import Model
from spdtorch.estimators.rows import Rows
from spdtorch.evaluation.grid import Grid, combinations
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.centres import views_of
from spdtorch.recognition.people import People
from spdtorch.recognition.store import Store
from spdtorch.runtime.memory import chosen_budget, default_budget, get_budget, memory_budget


@dataclass(frozen=True, eq=False)
class Candidate:
    """A descriptor and a model, with the tuned ``options`` set in them, and one row for each scored clip."""

    options: dict[str, Any]
    descriptor: Descriptor
    model: Model
    rows: Rows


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
            rows = own.rows(first, training=False, watch=watch)
            rows = people.centred(rows, views_of(first.describer(descriptor), rows.width))
        with rows.remembering():
            yield from (Candidate(*settings, rows) for settings in group)


def _with(estimator: Any, prefix: str, options: Mapping[str, Any]) -> Any:
    own = {key.removeprefix(prefix): value for key, value in options.items() if key.startswith(prefix)}
    return clone(estimator).set_params(**own) if own else estimator


def _like(store: Store, descriptor: Descriptor) -> Store:
    return Store(store.clips, descriptor, store.device, store.cache)
