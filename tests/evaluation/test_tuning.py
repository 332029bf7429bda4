import copy
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_predict

from spdtorch.evaluation import choose, evaluate
from spdtorch.models import Multiview, NearestNeighbours, Prototype
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.annotations import targets
from spdtorch.runtime.errors import OptionError

FLOORS, NEIGHBOURS = [3.0, 0.3, 0.003], [7, 1]
GRID = {"descriptor.floor": FLOORS, "model.k": NEIGHBOURS}


def covariances(prepared, floor):
    frames = [prepared.frames(i) for i in range(len(prepared))]
    return Descriptor(floor=floor, markers=prepared.layout.markers, rate=prepared.rates[0]).fit_transform(
        frames
    )


def test_each_fold_chooses_as_a_nested_loop_of_scikit_learn_does(prepared):
    result = evaluate(prepared, Descriptor(), NearestNeighbours(), tune=GRID)
    labels, subjects = targets(prepared)
    matrices = {floor: covariances(prepared, floor) for floor in FLOORS}
    assert {"descriptor.floor": FLOORS[0], "model.k": NEIGHBOURS[0]} not in result.tuned
    for i, (_, train, test) in enumerate(result.folds):

        def inner_score(choice, train=train):
            x, model = matrices[choice[0]][train], NearestNeighbours(k=choice[1])
            found = cross_val_predict(model, x, labels[train], groups=subjects[train], cv=LeaveOneGroupOut())
            return round(balanced_accuracy_score(labels[train], found), 9)

        floor, k = max(((floor, k) for floor in FLOORS for k in NEIGHBOURS), key=inner_score)
        assert result.results()["tuned"][i] == {"descriptor.floor": floor, "model.k": k}
        model = NearestNeighbours(k=k).fit(matrices[floor][train], labels[train])
        np.testing.assert_allclose(result.scores[test], model.class_scores(matrices[floor][test]), atol=1e-9)


def test_a_test_subjects_labels_play_no_part_in_its_fold(prepared):
    grid = {"descriptor": {"floor": FLOORS}, "model": {"penalty": [30, 0.1]}}
    other = copy.copy(prepared)
    other.clips = tuple(replace(c, label="joy") if c.subject == "s01" else c for c in prepared.clips)
    true, false = (evaluate(clips, Descriptor(), Multiview(), tune=grid) for clips in (prepared, other))
    fold, model, descriptor, rows = true.fit_fold(0)
    assert (
        true.tuned[0]
        == false.tuned[0]
        == {"descriptor.floor": descriptor.floor, "model.penalty": model.penalty}
    )
    np.testing.assert_allclose(true.scores[fold.test], false.scores[fold.test], atol=1e-12)
    np.testing.assert_allclose(true.scores[fold.test], model.predict_rows(rows[fold.test]), atol=1e-6)


def test_descriptors_are_computed_once_for_each_setting(prepared, monkeypatch):
    floors, describe = [], Descriptor.describe

    def counted(self, motion):
        floors.extend([self.floor] * len(described := describe(self, motion)))
        return described

    monkeypatch.setattr(Descriptor, "describe", counted)
    grid = dict(reversed(GRID.items()))
    evaluate(prepared, Descriptor(), NearestNeighbours(), tune=grid, permutations=2).results()
    assert sorted(floors) == sorted(FLOORS * 30)


def test_choosing_on_all_clips_agrees_with_a_grid_search(prepared):
    labels, subjects = targets(prepared)
    grid = {"k": [9, 1, 3]}
    search = GridSearchCV(NearestNeighbours(), grid, scoring="balanced_accuracy", cv=LeaveOneGroupOut())
    search.fit(covariances(prepared, 0.03), labels, groups=subjects)
    assert (
        choose(prepared, Descriptor(), NearestNeighbours(), {"model": grid}).model.k
        == search.best_params_["k"]
    )


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ({"descriptor.flor": [1]}, "did you mean descriptor.floor"),
        ({"data.lowpass": [5, 10]}, "cannot be tuned"),
        ({"model.metric": "riemann"}, "takes a list"),
        ({"descriptor.floor": []}, "takes a list"),
        ({"descriptor.floor": [0.1, -1]}, "must be a number"),
        ({"descriptor.floor": range(40), "descriptor.ridge": range(40)}, "1,600 combinations"),
    ],
)
def test_wrong_grids_are_refused(prepared, grid, cause):
    with pytest.raises(OptionError, match=cause):
        evaluate(prepared, Descriptor(), Prototype(), tune=grid)
