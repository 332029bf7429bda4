"""The report of an evaluation."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spdtorch.evaluation.results import Evaluation
from spdtorch.evaluation.scores import accuracy
from spdtorch.motion.descriptor import Moments
from spdtorch.motion.descriptor.views import Views
from spdtorch.report import figures
from spdtorch.report.plotting import page_figure
from spdtorch.report.rendering import render
from spdtorch.report.run import feature_space
from spdtorch.runtime.files import write_text
from spdtorch.runtime.options import flatten

_MOST_MISTAKES = 300


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _parts(run: Evaluation) -> Sequence[int]:
    """Return the first column of each block of features. Blocks differ in units, so each is scaled separately."""
    if isinstance(run.descriptor, Views):
        return [columns.start for columns in run.descriptor.columns(run.rows.width).values()]
    return range(run.rows.width) if isinstance(run.descriptor, Moments) else [0]


def write_report(
    evaluation: Evaluation,
    folder: str | os.PathLike[str],
    config: Mapping[str, Any] | None = None,
) -> Path:
    """Write ``report.html``, and its figures as PDF and SVG under ``figures``. Returns the page's path."""
    run, folder, markers = evaluation, Path(folder), evaluation.prepared.layout.markers
    present, classes = np.unique(run.truth, return_inverse=True)
    right, labels = run.truth == run.predicted, present.tolist()

    by_subject = accuracy(run.by_subject)
    chosen = feature_space.sample(classes, run.rows.width)
    vectors, starts = feature_space.centred(run.features, chosen), _parts(run)
    feature_space.equalise(vectors, starts)
    owners = run.descriptor.feature_markers(run.prepared.layout)
    effects = feature_space.marker_effects(vectors, classes[chosen], owners, len(markers))
    plots = {
        "confusion": lambda: figures.confusion(run.confusion, run.labels, run.labels, "predicted label"),
        "subjects": lambda: figures.subjects(run.subjects, by_subject, run.accuracy, 1 / len(run.labels)),
        "markers": lambda: figures.markers(effects, labels, markers),
        "map": lambda: figures.clip_map(
            *feature_space.plane(vectors), classes[chosen], right[chosen], labels
        ),
    }

    wrong = np.flatnonzero(~right)
    margins = run.scores[wrong, np.searchsorted(run.labels, run.truth[wrong])] - run.scores[wrong].max(1)
    worst = wrong[np.argsort(margins, kind="stable")[:_MOST_MISTAKES]]
    options = flatten(config or {"model": run.model.get_params(), "descriptor": run.descriptor.settings})
    page = render(
        "report.html",
        run=run,
        images={
            name: page_figure(draw, folder, name, run.prepared.synthetic) for name, draw in plots.items()
        },
        sampled=len(chosen),
        scales=len(starts),
        lowest=[f"{run.subjects[i]} {by_subject[i]:.0%}" for i in np.argsort(by_subject, kind="stable")[:5]],
        wrong=len(wrong),
        mistakes=[(run.clips[i], run.predicted[i]) for i in worst],
        config={name: _as_text(value) for name, value in options.items()},
    )
    write_text(folder / "report.html", page)
    return folder / "report.html"
