"""``spdtorch predict``"""

from collections import Counter

import numpy as np

from spdtorch.cli.job import Job
from spdtorch.evaluation.scores import accuracy, balanced_accuracy
from spdtorch.io.names import listed
from spdtorch.io.tables import format_table
from spdtorch.models import Prediction, Recogniser

_MOST_SHOWN = 200


def run(job: Job) -> None:
    config, path = job.config, job.output("predictions.csv")
    recogniser = Recogniser.load(job.path("model.path"))
    cleaning = job.cleaning_like(recogniser.cleaning)
    with job.compute() as device:
        need_torso = recogniser.refuses_collapsed_torsos(config["force"])
        prepared = job.prepare(cleaning=cleaning, layout=recogniser.layout, need_torso=need_torso)
        prediction = recogniser.predict(
            prepared, config["window"], config["hop"], force=config["force"], device=device, cache=job.cache
        )
    prediction.write(path)
    unit = "takes" if prediction.times is None else "windows"
    _print_rows(prediction)
    _print_confusion(prediction, unit)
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


def _print_rows(prediction: Prediction) -> None:
    header, rows = prediction.table()
    # On the screen, probabilities take the scores' place.
    hidden = ("score_", *["reason"] * (not any(prediction.reasons))) if "reason" in header else ()
    columns = [i for i, name in enumerate(header) if not name.startswith(hidden)]
    cells = [[cell if isinstance(cell, str) else f"{cell:.3f}" for cell in row] for row in rows[:_MOST_SHOWN]]
    print(format_table([[row[i] for i in columns] for row in [header, *cells]]))
    if len(rows) > _MOST_SHOWN:
        print(f"... and {len(rows) - _MOST_SHOWN:,} more rows")


def _print_confusion(prediction: Prediction, unit: str) -> None:
    """Compare the labels with the data set's own, if it has any that the model knows."""
    labels = prediction.labels
    pairs = Counter(zip((clip.label for clip in prediction.clips), prediction.predicted, strict=True))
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
