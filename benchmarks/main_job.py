"""Leave-one-subject-out with the default model and with prototypes, beside pyRiemann's MDM and the NumPy reference."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.timing import RESULTS, duration, interleaved, product_rate, ratio, table, write_page
from spdtorch.evaluation import evaluate
from spdtorch.io import Dataset, Recording
from spdtorch.linalg import load_kernels
from spdtorch.models import Model, Multiview, Prototype
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.reference import pipeline as reference
from spdtorch.synthetic import Walkers

DEFAULT, PROTOTYPES = "spdtorch, the default model", "spdtorch, prototypes"
NUMPY, PYRIEMANN = "NumPy reference", "pyRiemann MDM"


class Job:
    """Synthetic walks in memory, free of gaps. Each method goes from those arrays to predicted labels."""

    def __init__(self, count: int) -> None:
        walks = prepare(Walkers(count))
        self.clips = [walks.frames(i).astype(float) for i in range(count)]
        self.labels, self.subjects = np.array([(clip.label, clip.subject) for clip in walks.clips]).T
        self.rate, layout = float(walks.rates[0]), walks.layout
        self.markers = layout.markers
        self.torso = reference.Torso(layout.torso, layout.pelvis, layout.shoulders, layout.left, layout.right)

    def spdtorch(self, device: str = "cpu", model: Model | None = None) -> np.ndarray:
        recordings = [Recording(clip, self.markers, self.rate) for clip in self.clips]
        prepared = prepare(Dataset.from_recordings(recordings, list(self.subjects), list(self.labels)))
        return evaluate(prepared, Descriptor(), model or Prototype(), device=device).predicted

    def default(self) -> np.ndarray:
        return self.spdtorch(model=Multiview())

    def numpy(self) -> np.ndarray:
        return reference.leave_one_subject_out(self.clips, self.rate, self.torso, self.labels, self.subjects)

    def pyriemann(self) -> np.ndarray:
        from pyriemann.classification import MDM  # the GPU benchmark runs without it
        from pyriemann.geometry.covariance import covariances

        side = 6 * len(self.markers)
        matrices = np.empty((len(self.clips), side, side))
        for matrix, clip in zip(matrices, self.clips, strict=True):
            frames = reference.features(clip, self.rate, self.torso)
            matrix[:] = covariances(frames.T[None], estimator="scm")[0] * len(clip) / (len(clip) - 1)
        matrices += reference.FLOOR**2 * np.eye(side)
        predicted = np.empty_like(self.labels)
        for subject in np.unique(self.subjects):
            own = self.subjects == subject
            model = MDM(metric="logeuclid").fit(matrices[~own], self.labels[~own])
            predicted[own] = model.predict(matrices[own])
        return predicted

    def operations(self) -> float:
        """What the kernels do: half a product for a covariance, and 4 n^3 for a log's reflections."""
        side = 6 * len(self.markers)
        return sum(len(clip) * side**2 + 4 * side**3 for clip in self.clips)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="40 clips and one round, written to outputs/")
    parser.add_argument("--clips", type=int, help="how many walks; 2,000 unless given")
    parser.add_argument("--rounds", type=int, help="how often to time all but pyRiemann; 3 unless given")
    options = parser.parse_args()
    count = options.clips or (40 if options.quick else 2000)
    rounds = options.rounds or (1 if options.quick else 3)
    load_kernels()
    job, predicted = Job(count), {}

    def recorded(name: str, method: Callable[[], np.ndarray]) -> Callable[[], None]:
        return lambda: predicted.update({name: method()})

    methods = {DEFAULT: job.default, PROTOTYPES: job.spdtorch, NUMPY: job.numpy}
    seconds = interleaved({name: recorded(name, method) for name, method in methods.items()}, rounds)
    # It takes minutes, so it runs once.
    start = time.perf_counter()
    recorded(PYRIEMANN, job.pyriemann)()
    seconds[PYRIEMANN] = [time.perf_counter() - start] * rounds
    if any((predicted[name] != predicted[NUMPY]).any() for name in (PROTOTYPES, PYRIEMANN)):
        raise SystemExit("the predictions differ")

    rows = []
    for name, times in seconds.items():
        middle, right = statistics.median(times), np.mean(predicted[name] == job.labels)
        leads = ["", ""]
        if name in (DEFAULT, PROTOTYPES):
            ratios = (ratio(seconds[peer], times) for peer in (PYRIEMANN, NUMPY))
            leads = [f"{usual:.1f}x ({low:.1f} to {high:.1f})" for usual, low, high in ratios]
        rows.append([name, duration(middle), duration(middle / count), *leads, f"{right:.1%}"])
    rate, peak = job.operations() / statistics.median(seconds[PROTOTYPES]), product_rate()
    write_page(
        "main_job",
        "The main job",
        "python -m benchmarks.main_job"
        + " --quick" * options.quick
        + f" --clips {count}" * bool(options.clips)
        + f" --rounds {rounds}" * bool(options.rounds),
        f"Leave-one-subject-out over {count:,} synthetic walks (8 subjects, 43 markers, 500-900 frames), "
        f"from float64 arrays in memory to labels, on the CPU. The median of {rounds} interleaved round(s); "
        "pyRiemann ran once. The last three are one method and predict the same labels; scores on synthetic "
        "walks are no evidence of accuracy. spdtorch's time includes checking the clips for gaps, spikes and "
        "calibration poses.",
        table(["", "time", "a clip", "faster than pyRiemann by", "than NumPy by", "correct"], rows),
        f"Counting frames x n^2 for a covariance and 4 n^3 for a log, the prototypes "
        f"do {rate / 1e9:.0f} GFLOP/s: {rate / peak:.0%} of the {peak / 1e9:.0f} GFLOP/s of NumPy "
        "on a large matrix product.",
        folder=Path("outputs/benchmarks") if options.quick else RESULTS,
    )


if __name__ == "__main__":
    main()
