"""Train `SPDNet` on the hand actions of FPHA.

python scripts/fpha.py fpha.npz               # three seeds, scored on the published test split
python scripts/fpha.py fpha.npz --validate    # cross-validate within the training split, to choose settings

The file holds ``matrices`` (N, 63, 63), ``label`` and the mask ``test``.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from sklearn.model_selection import StratifiedKFold
from torch import Tensor
from torch.nn import Module, Sequential

from spdtorch.nn import RiemannianAdam, Shrinkage, SPDNet

SEEDS = 0, 1, 2
FOLDS = 4
BATCH = 30


def train(x: Tensor, labels: Tensor, options: argparse.Namespace, seed: int) -> Module:
    torch.manual_seed(seed)
    spdnet = SPDNet([x.shape[-1], *options.sizes], int(labels.max()) + 1, options.batch_norm)
    net = Sequential(Shrinkage(options.shrinkage), spdnet)
    optimiser = RiemannianAdam(net.parameters(), lr=options.rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, options.epochs)
    for _ in range(options.epochs):
        for batch in torch.randperm(len(x)).split(BATCH):
            optimiser.zero_grad()
            logits = net(x[batch])
            torch.nn.functional.cross_entropy(
                logits, labels[batch], label_smoothing=options.smoothing
            ).backward()
            optimiser.step()
        schedule.step()
    return net.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--validate", action="store_true", help="leave the test split alone")
    parser.add_argument("--sizes", type=int, nargs="+", default=[63], help="after each block")
    parser.add_argument("--batch-norm", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--shrinkage", type=float, default=0.0)
    parser.add_argument("--smoothing", type=float, default=0.1, help="of the labels")
    parser.add_argument("--rate", type=float, default=0.02)
    parser.add_argument("--epochs", type=int, default=15)
    options = parser.parse_args()

    with np.load(options.file) as data:
        x, classes = torch.from_numpy(data["matrices"]), np.unique(data["label"], return_inverse=True)[1]
        training, test = np.flatnonzero(~data["test"]), np.flatnonzero(data["test"])
    if options.validate:
        folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(training, classes[training])
        runs = [(seed, training[fitted], training[held]) for seed, (fitted, held) in enumerate(folds)]
    else:
        runs = [(seed, training, test) for seed in SEEDS]

    labels, scores = torch.from_numpy(classes), []
    for seed, fitted, held in runs:
        net = train(x[fitted], labels[fitted], options, seed)
        with torch.no_grad():
            scores.append(float((net(x[held]).argmax(1) == labels[held]).float().mean()))
    each = ", ".join(f"{score:.1%}" for score in scores)
    print(f"{'Validation' if options.validate else 'Test'} accuracy {np.mean(scores):.1%} ({each})")


if __name__ == "__main__":
    main()
