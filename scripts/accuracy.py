"""Score every model on five public sets, and write docs/motion/accuracy.md.

python scripts/accuracy.py FOLDER    # holds walks.npz, ebmdb4/, ebmdb.npz and msr_action3d.npz
python scripts/accuracy.py FOLDER --only default robustness    # print some tables, and write nothing
"""

import argparse
import copy
import platform
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from string import Template

import numpy as np
from sklearn.metrics import balanced_accuracy_score

from spdtorch.evaluation import Evaluation, Holdout, evaluate
from spdtorch.io import Dataset, Recording, open_dataset
from spdtorch.models import Model, Multiview, NearestNeighbours, Prototype, Tangent, find_model
from spdtorch.motion import Cleaning, Prepared, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.annotations import targets
from spdtorch.recognition.store import Store
from spdtorch.runtime.progress import progress

HERE = Path(__file__).parent
ODD = 1, 3, 5, 7, 9
TEN_SPLITS = [(1, 2, 3, 5, 10), (2, 3, 4, 5, 10)] + [
    (2, 3, 5, *pair) for pair in [(6, 7), (6, 8), (6, 9), (6, 10), (7, 8), (7, 9), (8, 10), (9, 10)]
]
DEFAULT = Descriptor()
COMMON = Cleaning(skeleton="common")
DAOUDI = Descriptor(axes="pca", scale=False, step=None, floor=0, ridge=1e-6)
KAPUR = Descriptor(frame="lab", scale=False)
MODELS: dict[str, tuple[Descriptor, Model]] = {
    "**`multiview`, the default**": (DEFAULT, Multiview()),
    "`tangent`": (DEFAULT, Tangent()),
    "`learned`": (DEFAULT, find_model("learned")()),
    "`prototype`": (DEFAULT, Prototype()),
    "`knn`": (DEFAULT, NearestNeighbours()),
    "Daoudi: prototypes": (DAOUDI, Prototype()),
    "Daoudi: nearest neighbour, LERM": (DAOUDI, NearestNeighbours()),
    "Daoudi: nearest neighbour, Frobenius": (DAOUDI, NearestNeighbours("euclid")),
    "Kapur: logistic": (KAPUR, find_model("kapur")(classifier="logistic")),
    "Kapur: SVM": (KAPUR, find_model("kapur")(classifier="svm")),
}
EMOTIONS = ["anger", "fear", "joy", "neutral", "sadness"]
ACTIONS = "MSR-Action3D"
# The unit of length of each set that is spoiled. The walks were rescaled, to about a person's size in metres.
MILLIMETRES = {"walks": 1000, "ebmdb4": 10, "EBMDB-5": 1}
WRIST, SHOULDERS = ("RightWrist", "RightHand"), ("LeftShoulder", "RightShoulder", "LeftArm", "RightArm")
Table = list[list[str]]
Fault = Callable[[Recording, np.random.Generator], Recording]


def jitter(size: float) -> Fault:
    return lambda take, rng: replace(
        take, positions=take.positions + rng.normal(0, size, take.positions.shape)
    )


def glitch(take: Recording, rng: np.random.Generator, swap: bool) -> Recording:
    positions = take.positions.copy()
    start = rng.integers(len(positions) // 3, 2 * len(positions) // 3)
    markers = np.flatnonzero(np.isin(take.markers, SHOULDERS if swap else WRIST))
    if swap:
        frames = slice(start, start + round(0.1 * take.rate))
        positions[frames, markers] = positions[frames, markers[::-1]]
    else:
        positions[start, markers, 0] += 1000
    return replace(take, positions=positions)


def at_30_hz(take: Recording, _: np.random.Generator) -> Recording:
    step = round(take.rate / 30)
    return replace(take, positions=take.positions[::step], rate=take.rate / step)


# Each spoils a take whose lengths are in millimetres.
FAULTS: dict[str, Fault] = {
    "none": lambda take, _: take,
    "2 mm of jitter": jitter(2),
    "5 mm of jitter": jitter(5),
    "rounded to millimetres": lambda take, _: replace(take, positions=take.positions.round()),
    "30 Hz in place of 120": at_30_hz,
    "a wrist 1 m off for one frame": partial(glitch, swap=False),
    "shoulders swapped for 0.1 s": partial(glitch, swap=True),
}


def training_on(numbers: Iterable[int]) -> Holdout:
    return Holdout([f"s{number:02d}" for number in numbers])


def protocol_of(name: str) -> Holdout | None:
    return training_on(ODD) if name == ACTIONS else None


def with_interval(run: Evaluation) -> str:
    results = run.results()
    low, high = results["balanced_accuracy_interval"]
    return f"{100 * results['balanced_accuracy']:.1f} ({100 * low:.0f}-{100 * high:.0f})"


def shuffled(prepared: Prepared) -> Prepared:
    other, labels = copy.copy(prepared), np.random.default_rng(0).permutation(targets(prepared)[0])
    other.clips = tuple(replace(c, label=str(label)) for c, label in zip(prepared.clips, labels, strict=True))
    return other


class Tables:
    """Each public method makes one table of the page."""

    def __init__(self, folder: Path) -> None:
        self._data = {
            "walks": open_dataset(folder / "walks.npz"),
            "ebmdb4": open_dataset(folder / "ebmdb4"),
            "EBMDB-5": open_dataset(folder / "ebmdb.npz", labels=EMOTIONS),
            "EBMDB-10": open_dataset(folder / "ebmdb.npz"),
            ACTIONS: open_dataset(folder / "msr_action3d.npz"),
        }
        self._sets = {name: prepare(data) for name, data in self._data.items()}

    def _run(self, name: str, descriptor: Descriptor, model: Model) -> Evaluation:
        return evaluate(self._sets[name], descriptor, model, protocol_of(name))

    def scores(self) -> Table:
        table = [["model", *self._sets, "MSR, ten splits", "EBMDB-5, shuffled labels"]]
        for title, (descriptor, model) in progress(MODELS.items(), "models"):
            cells = [with_interval(self._run(name, descriptor, model)) for name in self._sets]
            store = Store(actions := self._sets[ACTIONS], descriptor)
            splits = [evaluate(actions, descriptor, model, training_on(s), store=store) for s in TEN_SPLITS]
            mean = np.mean([run.accuracy for run in splits])
            null = evaluate(shuffled(self._sets["EBMDB-5"]), descriptor, model).balanced_accuracy
            table.append([title, *cells, f"{100 * mean:.1f}", f"{100 * null:.1f}"])
        return table

    def default(self) -> Table:
        runs = [self._run(name, DEFAULT, Multiview()) for name in self._sets]
        return [
            ["", *self._sets],
            ["percent correct", *(f"{100 * run.balanced_accuracy:.1f}" for run in runs)],
            ["expected calibration error", *(f"{run.calibration_error:.3f}" for run in runs)],
            ["percent that `predict` would decline", *(f"{100 * run.declined_share:.1f}" for run in runs)],
        ]

    def robustness(self) -> Table:
        columns = [self._under_faults(name) for name in MILLIMETRES]
        return [["fault", *MILLIMETRES], *map(list, zip(FAULTS, *columns, strict=True))]

    def _under_faults(self, name: str) -> Iterator[str]:
        """Yield the score under each fault, and the share of labels that it changes."""
        data, run, unit = self._data[name], self._run(name, DEFAULT, Multiview()), MILLIMETRES[name]
        (labels, subjects), rng = targets(run.prepared), np.random.default_rng(0)
        models = [
            Multiview().fit_rows(run.rows[f.train], labels[f.train], subjects[f.train]) for f in run.folds
        ]
        takes = [replace(take, positions=take.positions * unit) for take in map(data.load, range(len(data)))]
        for fault in FAULTS.values():
            if fault is at_30_hz and round(takes[0].rate) != 120:
                yield ""
                continue
            spoiled = [replace(t, positions=t.positions / unit) for t in (fault(take, rng) for take in takes)]
            prepared = prepare(Dataset.from_recordings(spoiled), layout=run.prepared.layout)
            rows, predicted = Store(prepared).rows(Multiview()), np.empty_like(labels)
            for fold, model in zip(run.folds, models, strict=True):
                predicted[fold.test] = model.classes_[model.predict_rows(rows[fold.test]).argmax(1)]
            score, changed = balanced_accuracy_score(labels, predicted), np.mean(predicted != run.predicted)
            yield f"{100 * score:.1f} ({changed:.0%})"

    def recentred(self) -> Table:
        common = {name: prepare(data, COMMON) for name, data in self._data.items()}
        rows = {
            "`multiview`, re-centred": (self._sets, Multiview(), True),
            "`prototype`, re-centred": (self._sets, Prototype(), True),
            "`multiview`, common skeleton": (common, Multiview(), False),
            "`multiview`, common skeleton, re-centred": (common, Multiview(), True),
        }
        table = [["model", *self._sets]]
        for title, (sets, model, recentre) in rows.items():
            runs = (
                evaluate(sets[name], DEFAULT, model, protocol_of(name), recentre=recentre) for name in sets
            )
            table.append([title, *map(with_interval, runs)])
        return table

    def baseline(self) -> Table:
        table = [
            [
                "`multiview`, without the neutral class",
                "alone",
                "`baseline=neutral`",
                "and the common skeleton",
            ]
        ]
        for name in ("walks", "EBMDB-5"):
            whole = self._sets[name]
            others = whole.subset(i for i, clip in enumerate(whole.clips) if clip.label != "neutral")
            runs = [evaluate(others, DEFAULT, Multiview())] + [
                evaluate(prepared, DEFAULT, Multiview(), baseline="neutral")
                for prepared in (whole, prepare(self._data[name], COMMON))
            ]
            table.append([name, *map(with_interval, runs)])
        return table


def markdown(table: Table) -> str:
    header, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def main() -> None:
    names = [name for name in vars(Tables) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=names, help="print these tables, and write nothing")
    arguments = parser.parse_args()
    tables, texts = Tables(arguments.folder), {}
    for name in arguments.only or names:
        texts[name] = markdown(getattr(tables, name)())
        print(texts[name], end="\n\n", flush=True)
    if not arguments.only:
        libraries = ", ".join(f"{name} {version(name)}" for name in ("spdtorch", "torch", "scikit-learn"))
        template = Template((HERE / "accuracy.md.in").read_text(encoding="utf-8"))
        page = template.substitute(texts, versions=f"Python {platform.python_version()}, {libraries}")
        (HERE.parent / "docs" / "motion" / "accuracy.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
