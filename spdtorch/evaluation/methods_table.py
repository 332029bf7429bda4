"""The table of an experiment that runs several models or protocols."""

from collections.abc import Iterable, Mapping, Sequence

from spdtorch.evaluation.measures import CORRELATION
from spdtorch.evaluation.results import Evaluation
from spdtorch.evaluation.scores import accuracy
from spdtorch.io.tables import format_table


def format_comparison(evaluations: Mapping[str, Sequence[Evaluation]]) -> str:
    """Lay out named models (rows) under the same protocols (columns), as in Kapur et al.'s Table 2.

    With one protocol the columns are its accuracy, balanced accuracy and interval.
    """
    first = next(iter(evaluations.values()))
    if len(first) == 1:
        notes = _caveats(evaluations.values(), [""])
        ones = {name: one for name, (one,) in evaluations.items()}
        rows = [["model", *_row(first[0])]] + [[name, *_row(one).values()] for name, one in ones.items()]
        if not any(one.against_chance for one in ones.values()):
            rows = [row[:-1] for row in rows]
    else:
        columns = [_COLUMNS.get(one.protocol.name, one.protocol.name) for one in first]
        rows = [["Classifier", *columns]] + [[name, *map(_cell, row)] for name, row in evaluations.items()]
        apart = [name for name, one in zip(columns, first, strict=True) if one.protocol.keeps_subjects_apart]
        of_labels = "Accuracy; with +-, its mean and standard deviation over subjects."
        notes = ["Pearson's r." if _are_ratings(first[0]) else of_labels]
        notes += [f"Only {' and '.join(apart)} keeps the test subjects out of training."] if apart else []
        notes += _caveats(evaluations.values(), columns)
    return "\n".join([format_table(rows), *notes])


_COLUMNS = {"kfold": "All", "within": "Subject", "loso": "Leave One Out"}


def _caveats(rows: Iterable[Sequence[Evaluation]], columns: Sequence[str]) -> list[str]:
    """Return every cell's caveats once. One that holds for only some of the columns begins with their names."""
    places: dict[str, set[str]] = {}
    for row in rows:
        for column, evaluation in zip(columns, row, strict=True):
            for caveat in evaluation.caveats:
                places.setdefault(caveat, set()).add(column)
    return [
        caveat if own == set(columns) else f"{', '.join(sorted(own, key=columns.index))}: {caveat}"
        for caveat, own in places.items()
    ]


def _are_ratings(evaluation: Evaluation) -> bool:
    return evaluation.outcome.measure is CORRELATION


def _row(evaluation: Evaluation) -> dict[str, str]:
    measure = evaluation.outcome.measure
    cells = {} if _are_ratings(evaluation) else {"accuracy": f"{evaluation.accuracy:.1%}"}
    return cells | {
        "r" if _are_ratings(evaluation) else "balanced": measure.show(evaluation.score),
        "95% interval": measure.show_range(evaluation.interval),
        "against chance": evaluation.against_chance,
    }


def _cell(evaluation: Evaluation) -> str:
    if _are_ratings(evaluation):
        return CORRELATION.show(evaluation.score)
    if evaluation.protocol.name == "kfold" or len(evaluation.subjects) < 2:
        return f"{evaluation.accuracy:.1%}"
    each = accuracy(evaluation.by_subject)
    return f"{each.mean():.1%} +- {each.std(ddof=1):.1%}"
