"""Score every model on the four public sets, and write docs/accuracy.md.

python scripts/accuracy.py FOLDER    # holds ebmdb4/, ebmdb.npz and msr_action3d.npz
"""

import argparse
import copy
import platform
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from string import Template

import numpy as np

from spdtorch.evaluation import Holdout, evaluate
from spdtorch.io import open_dataset
from spdtorch.models import Model, Multiview, NearestNeighbours, Prototype, Tangent, find_model
from spdtorch.motion import Prepared, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.storage.store import Store
from spdtorch.runtime.progress import progress

HERE = Path(__file__).parent
ODD = 1, 3, 5, 7, 9
TEN_SPLITS = [(1, 2, 3, 5, 10), (2, 3, 4, 5, 10)] + [
    (2, 3, 5, *pair) for pair in [(6, 7), (6, 8), (6, 9), (6, 10), (7, 8), (7, 9), (8, 10), (9, 10)]
]
DEFAULT = Descriptor()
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


def training_on(numbers: Iterable[int]) -> Holdout:
    return Holdout([f"s{number:02d}" for number in numbers])


def cell(name: str, prepared: Prepared, descriptor: Descriptor, model: Model, recentre: bool = False) -> str:
    """Return the score with its interval: accuracy on the actions, and balanced accuracy on the emotions."""
    actions = name == "MSR-Action3D"
    results = evaluate(
        prepared, descriptor, model, training_on(ODD) if actions else None, recentre=recentre
    ).results()
    score = "accuracy" if actions else "balanced_accuracy"
    low, high = results[f"{score}_interval"]
    return f"{100 * results[score]:.1f} ({100 * low:.0f}-{100 * high:.0f})"


def over_ten_splits(prepared: Prepared, descriptor: Descriptor, model: Model) -> str:
    store = Store(prepared, descriptor)
    results = [evaluate(prepared, descriptor, model, training_on(split), store=store) for split in TEN_SPLITS]
    return f"{100 * np.mean([result.accuracy for result in results]):.1f}"


def shuffled(prepared: Prepared) -> Prepared:
    other, labels = (
        copy.copy(prepared),
        np.random.default_rng(0).permutation([c.label for c in prepared.clips]),
    )
    other.clips = tuple(replace(c, label=str(label)) for c, label in zip(prepared.clips, labels, strict=True))
    return other


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    five = ["anger", "fear", "joy", "neutral", "sadness"]
    sets = {
        "ebmdb4": prepare(open_dataset(folder / "ebmdb4")),
        "EBMDB-5": prepare(open_dataset(folder / "ebmdb.npz", labels=five)),
        "EBMDB-10": prepare(open_dataset(folder / "ebmdb.npz")),
        "MSR-Action3D": prepare(open_dataset(folder / "msr_action3d.npz")),
    }
    scores = [
        [
            title,
            *(cell(name, prepared, *recipe) for name, prepared in sets.items()),
            over_ten_splits(sets["MSR-Action3D"], *recipe),
            cell("EBMDB-5", shuffled(sets["EBMDB-5"]), *recipe).split()[0],
        ]
        for title, recipe in progress(MODELS.items(), "models")
    ]
    recentred = [
        [f"`{model.name}`", *(cell(name, prepared, DEFAULT, model, True) for name, prepared in sets.items())]
        for model in (Multiview(), Prototype())
    ]
    page = Template((HERE / "accuracy.md.in").read_text(encoding="utf-8")).substitute(
        scores=table(["model", *sets, "MSR, ten splits", "EBMDB-5, shuffled labels"], scores),
        recentred=table(["model", *sets], recentred),
        versions=f"Python {platform.python_version()}, "
        + ", ".join(f"{name} {version(name)}" for name in ("spdtorch", "torch", "scikit-learn")),
    )
    (HERE.parent / "docs" / "accuracy.md").write_text(page, encoding="utf-8")
    print(page)


if __name__ == "__main__":
    main()
