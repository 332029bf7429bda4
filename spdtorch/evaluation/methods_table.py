"""The table of an experiment that runs several models or protocols."""

from collections.abc import Mapping, Sequence

from spdtorch.evaluation.ranking import format_p
from spdtorch.evaluation.results import Evaluation
from spdtorch.evaluation.scores import accuracy
from spdtorch.io.tables import format_table


def format_comparison(evaluations: Mapping[str, Sequence[Evaluation]]) -> str:
    """Lay out named models (rows) under the same protocols (columns), as in Kapur et al.'s Table 2.

    With one protocol the columns are its accuracy, balanced accuracy and interval.
    """
    first = next(iter(evaluations.values()))
    notes = first[-1].caveats
    if len(first) == 1:
        rows = [["model", "accuracy", "balanced", "95% interval"]] + [
            [
                name,
                f"{one.accuracy:.1%}",
                f"{one.balanced_accuracy:.1%}",
                "{:.1%} to {:.1%}".format(*one.interval) if one.interval else "-",
            ]
            for name, (one,) in evaluations.items()
        ]
        if all(p_values := [one.p_value or 0 for (one,) in evaluations.values()]):
            for row, cell in zip(rows, ["against chance", *map(format_p, p_values)], strict=True):
                row.append(cell)
    else:
        columns = [_COLUMNS.get(one.protocol.name, one.protocol.name) for one in first]
        rows = [["Classifier", *columns]] + [[name, *map(_cell, row)] for name, row in evaluations.items()]
        apart = [name for name, one in zip(columns, first, strict=True) if one.protocol.keeps_subjects_apart]
        notes = [
            "Accuracy; with +-, its mean and standard deviation over subjects.",
            *([f"Only {' and '.join(apart)} keeps the test subjects out of training."] if apart else []),
            *notes,
        ]
    return "\n".join([format_table(rows), *notes])


_COLUMNS = {"kfold": "All", "within": "Subject", "loso": "Leave One Out"}


def _cell(evaluation: Evaluation) -> str:
    if evaluation.protocol.name == "kfold" or len(evaluation.subjects) < 2:
        return f"{evaluation.accuracy:.1%}"
    each = accuracy(evaluation.by_subject)
    return f"{each.mean():.1%} +- {each.std(ddof=1):.1%}"
