"""The report of an evaluation."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spdtorch.estimators.calibration import reliability
from spdtorch.estimators.targets import Ratings
from spdtorch.evaluation.controls import TITLES
from spdtorch.evaluation.grid import format_options
from spdtorch.evaluation.ratings import mean_absolute_error
from spdtorch.evaluation.results import Evaluation
from spdtorch.motion import Prepared
from spdtorch.motion.descriptor import Moments
from spdtorch.motion.descriptor.views import Views
from spdtorch.report import charts
from spdtorch.report.figures import label_colours
from spdtorch.report.rendering import render
from spdtorch.report.run import feature_space
from spdtorch.report.run.cases import Excerpts, cases
from spdtorch.report.run.commands import view_command
from spdtorch.report.run.effects import Effect, effects, measured
from spdtorch.report.run.verdicts import Verdicts, verdicts
from spdtorch.runtime.files import write_text
from spdtorch.runtime.options import flatten

_MOST_MISTAKES = 300


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _blocks(run: Evaluation) -> Sequence[int]:
    """Return the first column of each block of features. Blocks differ in units, so each is scaled separately."""
    if isinstance(run.descriptor, Views):
        return [columns.start for columns in run.descriptor.columns(run.rows.width).values()]
    return range(run.rows.width) if isinstance(run.descriptor, Moments) else [0]


def _data_set_name(prepared: Prepared, path: str | None) -> str:
    """Return the name of the file or folder that the clips came from, as far as it is known."""
    if path:
        place = Path(path).absolute()
        return place.parent.name if place.stem.lower() in ("labels", "manifest") else place.name
    if files := [clip.path.absolute() for clip in prepared.clips if clip.path]:
        return Path(os.path.commonpath([file for file in files if file.anchor == files[0].anchor])).name
    return "Synthetic data" if prepared.synthetic else f"{len(prepared):,} recordings"


def _score_charts(run: Evaluation) -> dict[str, charts.Chart]:
    if isinstance(run.targets, Ratings):
        sums = run.outcome.by_subject
        subjects = zip(
            run.subjects, sums[:, 0, 0].astype(int), mean_absolute_error(sums).tolist(), strict=True
        )
        rows = [(name, clips, *errors) for name, clips, errors in subjects]
        return {
            "ratings": charts.ratings(run.clips, run.labels, run.truth, run.predicted, run.margins),
            "subjects": charts.Chart(None, ["subject", "clips", *run.labels], rows),
        }
    return {
        "confusion": charts.confusion(run.confusion, run.labels, run.labels, "predicted label"),
        "subjects": charts.subjects(run.subjects, run.by_subject),
        "calibration": charts.calibration(*reliability(run.probabilities, run.outcome.true)),
    }


def _effects(run: Evaluation, clips: np.ndarray, excerpts: Excerpts, data: Mapping[str, Any]) -> charts.Chart:
    # Those that the page plays come first, while they are still at hand.
    clips = clips[np.argsort(~np.isin(clips, list(data["movement"])), kind="stable")]
    layout = run.prepared.layout
    measures = np.array([measured(excerpts.read(i), excerpts.rate, layout) for i in clips.tolist()])
    return charts.Chart(
        None, Effect._fields, effects(measures, dict(data["parts"]), run.targets[clips], layout)
    )


def _mistake(run: Evaluation, found: Verdicts, clip: int) -> tuple[str, str]:
    """Return what a tested clip is, and what was predicted."""
    if not isinstance(run.targets, Ratings):
        return run.truth[clip], run.predicted[clip]
    column = found.leads[clip, 0]
    name = f"{run.labels[column]} " if len(run.labels) > 1 else ""
    return f"{name}{run.truth[clip, column]:.3g}", f"{run.predicted[clip, column]:.3g}"


def _on_canvas(points: np.ndarray, ratio: float = 4 / 3) -> np.ndarray:
    """Return percentages of a plot that is ``ratio`` times as wide as high, on one scale, y downwards."""
    spans = np.array([ratio, 1]) * ((np.ptp(points, axis=0) / [ratio, 1]).max() or 1)
    return 50 + [92, -92] * (points - (points.min(0) + points.max(0)) / 2) / spans


def write_report(
    evaluation: Evaluation,
    folder: str | os.PathLike[str],
    config: Mapping[str, Any] | None = None,
    motion: bool = True,
    effort: float = 1,
) -> Path:
    """Write ``report.html``, and its figures as PDF, SVG and CSV under ``figures``. Returns the page's path.

    Args:
        config: The run's options, to be listed. Those under ``data`` also name the data set.
        motion: Embed clips for the page to play. With False it holds no one's movement.
        effort: Scales the work spent on finding the body parts behind decisions, which refits folds and scores
            their clips again. At 1 the five worst mistakes are always explained, and with ``math.inf`` all.
    """
    run, folder, prepared, config = evaluation, Path(folder), evaluation.prepared, config or {}
    found, excerpts = verdicts(run), Excerpts(prepared)
    places_present, classes = np.unique(found.classes[run.tested], return_inverse=True)
    names = np.array(found.names)
    present, markers = names[places_present], prepared.layout.markers[: prepared.layout.described]

    mapped = feature_space.sample(classes, run.rows.width)
    vectors, starts = feature_space.centred(run.features, mapped), _blocks(run)
    scales = feature_space.equalise(vectors, starts)
    points, shares = feature_space.plane(vectors)
    drawn, on_map = _score_charts(run), [run.clips[i] for i in mapped]
    drawn["map"] = charts.clip_map(
        points, shares, on_map, present[classes[mapped]], names[found.predicted[mapped]]
    )
    owners = run.descriptor.feature_markers(prepared.layout)
    if owners.shape[1] == run.rows.width:  # a user's describer need not say which markers it reads
        sizes = feature_space.marker_effects(vectors, classes[mapped], owners, len(markers))
        drawn["markers"] = charts.markers(sizes, present.tolist(), markers)
    del vectors

    listed = found.mistakes[:_MOST_MISTAKES]
    data = cases(run, found, excerpts, np.r_[listed, np.setdiff1d(mapped, listed)], scales, motion, effort)
    drawn["effects"] = _effects(run, run.tested[mapped], excerpts, data)
    command = view_command(config) if config.get("data") else None
    for index, case in data["cases"].items():
        case["command"] = (
            f"{command} {shlex.quote(f'clip={prepared.clips[index].name}')}"
            if command
            else f'report.write_viewer(evaluation.prepared, {index}, "clip.html")'
        )
    places = _on_canvas(points)
    options = flatten(config or {"model": run.model.get_params(), "descriptor": run.descriptor.settings})
    page = render(
        "report.html",
        run=run,
        data=data,
        motion=motion,
        data_set=_data_set_name(prepared, flatten(config).get("data.path")),
        rated=isinstance(run.targets, Ratings),
        nuisances=TITLES,
        charts=drawn,
        files=charts.publish(drawn, folder, prepared.synthetic),
        shares=shares,
        scales=len(starts),
        points=list(
            zip(run.tested[mapped].tolist(), places.round(2).tolist(), drawn["map"].rows, strict=True)
        ),
        means={label: places[classes[mapped] == i].mean(0).round(2) for i, label in enumerate(present)},
        colours=dict(zip(present, label_colours(len(present)), strict=True)),
        explained={index for index, case in data["cases"].items() if case["pushes"]},
        wrong=len(found.mistakes),
        mistakes=[(int(run.tested[i]), run.clips[i], *_mistake(run, found, i)) for i in listed],
        repairs={clip.name: own for i, clip in enumerate(prepared.clips) if (own := prepared.repairs(i))},
        declined=[(clip.name, reason) for clip, reason in zip(run.clips, run.reasons, strict=True) if reason],
        tuned=[(fold.name, format_options(own)) for fold, own in zip(run.folds, run.tuned, strict=False)],
        config={name: _as_text(value) for name, value in options.items()},
    )
    write_text(folder / "report.html", page)
    return folder / "report.html"
