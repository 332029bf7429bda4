"""The main job as a researcher would script it with ezc3d and pyRiemann: ``scale_peer.py FOLDER OUT.csv``."""

import csv
import sys
from pathlib import Path

import ezc3d
import numpy as np
from pyriemann.classification import MDM
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from spdtorch.reference.pipeline import Torso, descriptor

TORSO = (
    "LASI RASI LPSI RPSI C7 T10 CLAV STRN LSHO RSHO",
    "LASI RASI LPSI RPSI",
    "LSHO RSHO",
    "LASI LPSI LSHO",
    "RASI RPSI RSHO",
)


def describe(path: Path) -> np.ndarray:
    file = ezc3d.c3d(str(path))
    names = file["parameters"]["POINT"]["LABELS"]["value"]
    positions = np.ascontiguousarray(file["data"]["points"][:3].T)
    columns = positions.reshape(len(positions), -1).T
    for column in np.flatnonzero(np.isnan(columns).any(1)):
        gap = np.isnan(columns[column])
        columns[column, gap] = np.interp(np.flatnonzero(gap), np.flatnonzero(~gap), columns[column, ~gap])
    torso = Torso(*([names.index(name) for name in group.split()] for group in TORSO))
    return descriptor(positions, file["header"]["points"]["frame_rate"], torso)


def main(folder: Path, out: Path) -> None:
    with (folder / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    matrices = np.array([describe(folder / row["file"]) for row in rows])
    labels, subjects = ([row[column] for row in rows] for column in ("label", "subject"))
    model = MDM(metric="logeuclid", n_jobs=-1)
    predicted = cross_val_predict(model, matrices, np.array(labels), groups=subjects, cv=LeaveOneGroupOut())
    out.write_text("\n".join(["predicted", *predicted]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
