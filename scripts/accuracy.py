"""Score every model on five public sets, and write docs/motion/accuracy.md.

python scripts/accuracy.py FOLDER    # holds walks.npz, ebmdb4/, ebmdb.npz and msr_action3d.npz
python scripts/accuracy.py FOLDER --only default robustness    # print some tables, and write nothing
"""

import argparse
import platform
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from sklearn.metrics import balanced_accuracy_score

from spdtorch.evaluation import Evaluation, Holdout, evaluate
from spdtorch.io import Clip, Dataset, Recording, open_dataset
from spdtorch.models import Model, Multiview, NearestNeighbours, Prototype, Recogniser, Tangent, find_model
from spdtorch.motion import Cleaning, Prepared, prepare
from spdtorch.motion.body.anatomy import mirror_partners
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
MILLIMETRES = {"walks": 1000, "EBMDB-5": 1}
WRIST, SHOULDERS = ("RightWrist", "RightHand"), ("LeftShoulder", "RightShoulder", "LeftArm", "RightArm")
Table = list[list[str]]
Fault = Callable[[Recording, np.random.Generator], Recording]


def jitter(take: Recording, rng: np.random.Generator) -> Recording:
    return replace(take, positions=rng.normal(take.positions, 5))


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


def at_100_hz(take: Recording, _: np.random.Generator) -> Recording:
    index = np.arange(int(len(take.positions) * 100 / take.rate)) * take.rate / 100
    return replace(take, positions=take.positions[index.astype(int)], rate=100)


def mirrored(take: Recording, _: np.random.Generator) -> Recording:
    return replace(take, positions=take.positions[:, list(mirror_partners(take.markers))] * (-1, 1, 1))


def turned(take: Recording, rng: np.random.Generator) -> Recording:
    return replace(take, positions=take.positions @ Rotation.random(random_state=rng).as_matrix() * 1.5)


def waiting(take: Recording, rng: np.random.Generator) -> Recording:
    before, after = (
        rng.normal(pose, 1, (round(rng.uniform(0, 10) * take.rate), *pose.shape))
        for pose in take.positions[[0, -1]]
    )
    return replace(take, positions=np.concatenate([before, take.positions, after]))


# Each spoils a take whose lengths are in millimetres.
FAULTS: dict[str, Fault] = {
    "none": lambda take, _: take,
    "mirrored": mirrored,
    "lab turned and rescaled": turned,
    "still ends": waiting,
    "repeated to 100 Hz": at_100_hz,
    "5 mm of jitter": jitter,
    "a wrist 1 m off, once": partial(glitch, swap=False),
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


def relabelled(prepared: Prepared, clips: Iterable[Clip]) -> Prepared:
    other = prepared.subset(range(len(prepared)))
    other.clips = tuple(clips)
    return other


def shuffled(prepared: Prepared) -> Prepared:
    labels = np.random.default_rng(0).permutation(targets(prepared)[0]).tolist()
    return relabelled(
        prepared, (replace(c, label=label) for c, label in zip(prepared.clips, labels, strict=True))
    )


def in_first_half(prepared: Prepared) -> np.ndarray:
    """Flag the clips of every other subject."""
    _, subjects = targets(prepared)
    return np.isin(subjects, np.unique(subjects)[::2])


def declined(known: Prepared, *others: Prepared | Dataset) -> list[float]:
    """Return the percentage of each of ``others`` that a model of the ``known`` clips declines."""
    recogniser = Recogniser.fit(known, DEFAULT, Multiview())
    return [100 * float(np.mean(np.array(recogniser.predict(takes).reasons) != "")) for takes in others]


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

    def _run(self, name: str, descriptor: Descriptor, model: Model, **options: Any) -> Evaluation:
        return evaluate(self._sets[name], descriptor, model, protocol_of(name), **options)

    def scores(self) -> Table:
        header = ["model", *self._sets, "mean", "MSR, ten splits", "EBMDB-5, shuffled"]
        return [header, *map(self._scores_of, progress(MODELS, "models"))]

    def _scores_of(self, title: str) -> list[str]:
        descriptor, model = MODELS[title]
        runs = [self._run(name, descriptor, model) for name in self._sets]
        store = Store(actions := self._sets[ACTIONS], descriptor)
        splits = [evaluate(actions, descriptor, model, training_on(s), store=store) for s in TEN_SPLITS]
        null = evaluate(shuffled(self._sets["EBMDB-5"]), descriptor, model).balanced_accuracy
        means = np.mean([run.balanced_accuracy for run in runs]), np.mean([run.accuracy for run in splits])
        return [title, *map(with_interval, runs), *(f"{100 * score:.1f}" for score in (*means, null))]

    def default(self) -> Table:
        runs = [self._run(name, DEFAULT, Multiview(), calibrate=True) for name in self._sets]
        return [
            ["", *self._sets],
            ["calibration error", *(f"{run.calibration_error:.3f}" for run in runs)],
            ["percent declined", *(f"{100 * run.declined_share:.1f}" for run in runs)],
        ]

    def unknown(self) -> Table:
        actions, rng = self._sets[ACTIONS], np.random.default_rng(0)
        (labels, _), half, draws = targets(actions), in_first_half(actions), []
        for trained in (half, ~half) * 2:
            taught = np.isin(labels, rng.permutation(np.unique(labels))[:10])
            parts = trained & taught, ~trained & taught, ~trained & ~taught
            draws.append(declined(*(actions.subset(np.flatnonzero(part)) for part in parts)))
        rows = {("ten of MSR's actions", "the other ten"): np.mean(draws, 0).tolist()}
        for name, other in [("walks", ACTIONS), (ACTIONS, "walks"), ("EBMDB-5", ACTIONS)]:
            common = prepare(self._data[name], COMMON)
            halves = (
                common.subset(np.flatnonzero(in_first_half(common) == first)) for first in (True, False)
            )
            rows[name, other] = declined(*halves, self._data[other])
        header = ["trained on", "then given", "known takes declined", "unknown takes declined"]
        return [header, *([*names, *(f"{share:.0f}%" for share in shares)] for names, shares in rows.items())]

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
            spoiled = [replace(t, positions=t.positions / unit) for t in (fault(take, rng) for take in takes)]
            prepared = prepare(Dataset.from_recordings(spoiled), layout=run.prepared.layout)
            rows, predicted = Store(prepared).rows(Multiview()), np.empty_like(labels)
            for fold, model in zip(run.folds, models, strict=True):
                predicted[fold.test] = model.classes_[model.predict_rows(rows[fold.test]).argmax(1)]
            score, changed = balanced_accuracy_score(labels, predicted), np.mean(predicted != run.predicted)
            yield f"{100 * score:.1f} ({changed:.0%})"

    def recentred(self) -> Table:
        header = ["", "plain", "re-centred", "common skeleton", "both", "one label", "that, re-centred"]
        return [header, *map(self._recentred_on, ["walks", "ebmdb4", "EBMDB-5", ACTIONS])]

    def _recentred_on(self, name: str) -> list[str]:
        whole, common = self._sets[name], prepare(self._data[name], COMMON)
        half = in_first_half(whole)
        # Each test subject becomes several people, who each show one label.
        people = (
            c.subject if trained else f"{c.subject} {c.label}"
            for c, trained in zip(whole.clips, half, strict=True)
        )
        apart = relabelled(whole, (replace(c, subject=s) for c, s in zip(whole.clips, people, strict=True)))
        trained = Holdout(np.unique(targets(whole)[1][half]).tolist())
        jobs = [(whole, protocol_of(name)), (common, protocol_of(name)), (apart, trained)]
        runs = (
            evaluate(clips, DEFAULT, Multiview(), protocol, recentre=recentre)
            for clips, protocol in jobs
            for recentre in (False, True)
        )
        return [name, *(f"{100 * run.balanced_accuracy:.1f}" for run in runs)]

    def baseline(self) -> Table:
        table = [["", "without the neutral class", "`baseline=neutral`"]]
        for name in ("walks", "EBMDB-5"):
            whole = self._sets[name]
            others = whole.subset(i for i, clip in enumerate(whole.clips) if clip.label != "neutral")
            runs = (
                evaluate(others, DEFAULT, Multiview()),
                self._run(name, DEFAULT, Multiview(), baseline="neutral"),
            )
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
