"""Our classifiers beside pyRiemann's on SSVEP covariances, and what aligning subjects gives.

python scripts/ssvep.py ssvep.npz

The file holds ``matrices`` (N, 24, 24), ``label`` and ``subject``. Each subject is held out in turn. Re-centring and
domain batch norm use the held-out subject's matrices, but never its labels.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyriemann import classification, tangentspace
from pyriemann.geometry.base import invsqrtm
from pyriemann.geometry.mean import mean_riemann
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline

from spdtorch.models import Prototype, Recentre, TangentSpace
from spdtorch.nn import RiemannianAdam, SPDNet

SIZE, EPOCHS, BATCH, RATE = 16, 10, 132, 0.02


def logistic(tangent_space: Callable[[], Any]) -> Any:
    return make_pipeline(tangent_space(), LogisticRegression(max_iter=1000))


def recentred_by_pyriemann(x: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    whiteners = np.array([invsqrtm(mean_riemann(x[subjects == s])) for s in range(subjects.max() + 1)])
    return whiteners[subjects] @ x @ whiteners[subjects]


def network_predictions(
    x: np.ndarray, labels: np.ndarray, subjects: np.ndarray, **options: Any
) -> np.ndarray:
    matrices, targets, domain = (
        torch.from_numpy(x).float(),
        torch.from_numpy(labels),
        torch.from_numpy(subjects),
    )
    predicted = np.empty_like(labels)
    for seed, (training, test) in enumerate(LeaveOneGroupOut().split(x, groups=subjects)):
        torch.manual_seed(seed)
        net = SPDNet([x.shape[-1], SIZE], labels.max() + 1, **options)
        optimiser, by_domain = RiemannianAdam(net.parameters(), lr=RATE), "domains" in options
        for _ in range(EPOCHS):
            for batch in torch.from_numpy(training)[torch.randperm(len(training))].split(BATCH):
                optimiser.zero_grad()
                logits = net(matrices[batch], domain[batch] if by_domain else None)
                torch.nn.functional.cross_entropy(logits, targets[batch]).backward()
                optimiser.step()
        if by_domain:
            net.adapt(matrices[test], domain[test])
        predicted[test] = net.eval()(matrices[test], domain[test] if by_domain else None).argmax(1).numpy()
    return predicted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    with np.load(parser.parse_args().file) as data:
        x = data["matrices"]
        labels, subjects = (np.unique(data[name], return_inverse=True)[1] for name in ("label", "subject"))

    def score(predicted: np.ndarray) -> str:
        return f"{np.mean([np.mean((predicted == labels)[subjects == s]) for s in np.unique(subjects)]):.1%}"

    held_out = partial(cross_val_predict, y=labels, groups=subjects, cv=LeaveOneGroupOut())
    inputs = {
        "": (x, x),
        ", re-centred": (Recentre().fit_transform(x, groups=subjects), recentred_by_pyriemann(x, subjects)),
    }
    models = {
        "Nearest mean": (Prototype("riemann"), classification.MDM("riemann")),
        "Tangent space and logistic regression": (
            logistic(TangentSpace),
            logistic(tangentspace.TangentSpace),
        ),
    }
    print("| Method | spdtorch | pyRiemann | Labels that differ |\n|---|---|---|---|")
    for name, pair in models.items():
        for suffix, matrices in inputs.items():
            ours, theirs = map(held_out, pair, matrices)
            print(
                f"| {name}{suffix} | {score(ours)} | {score(theirs)} | {np.sum(ours != theirs)} |", flush=True
            )
    networks: dict[str, dict[str, Any]] = {
        "": {},
        ", batch norm": {"batch_norm": True},
        ", batch norm for each subject": {"domains": subjects.max() + 1},
    }
    for suffix, options in networks.items():
        print(
            f"| `SPDNet`{suffix} | {score(network_predictions(x, labels, subjects, **options))} | | |",
            flush=True,
        )


if __name__ == "__main__":
    main()
