"""Training a model on all the clips, with what it needs to meet new people and to decline takes."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from sklearn.base import clone

from spdtorch.estimators.base import Model
from spdtorch.estimators.calibration import held_out_scores
from spdtorch.estimators.fold import Fold
from spdtorch.estimators.ridge import Ridge
from spdtorch.estimators.rows import Rows
from spdtorch.estimators.targets import Ratings, Targets
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.kinematics import Clips
from spdtorch.recognition.annotations import targets_of
from spdtorch.recognition.balance import Balance
from spdtorch.recognition.centres import views_of
from spdtorch.recognition.familiarity import Familiarity, Sample
from spdtorch.recognition.multiview import Multiview
from spdtorch.recognition.novelty import Novelty
from spdtorch.recognition.people import Centring, People, less_centres
from spdtorch.recognition.reliance import Reliance
from spdtorch.recognition.saved import Fallback, Saved
from spdtorch.recognition.store import Store
from spdtorch.runtime.cache import Cache


def train(
    prepared: Prepared,
    descriptor: Descriptor,
    model: Model,
    centring: Centring,
    device: str | torch.device,
    cache: Cache | None,
) -> Saved:
    """Fit a copy of ``model``."""
    model.check()
    centring.check_chart(model.chart)
    subjects = targets_of(prepared).subjects
    people, store = People(prepared, centring, cache), Store(prepared, descriptor, device, cache)
    rows, targets = store.rows(model, watch=people.profiler.watch), targets_of(people.scored)
    views = views_of(model.describer(descriptor), rows.width)
    centred = people.centred(rows, views)
    (fitted, familiarity), fallback = _fit(model, centred, targets), None
    if centring.recentre and not isinstance(targets, Ratings):
        plain, plain_familiarity = _fit(model, rows, targets)
        scores = _held_out(fitted, centred, targets), _held_out(plain, rows, targets)
        if balance := Balance.fit(*scores, targets):
            fallback = Fallback(plain, plain_familiarity, balance)

    def score(clips: Clips) -> np.ndarray:
        own = Store(clips, descriptor, store.device).rows(fitted, training=False)
        if centring:
            own = less_centres(own, clips.clips, partial(people.centre, rows, views))
        return fitted.predict_rows(own)

    reliance, everything = None, [Fold.of_all(len(centred))]
    if isinstance(fitted, Ridge) and fitted.held_out_ is not None and len(prepared.layout.markers) > 2:
        reliance = Reliance.fit(people.scored, targets, fitted.held_out_, score)
    return Saved(
        fitted,
        descriptor,
        replace(prepared.layout, covariance=reliance.covariance if reliance else None),
        prepared.cleaning,
        prepared.synthetic,
        Novelty.fit(people.profiler.profiles(), subjects),
        centring,
        people.baselines(rows, views),
        familiarity=familiarity,
        fallback=fallback,
        reliance=reliance,
        sides=tuple(fitted.sides(centred, targets, everything)[0] if isinstance(fitted, Multiview) else ()),
    )


def _fit(model: Model, rows: Rows, targets: Targets) -> tuple[Model, Familiarity | None]:
    fitted = clone(model).fit_targets(rows, targets)
    fitted.calibrate()
    if fitted.held_out_ is None or not (sample := Sample.of(fitted, rows)):
        return fitted, None
    return fitted, Familiarity.fit(sample, np.arange(len(rows)), targets, rows.takes, fitted.held_out_)


def _held_out(model: Model, rows: Rows, targets: Targets) -> np.ndarray:
    if model.held_out_ is not None:
        return model.held_out_
    return next(held_out_scores(model, rows, targets, [Fold.of_all(len(rows))])).numpy()
