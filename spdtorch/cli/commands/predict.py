"""``spdtorch predict``"""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from spdtorch import report
from spdtorch.cli.job import Job
from spdtorch.cli.saved import load_model, prepare_for, prepare_references, seeks_events
from spdtorch.evaluation.events import EventScores
from spdtorch.evaluation.ratings import format_ratings
from spdtorch.evaluation.scores import accuracy, balanced_accuracy
from spdtorch.io.names import folded
from spdtorch.io.tables import format_table, write_table
from spdtorch.models import Prediction, Recogniser
from spdtorch.recognition.detector import BACKGROUND
from spdtorch.recognition.novelty import LONG
from spdtorch.recognition.people import Centring
from spdtorch.recognition.timelines.events import Timeline, event_table, write_elan_tables
from spdtorch.recognition.timelines.scanning import window_timelines
from spdtorch.recognition.timelines.windows import whole_takes
from spdtorch.runtime.wording import listed

_MOST_SHOWN = 200
_SYNTHETIC = "The model was trained on synthetic data: its labels say nothing of real people."


def run(job: Job) -> None:
    config, written = job.config, [job.output("predictions.csv")]
    recogniser = load_model(job)
    events = seeks_events(job, recogniser)
    if recogniser.model.margins_ is not None:
        config["data"]["target"] = _rated(job, recogniser)
    dataset = whole_takes(job.dataset) if events or config["window"] else job.dataset
    with job.compute() as device:
        prepared, reference = prepare_for(job, recogniser, dataset), prepare_references(job, recogniser)
        if recogniser.centring and reference is None and dataset is not job.dataset:
            reference = prepare_for(job, recogniser, job.dataset)
        settings = {name: config[name] for name in ("window", "hop", "force")}
        settings |= {"reference": reference, "device": device, "cache": job.cache}
        if events:
            timelines = recogniser.find_events(prepared, **settings)
            write_table(written[0], *event_table(timelines))
            _print_events(timelines)
        else:
            prediction = recogniser.predict(prepared, **settings)
            prediction.write(written[0])
            has_curves = prediction.times is not None and prediction.margins is None
            timelines = window_timelines(prediction) if has_curves else []
            _print_prediction(prediction, timelines, recogniser)
    if timelines and not config["out"]:
        if events:
            write_elan_tables(timelines, job.folder / "elan")
        if config["report"]:
            caveats = [_SYNTHETIC] if recogniser.synthetic else []
            report.write_timelines(
                prepared, timelines, job.folder / "timeline.html", config["report_motion"], caveats
            )
        written = [job.folder] if events else written + list(job.folder.glob("timeline.html"))
    if recogniser.novelty is None:
        print(
            "The model is from an earlier release: fit it again for probabilities, and to decline nonsense."
        )
    if recogniser.synthetic:
        print(_SYNTHETIC)
    job.announce(*written)


def _rated(job: Job, recogniser: Recogniser) -> list[str]:
    """Return those of the model's ratings that the data set has too, and list it again to read them."""
    titles = {folded(title) for clip in job.dataset.clips for title in clip.columns}
    del job.dataset
    return [name for name in recogniser.model.classes_.tolist() if folded(name) in titles]


def _print_references(prediction: Prediction, centring: Centring) -> None:
    how = "re-centred on" if centring.recentre else "compared with the baseline"
    few = []
    for place, (subject, names) in enumerate(prediction.references.items()):
        who = f"Subject {subject}" if subject else "The person"
        if prediction.recentred.get(subject, 1) < 0.5:
            print(
                f"{who} was labelled mostly without re-centring, since their takes seem to show few labels."
            )
        elif place < _MOST_SHOWN:
            print(f"{who} was {how} {listed(names)}.")
        if centring.recentre and subject not in prediction.recentred and len(names) < len(prediction.labels):
            few.append(subject or "the person")
    if few:
        print(
            f"There are fewer takes than labels of {listed(few)}: a mean that misses a label biases the rest."
        )


def _print_table(
    header: list[str], rows: Sequence[Sequence[str | float]], count: int, hidden: Sequence[str] = ()
) -> None:
    columns = [i for i, name in enumerate(header) if not name.startswith(tuple(hidden))]
    cells = [[cell if isinstance(cell, str) else f"{cell:.3f}" for cell in row] for row in rows[:_MOST_SHOWN]]
    print(format_table([[row[i] for i in columns] for row in [header, *cells]]))
    if count > _MOST_SHOWN:
        print(f"... and {count - _MOST_SHOWN:,} more rows")


def _print_declined(reasons: list[str], unit: str) -> None:
    if declined := Counter(filter(None, reasons)):
        causes = "; ".join(f"{reason}: {count:,}" for reason, count in declined.most_common())
        print(
            f"No label for {declined.total():,} of {len(reasons):,} {unit} ({causes}). force=true labels them all."
        )
    if LONG in declined:
        print(
            "For a take of several movements, events=true finds them, and window=SECONDS labels each moment."
        )


def _print_events(timelines: list[Timeline]) -> None:
    header, rows = event_table(timelines)
    _print_table(header, rows, len(rows))
    minutes = sum(timeline.duration for timeline in timelines) / 60
    print(f"\n{len(rows):,} event(s) in {minutes:,.1f} minutes.")
    _print_declined([reason for timeline in timelines for reason in timeline.reasons], "windows")
    for timeline in timelines:
        if timeline.estimated:
            print(f"{timeline.take.name} lacks {listed(timeline.estimated)}, which had to be estimated.")
    if any(timeline.true for timeline in timelines):
        print(f"\n{EventScores(timelines)}")


def _print_prediction(prediction: Prediction, timelines: list[Timeline], recogniser: Recogniser) -> None:
    unit = "takes" if prediction.times is None else "windows"
    hidden = ["compared_with"]
    if prediction.temperature is not None:
        hidden.append("score_")  # on the screen, probabilities take the scores' place
    if not any(prediction.reasons):
        hidden.append("reason")
    _print_table(*prediction.rows(np.arange(len(prediction))[:_MOST_SHOWN]).table(), len(prediction), hidden)
    if prediction.margins is None:
        given = [label for timeline in timelines for label in timeline.true_labels()]
        _print_confusion(prediction, given or [clip.label for clip in prediction.clips], unit)
    elif any(clip.ratings for clip in prediction.clips):
        truth = [
            [fmean(clip.ratings.get(name, [np.nan])) for name in prediction.labels]
            for clip in prediction.clips
        ]
        print(f"\n{format_ratings(prediction.labels, np.array(truth), prediction.scores)}")
    _print_references(prediction, recogniser.centring)
    _print_declined(prediction.reasons, unit)


def _print_confusion(prediction: Prediction, given: list[str], unit: str) -> None:
    """Compare the labels with the ``given`` ones, if the model knows any. Background is right to get none."""
    labels = [label for label in prediction.labels if label != BACKGROUND]
    spelling = {folded(label): label for label in labels}
    true = [spelling.get(folded(label), label) for label in given]
    pairs = Counter(zip(true, (label or BACKGROUND for label in prediction.predicted), strict=True))
    names = [*labels, BACKGROUND]
    unknown = sorted(set(true) - {"", *names})
    if set(true) & set(labels):
        confusion = np.array([[pairs[row, column] for column in names] for row in names])
        table = [
            ["true \\ predicted", *labels, "(no label)" if BACKGROUND in true else "(declined)", "recall"]
        ]
        for label in [*(label for label in names if label in set(true)), *unknown[:_MOST_SHOWN]]:
            counts = [pairs[label, column] for column in names]
            recall = "-" if label in unknown else f"{pairs[label, label] / sum(counts):.1%}"
            table.append([label, *map(str, counts), recall])
        print(f"\n{format_table(table)}\n")
        print(f"accuracy           {accuracy(confusion):.1%} of {confusion.sum():,} {unit}")
        print(f"balanced accuracy  {balanced_accuracy(confusion):.1%}")
        if confusion[:-1, -1].any():
            print(f"Labelled {unit} that get no label count as wrong.")
    if unknown:
        print(f"Not scored, because the model does not know these labels: {listed(unknown)}.")
