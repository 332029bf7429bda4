import copy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spdtorch.estimators.targets import Targets
from spdtorch.evaluation import KFold, LeaveOneSubjectOut, evaluate
from spdtorch.evaluation.permutation import Parts, shuffled
from spdtorch.models import NearestNeighbours, Prototype
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.store import Store
from spdtorch.runtime.errors import OptionError


def shuffled_classes(classes, subjects, takes, count, seed):
    targets = Targets.of(classes, subjects)
    parts = Parts(targets, takes)
    return (each.classes for each in shuffled(targets, parts, np.zeros_like(parts.first), count, seed))


def relabelled(prepared, labels):
    other = copy.copy(prepared)
    other.clips = tuple(replace(c, label=str(label)) for c, label in zip(prepared.clips, labels, strict=True))
    return other


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 7))), st.integers(0, 9))
def test_shuffling_keeps_subjects_and_the_parts_of_takes(clips, seed):
    classes, takes = np.array([(0, 0), (1, 2), (0, 1), (1, 3), *clips]).T
    subjects = takes % 2

    def label_sets(classes):
        of_takes = [(take % 2, frozenset(classes[takes == take])) for take in set(takes)]
        return {frozenset(Counter(own for one, own in of_takes if one == who).items()) for who in (0, 1)}

    for dealt in shuffled_classes(classes, subjects, takes, 3, seed):
        assert label_sets(dealt) == label_sets(classes)
        same_take = takes[:, None] == takes
        assert ((dealt[:, None] == dealt) == (classes[:, None] == classes))[same_take].all()


def test_one_take_with_every_label_is_shuffled_evenly():
    zeros = np.zeros(3, int)
    counts = Counter(map(tuple, shuffled_classes(np.arange(3), zeros, zeros, 600, 0)))
    assert len(counts) == 6 and min(counts.values()) > 70


def test_about_five_percent_of_random_labellings_fall_under_five_percent(cut_takes):
    # Takes are cut into near copies, and each subject favours a label: neither may pass for a signal.
    prepared, random = cut_takes([(f"s{i % 3}", "a") for i in range(48)]), np.random.default_rng(0)
    store, p_values = Store(prepared), []
    for seed in range(80):
        labels = np.repeat(random.random(48) < np.tile([0.25, 0.5, 0.75], 16), 3)
        store.clips = relabelled(prepared, labels)
        test = {"seed": seed, "store": store, "permutations": 19}
        p_values.append(evaluate(store.clips, Descriptor(), Prototype(), KFold(2), **test).p_value)
    assert 0.01 <= np.mean(np.array(p_values) <= 0.05) <= 0.1
    assert np.mean(p_values) == pytest.approx(0.525, abs=0.08)


@pytest.mark.parametrize("protocol", [LeaveOneSubjectOut(), KFold(3)])
@pytest.mark.parametrize("tune", [None, {"model.k": [1, 5], "descriptor.floor": [0.01, 1.0]}])
def test_each_permutation_is_the_whole_run_under_other_labels(prepared, protocol, tune):
    def run(clips, permutations=0):
        return evaluate(
            clips, Descriptor(), NearestNeighbours(), protocol, tune=tune, permutations=permutations
        )

    result = run(prepared, 4)
    shuffles = result.design.shuffled(4)
    expected = [run(relabelled(prepared, each.classes)).balanced_accuracy for each in shuffles]
    assert result.null_scores == pytest.approx(expected)
    assert result.p_value == result.results()["p_value"] == 0.2
    assert "p is at most 0.200" in str(result)


def test_subjects_with_one_label_swap_it_whole():
    subjects = np.repeat(range(4), [1, 2, 3, 4])
    found = {tuple(each) for each in shuffled_classes(subjects % 2, subjects, np.arange(10), 60, 0)}
    assert len(found) == 6 and all(len(set(zip(subjects, each, strict=True))) == 4 for each in found)


def test_subjects_who_were_recorded_alike_swap_all_their_labels_within_bands():
    # Subjects 0 and 1 have a take in each band, and subject 2 has two in one.
    targets, bands = Targets.of(range(6), [0, 0, 1, 1, 2, 2]), np.array([0, 1, 0, 1, 0, 0])
    found = {tuple(each.classes) for each in shuffled(targets, Parts(targets, np.arange(6)), bands, 40, 0)}
    assert found == {first + last for first in ((0, 1, 2, 3), (2, 3, 0, 1)) for last in ((4, 5), (5, 4))}


def test_a_wrong_number_of_permutations_is_refused(prepared):
    with pytest.raises(OptionError, match="permutations must be"):
        evaluate(prepared, Descriptor(), Prototype(), permutations=-1)
