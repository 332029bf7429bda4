import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spdtorch.evaluation import KFold, WithinSubject, evaluate
from spdtorch.models import NearestNeighbours
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.errors import DataError

RANDOM = [(f"s{i % 3}", "abcd"[i // 3 % 4]) for i in range(48)]


class ByClip(KFold):
    """A user's protocol, which knows nothing of takes."""

    def split(self, labels, subjects, seed=0):
        return super().split(labels, subjects, seed)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=1), st.integers(0, 9))
def test_no_take_is_divided(clips, seed):
    labels, takes = (np.array(column) for column in zip(*clips, strict=True))
    for protocol in (KFold(4), WithinSubject(3)):
        folds = protocol.split(labels, takes % 2, seed, takes)
        assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(clips)))
        assert not any(set(takes[train]) & set(takes[test]) for _, train, test in folds)


@pytest.mark.parametrize("protocol", [KFold(), WithinSubject()])
def test_random_labels_on_cut_takes_score_chance(cut_takes, protocol):
    result = evaluate(cut_takes(RANDOM), Descriptor(), NearestNeighbours(), protocol)
    assert result.balanced_accuracy < 0.4
    assert "one take" not in str(result)


def test_a_users_protocol_keeps_its_folds_and_its_leak_is_named(cut_takes):
    result = evaluate(cut_takes(RANDOM), Descriptor(), NearestNeighbours(), ByClip())
    assert result.balanced_accuracy > 0.9
    assert "clips of one take" in str(result)


@pytest.mark.parametrize(("count", "cause"), [(3, "alone"), (12, "nothing is left to test")])
def test_takes_that_leave_nothing_to_test_are_refused(cut_takes, count, cause):
    with pytest.raises(DataError, match=f"{cause}.*take stay in one fold"):
        evaluate(cut_takes(RANDOM[:count]), Descriptor(), NearestNeighbours(), WithinSubject())
