"""``spdtorch predict``"""

from collections import Counter

import numpy as np

from spdtorch.cli.job import Job
from spdtorch.evaluation.scores import accuracy, balanced_accuracy
from spdtorch.io import open_dataset
from spdtorch.io.names import folded
from spdtorch.io.tables import format_table
from spdtorch.models import Prediction, Recogniser
from spdtorch.recognition.people import Centring
from spdtorch.runtime.errors import OptionError
from spdtorch.runtime.wording import listed

_MOST_SHOWN = 200


def run(job: Job) -> None:
    config, path = job.config, job.output("predictions.csv")
    recogniser = Recogniser.load(job.path("model.path"))
    cleaning = job.cleaning_like(recogniser.cleaning)
    _check_centring(recogniser.centring, config["recentre"], config["baseline"])
    with job.compute() as device:
        need_torso = recogniser.refuses_collapsed_torsos(config["force"])
        prepared = job.prepare(cleaning=cleaning, layout=recogniser.layout, need_torso=need_torso)
        reference = None
        if config["reference"]:
            takes = open_dataset(job.path("reference"), labelled=False)
            reference = job.prepare(takes, cleaning, recogniser.layout, need_torso)
        settings = {name: config[name] for name in ("window", "hop", "force")}
        prediction = recogniser.predict(
            prepared, **settings, reference=reference, device=device, cache=job.cache
        )
    prediction.write(path)
    unit = "takes" if prediction.times is None else "windows"
    _print_rows(prediction)
    _print_confusion(prediction, unit)
    _print_references(prediction, recogniser.centring)
    if declined := Counter(reason for reason in prediction.reasons if reason):
        causes = "; ".join(f"{reason}: {count:,}" for reason, count in declined.most_common())
        print(
            f"No label for {declined.total():,} of {len(prediction.reasons):,} {unit} ({causes}). "
            "force=true labels them all."
        )
    if recogniser.novelty is None:
        print(
            "The model is from an earlier release: fit it again for probabilities, and to decline nonsense."
        )
    if recogniser.synthetic:
        print("The model was trained on synthetic data: its labels say nothing of real people.")
    job.announce(path)


def _check_centring(saved: Centring, recentre: bool | None, baseline: str | None) -> None:
    """Refuse a setting that the model was not trained with."""
    other_recentring = recentre is not None and recentre != saved.recentre
    other_baseline = baseline is not None and folded(baseline) != folded(saved.baseline or "")
    if other_recentring or other_baseline:
        used = f"baseline={saved.baseline}" if saved.baseline else f"recentre={str(saved.recentre).lower()}"
        raise OptionError(
            f"the model was trained with {used}, and predicts in the same way: leave out recentre and "
            "baseline here, or give them to `spdtorch fit`"
        )


def _print_references(prediction: Prediction, centring: Centring) -> None:
    how = "re-centred on" if centring.recentre else "compared with the baseline"
    for subject, names in list(prediction.references.items())[:_MOST_SHOWN]:
        print(f"{f'Subject {subject}' if subject else 'The person'} was {how} {listed(names)}.")
    few = [
        s or "the person" for s, names in prediction.references.items() if len(names) < len(prediction.labels)
    ]
    if centring.recentre and few:
        print(
            f"There are fewer takes than labels of {listed(few)}: a mean that misses a label biases the rest."
        )


def _print_rows(prediction: Prediction) -> None:
    header, rows = prediction.table()
    hidden = ["compared_with"]
    if prediction.temperature is not None:
        hidden.append("score_")  # on the screen, probabilities take the scores' place
    if not any(prediction.reasons):
        hidden.append("reason")
    columns = [i for i, name in enumerate(header) if not name.startswith(tuple(hidden))]
    cells = [[cell if isinstance(cell, str) else f"{cell:.3f}" for cell in row] for row in rows[:_MOST_SHOWN]]
    print(format_table([[row[i] for i in columns] for row in [header, *cells]]))
    if len(rows) > _MOST_SHOWN:
        print(f"... and {len(rows) - _MOST_SHOWN:,} more rows")


def _print_confusion(prediction: Prediction, unit: str) -> None:
    """Compare the labels with the data set's own, if it has any that the model knows."""
    labels = prediction.labels
    spelling = {folded(label): label for label in labels}
    given = (spelling.get(folded(clip.label), clip.label) for clip in prediction.clips)
    pairs = Counter(zip(given, prediction.predicted, strict=True))
    true = {label for label, _ in pairs if label}
    unknown = sorted(true - set(labels))
    if true & set(labels):
        # Declined takes are a last class, which is never the true one.
        names = [*labels, ""]
        confusion = np.array([[pairs[row, column] if row else 0 for column in names] for row in names])
        table = [["true \\ predicted", *labels, "(declined)", "recall"]]
        for label in [*(label for label in labels if label in true), *unknown[:_MOST_SHOWN]]:
            counts = [pairs[label, column] for column in names]
            recall = "-" if label in unknown else f"{pairs[label, label] / sum(counts):.1%}"
            table.append([label, *map(str, counts), recall])
        print(f"\n{format_table(table)}\n")
        print(f"accuracy           {accuracy(confusion):.1%} of {confusion.sum():,} {unit}")
        print(f"balanced accuracy  {balanced_accuracy(confusion):.1%}")
        if confusion[:, -1].any():
            print(f"Declined {unit} count as wrong.")
    if unknown:
        print(f"Not scored, because the model does not know these labels: {listed(unknown)}.")
