"""A model's run, to be scored on a study's clips, and whether the two compare."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from spdtorch.io.names import folded, marker_key
from spdtorch.io.tables import read_table
from spdtorch.report.study.responses import Key
from spdtorch.runtime.errors import DataError
from spdtorch.runtime.wording import listed


@dataclass(frozen=True)
class Run:
    """A ``table`` of predictions, and what the ``results.json`` beside it says of them."""

    table: Path
    notes: list[str]
    model: str = ""
    protocol: str = ""
    baseline: str = ""
    labels: list[str] = field(default_factory=list)
    markers: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a run, given its folder or its table."""
        table = path / "predictions.csv" if path.is_dir() else path
        try:
            results = json.loads(table.with_name("results.json").read_bytes())
            model, protocol = (str(results.get(part, {}).get("name", "")) for part in ("model", "protocol"))
            lists = (list(map(str, results.get(name, []))) for name in ("labels", "markers", "skipped"))
            return cls(
                table, list(results["caveats"]), model, protocol, str(results.get("baseline") or ""), *lists
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return cls(table, ["There is no results.json beside its predictions to say how it was tested."])

    def caveats(self, key: Key) -> list[str]:
        """Return what must be said when the run is set beside the study."""
        caveats = [f"The model is {self.model or 'that'} of the run in {self.table.absolute().parent}."]
        caveats += [f"The model's run: {note}" for note in self.notes]
        shown, given = ({marker_key(name) for name in markers} for markers in (key.markers, self.markers))
        if shown and given and shown != given:
            caveats.append(
                f"People saw {len(shown)} markers and the model had {len(given)}, with {len(shown & given)} in "
                "common: for a like comparison, give both commands the same data.include."
            )
        return caveats

    def confusion(self, key: Key) -> np.ndarray:
        """Return the model's counts on the study's clips. If the two do not compare, ``DataError`` says why."""
        rows: dict[str, dict[str, str]] = {}
        for number, row in read_table(self.table, ["clip", "label", "predicted"]):
            if rows.setdefault(row["clip"], row) != row:
                raise DataError(
                    f"{self.table}: row {number} predicts {row['clip']} a second time: keep one row a clip"
                )
        if obstacle := self._obstacle(key, rows):
            raise DataError(f"{self.table} {obstacle}")
        places = {folded(label): place for place, label in enumerate(key.labels)}
        counts = np.zeros((len(places), len(places)), int)
        for clip, truth in zip(key.clips, key.truth, strict=True):
            label, predicted = rows[clip]["label"], rows[clip]["predicted"]
            if places.get(folded(label)) != truth or folded(predicted) not in places:
                raise DataError(
                    f"{self.table} has {clip} as {label!r}, predicted {predicted!r}, but in the study it is "
                    f"{key.labels[truth]!r} among {listed(key.labels)}: evaluate the same data and data.labels"
                )
            counts[truth, places[folded(predicted)]] += 1
        return counts

    def _obstacle(self, key: Key, rows: dict[str, dict[str, str]]) -> str:
        """Say why the rows cannot be scored beside the study, if they cannot. The root causes come first."""
        named = {*self.labels, *(row[column] for row in rows.values() for column in ("label", "predicted"))}
        offered, asked = ({folded(label) for label in labels if label} for labels in (named, key.labels))
        missing = [clip for clip in key.clips if clip not in rows]
        same_labels = f"evaluate again with data.labels=[{','.join(key.labels)}]"
        tests_all = self.protocol not in ("", "holdout")
        other_data = "evaluate the data set that the study was built from"
        if self.baseline and folded(self.baseline) in asked:
            return (
                f"is from a run that took the {self.baseline} clips as its baseline, and so did not label them: "
                "evaluate again without baseline, or build a study without that label"
            )
        if len(missing) == len(key.clips) and (tests_all or not offered & asked):
            return (
                f"has none of the study's clips, such as {missing[0]}, so it is of other data: {other_data}"
            )
        if lacking := [label for label in key.labels if folded(label) not in offered and missing]:
            return f"is from a run without the study's labels {listed(lacking)}: {same_labels}"
        if skipped := [clip for clip in missing if clip in self.skipped]:
            return f"is from a run that skipped {listed(skipped, 3)} as bad: see skipped in its results.json"
        if missing:
            protocol = "use a protocol that tests every clip, such as leave-one-subject-out"
            cure = other_data if tests_all else protocol if self.protocol else f"{other_data}, and {protocol}"
            return f"has no prediction for {listed(missing, 3)}: {cure}"
        if others := sorted(label for label in named if label and folded(label) not in asked):
            return (
                f"is from a run that could also choose {listed(others)}, which people could not, so the scores "
                f"do not compare: {same_labels}"
            )
        return ""
