"""Scoring a study: the human confusion matrix, beside a model's on the same clips."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spdtorch.evaluation.scores import accuracy, recall
from spdtorch.io.tables import format_table, write_table
from spdtorch.report import charts
from spdtorch.report.rendering import counted, render
from spdtorch.report.study.design import FORMAT
from spdtorch.report.study.responses import Answer, Key, read_key, read_responses
from spdtorch.report.study.runs import Run
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.files import write_text


@dataclass(frozen=True, eq=False)
class StudyScore:
    """Confusion matrices of counts, with true labels as rows. The last column of ``human`` counts the trials
    in which time ran out, which are scored as wrong. ``left_out`` says why each unused file was not used.
    """

    key: Key
    answers: dict[str, list[Answer]]
    human: np.ndarray
    model: np.ndarray | None
    left_out: dict[str, str]
    run: Run | None

    @property
    def panels(self) -> dict[str, tuple[np.ndarray, list[str]]]:
        """The people's and the model's confusion matrices, each with the names of its columns."""
        labels, late = self.key.labels, self.human[:, -1].any()
        people = (self.human, [*labels, "(no answer)"]) if late else (self.human[:, :-1], labels)
        return {"people": people} | ({} if self.model is None else {"model": (self.model, labels)})

    @property
    def caveats(self) -> list[str]:
        """What must be said wherever the score is shown."""
        replayed = sum(answer.views > 1 for given in self.answers.values() for answer in given)
        notes = {
            "The clips are synthetic: the scores say nothing of real people's movement.": self.key.synthetic,
            "A trial with no answer in time counts as wrong.": self.human[:, -1].any(),
            f"{counted(replayed, 'answer')} followed a replay of the clip: see views in answers.csv.": replayed,
            f"People saw only part of {self.key.cut} of the clips; the model had the whole of each.": (
                self.key.cut and self.model is not None
            ),
        }
        about_model = self.run.caveats(self.key) if self.run else []
        return [note for note, applies in notes.items() if applies] + about_model

    @property
    def screens(self) -> list[str]:
        """A sentence on the sizes of the participants' screens, if the responses record them."""
        answers = (answer for given in self.answers.values() for answer in given)
        sizes = {(a.width * a.height, f"{a.width} x {a.height}") for a in answers if a.width and a.height}
        ends = [text for _, text in sorted({min(sizes), max(sizes)})] if sizes else []
        return [f"Seen on screens of {' to '.join(ends)} pixels."] if ends else []

    def __str__(self) -> str:
        lines = [f"{counted(len(self.answers), 'participant')}, {len(self.key.clips)} clips", *self.screens]
        for judge, (counts, columns) in self.panels.items():
            rows = zip(self.key.labels, counts, recall(counts), strict=True)
            table = [[label, *map(str, row), f"{share:.1%}"] for label, row, share in rows]
            header = ["true \\ chosen", *columns, "recall"]
            lines += ["", f"{judge}: accuracy {accuracy(counts):.1%}", format_table([header, *table])]
        unused = [f"Left out {name!r}: {why}" for name, why in self.left_out.items()]
        return "\n".join([*lines, "", *self.caveats, *unused]).rstrip()

    def write(self, folder: str | os.PathLike[str]) -> Path:
        """Write ``study.html``, ``study.json``, ``answers.csv`` and the figures. Returns the page's path."""
        folder, key = Path(folder), self.key
        names: dict[int | None, str] = {None: ""}
        names.update(enumerate(key.labels))
        rows = [
            (who, order, key.clips[trial], key.subjects[trial], names[key.truth[trial]], names[choice], *rest)
            for who, given in self.answers.items()
            for order, (trial, choice, *rest) in enumerate(given, 1)
        ]
        header = ["participant", "order", "clip", "subject", "label", "answer", *Answer._fields[2:]]
        write_table(folder / "answers.csv", header, rows)
        scores = {
            judge: {"accuracy": accuracy(counts), "columns": columns, "confusion": counts.tolist()}
            for judge, (counts, columns) in self.panels.items()
        }
        each = {
            who: np.mean([answer.choice == key.truth[answer.trial] for answer in given])
            for who, given in self.answers.items()
        }
        about = {"format": FORMAT, "study": key.study, "labels": key.labels, "synthetic": key.synthetic}
        record = about | scores | {"participants": each, "left_out": self.left_out, "caveats": self.caveats}
        if self.run:
            record["run"] = str(self.run.table)
        write_text(folder / "study.json", json.dumps(record, indent=1))
        drawn = {
            judge: charts.confusion(counts, key.labels, columns, "answer")
            for judge, (counts, columns) in self.panels.items()
        }
        files = charts.publish(drawn, folder, key.synthetic)
        page = render("scores.html", score=self, scores=scores, each=each, charts=drawn, files=files)
        write_text(folder / "study.html", page)
        return folder / "study.html"


def score_study(
    key: str | os.PathLike[str],
    responses: str | os.PathLike[str],
    predictions: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> StudyScore:
    """Score ``responses``, a folder of response files or one file, against a study's ``key``.

    ``predictions`` is an evaluation's ``predictions.csv`` or its folder, for a model's scores on the same
    clips. With ``out``, the scores are also written in that folder.
    """
    if out is not None and Path(out, "study.json").resolve() == Path(key).resolve():
        raise OptionError(f"the scores would replace the key {key}: write them to another folder")
    known = read_key(Path(key))
    answers, left_out = read_responses(Path(responses), known)
    human = np.zeros((len(known.labels), len(known.labels) + 1), int)
    for given in answers.values():
        for answer in given:
            human[known.truth[answer.trial], -1 if answer.choice is None else answer.choice] += 1
    run = None if predictions is None else Run.read(Path(predictions))
    score = StudyScore(known, answers, human, run.confusion(known) if run else None, left_out, run)
    if out is not None:
        score.write(out)
    return score
