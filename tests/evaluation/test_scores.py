import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from spdtorch.evaluation import Holdout, KFold, LeaveOneSubjectOut, WithinSubject
from spdtorch.evaluation.scores import accuracy, balanced_accuracy, format_confusion, interval
from spdtorch.runtime.errors import DataError, OptionError

# Daoudi et al. (2017), Tables 1 and 2, in percent; Kapur et al. (2005), Table 3, in clips.
PROTOTYPES = [
    [79.31, 3.45, 13.79, 0.00, 3.45],
    [3.57, 67.86, 10.71, 0.00, 17.86],
    [3.23, 6.45, 58.06, 9.68, 22.58],
    [6.06, 0.00, 0.00, 81.82, 12.12],
    [2.86, 20.00, 2.86, 5.71, 68.57],
]
NEIGHBOURS = [
    [41.38, 0.00, 3.45, 31.03, 24.14],
    [0.00, 67.86, 7.14, 3.57, 21.43],
    [0.00, 3.23, 16.13, 32.26, 48.39],
    [0.00, 0.00, 0.00, 45.45, 54.55],
    [2.86, 11.43, 0.00, 2.86, 82.86],
]
SMO = [[114, 0, 2, 9], [0, 120, 4, 1], [2, 3, 117, 3], [10, 3, 4, 108]]


@pytest.mark.parametrize(("table", "average"), [(PROTOTYPES, 71.12), (NEIGHBOURS, 50.74)])
def test_daoudis_averages_are_balanced_accuracies(table, average):
    # The only class sizes that give these percentages; the paper's text lists them in another order.
    counts = np.rint(np.array(table) * [[29], [28], [31], [33], [35]] / 100)
    assert counts.sum() == 156
    assert 100 * balanced_accuracy(counts) == pytest.approx(average, abs=0.006)
    assert 100 * accuracy(counts) != pytest.approx(average, abs=0.006)


def test_kapurs_best_score_is_his_tables_accuracy():
    assert accuracy(np.array(SMO)) == pytest.approx(0.918)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_scores_agree_with_scikit_learn(pairs):
    truth, predicted = np.array(pairs).T
    confusion = metrics.confusion_matrix(truth, predicted, labels=range(4))
    assert accuracy(confusion) == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert balanced_accuracy(confusion) == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))


def test_with_equal_subjects_the_interval_is_students():
    hits = np.array([12, 9, 15, 11, 13])
    by_subject = np.array([[[hit, 20 - hit], [20 - hit, hit]] for hit in hits])
    assert interval(by_subject) == pytest.approx(tuple(stats.ttest_1samp(hits / 20, 0).confidence_interval()))
    assert interval(by_subject[:1]) is None


def test_labels_cannot_drive_the_terminal():
    text = format_confusion(np.array([[3, 1], [0, 0]]), ["joy", "\x1b[2J"])
    assert "\x1b" not in text
    assert text.splitlines()[1].split() == ["joy", "3", "1", "75.0%"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xyz"))), st.integers(0, 9))
def test_folds_test_each_clip_once_and_keep_their_promises(pairs, seed):
    labels, subjects = np.array([("a", "x"), ("b", "y"), *pairs]).T
    for protocol in (LeaveOneSubjectOut(), KFold(4), WithinSubject(4)):
        folds = protocol.split(labels, subjects, seed)
        assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(labels)))
        for _, train, test in folds:
            assert not set(train) & set(test)
            if protocol.name == "loso":
                assert not set(subjects[train]) & set(subjects[test])
            if protocol.name == "within":
                assert len({*subjects[train], *subjects[test]}) == 1
            if protocol.name == "kfold":
                assert all(abs(sum(labels[test] == c) - sum(labels == c) / 4) < 1 for c in "abc")


def test_the_seed_deals_the_folds():
    same = np.zeros(30)
    first, again, other = (KFold(3).split(same, same, seed)[0].test.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_holdout_trains_on_the_named_subjects():
    subjects = np.array(["01", "02", "01", "03"])
    ((_, train, test),) = Holdout(["01"]).split(subjects, subjects)
    assert (train.tolist(), test.tolist()) == ([0, 2], [1, 3])
    for train, cause in [
        (["1"], "subjects are"),
        (["01", "02", "03"], "every"),
        ([], "list"),
        ("01", "list"),
    ]:
        with pytest.raises(OptionError, match=cause):
            Holdout(train).split(subjects, subjects)
    with pytest.raises(DataError, match="two subjects"):
        LeaveOneSubjectOut().split(subjects[:1], subjects[:1])
