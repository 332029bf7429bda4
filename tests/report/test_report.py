import re
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from sklearn.decomposition import PCA

from spdtorch.evaluation import Holdout, KFold, evaluate
from spdtorch.io import Dataset
from spdtorch.models import Multiview, Prototype
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor, Moments
from spdtorch.report import figures, plot_sweep, write_report
from spdtorch.report.plotting import save, styled
from spdtorch.report.run import feature_space
from spdtorch.runtime.errors import OptionError
from spdtorch.synthetic import Walkers

AWKWARD = ["$x^$", "</script>", "=1+1", "_a", "bell\a & <b>"]


def texts(path):
    return [node.text for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture(scope="module")
def prepared():
    walkers = Walkers(30, subjects=3)
    recordings = [replace(r, positions=r.positions[::4], rate=30) for r in map(walkers.load, range(30))]
    names = dict(zip(sorted({clip.label for clip in walkers.clips}), AWKWARD, strict=True))
    subjects, labels = zip(*((clip.subject, names[clip.label]) for clip in walkers.clips), strict=True)
    dataset = Dataset.from_recordings(recordings, subjects, labels, synthetic=True)
    return prepare(dataset, Cleaning(include=["*SI", "*SHO", "*FIN", "*TOE"]))


def test_a_report_holds_the_runs_numbers_and_its_labels_as_text(prepared, tmp_path):
    run = evaluate(prepared, Descriptor(), Prototype())
    with matplotlib.rc_context({"text.usetex": True}):
        page = write_report(run, tmp_path).read_text(encoding="utf-8")
        assert matplotlib.rcParams["text.usetex"]
    assert page.count("</script>") == page.count("<script") and "& <b>" not in page and "synthetic" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    wrong = {c.name for c, predicted in zip(run.clips, run.predicted, strict=True) if c.label != predicted}
    assert wrong and set(re.findall(r'class="link">(clip \d+)<', page)) == wrong
    for name in ("confusion", "map", "markers"):
        assert {*AWKWARD[:4], "synthetic data"} <= set(texts(tmp_path / "figures" / f"{name}.svg"))
    counts = [int(text) for text in texts(tmp_path / "figures" / "confusion.svg") if text.isdigit()]
    assert counts == run.confusion.ravel().tolist()
    pdf = (tmp_path / "figures" / "subjects.pdf").read_bytes()
    assert b"FontFile2" in pdf and b"/Type3" not in pdf


@pytest.mark.parametrize("protocol", [Holdout(["s01", "s02"]), KFold(3)])
def test_features_without_logs_and_other_protocols_are_reported(prepared, tmp_path, protocol):
    run = evaluate(prepared, Moments(frame="lab", scale=False), Prototype(), protocol)
    page = write_report(run, tmp_path).read_text(encoding="utf-8")
    assert "their 150 parts scaled" in page and not re.search(r"[^\w+/]nan[^\w+/]", page)
    assert ("also trained on" in page) == (not protocol.keeps_subjects_apart)


def test_the_default_models_views_weigh_alike(prepared, tmp_path):
    page = write_report(evaluate(prepared, Descriptor(), Multiview()), tmp_path).read_text(encoding="utf-8")
    assert re.search(r"their \d+ parts scaled", page)
    vectors = np.array([[1, 2, 300, 0], [-1, -2, -300, 0]], np.float32)
    feature_space.equalise(vectors, [0, 2, 3])
    np.testing.assert_allclose(np.square(vectors).sum(0), [0.2, 0.8, 1, 0], rtol=1e-6)


def test_a_report_names_its_data_and_shows_the_test_the_repairs_and_the_declined_share(tmp_path):
    walkers = Walkers(10, subjects=2)
    recordings = [replace(r, positions=r.positions[:240].copy()) for r in map(walkers.load, range(10))]
    recordings[3].positions[120, recordings[3].markers.index("LFIN")] += 900
    cells = [(clip.subject, clip.label) for clip in walkers.clips]
    dataset = Dataset.from_recordings(recordings, *zip(*cells, strict=True))
    prepared = prepare(dataset, Cleaning(include=["*SI", "*SHO", "*FIN"]))
    run = evaluate(prepared, Descriptor(), Prototype(), permutations=9)
    page = write_report(run, tmp_path, {"data": {"path": "lab/gait/labels.csv"}}).read_text(encoding="utf-8")
    assert "<h1>gait: prototype" in page and f"{run.p_value:.3f}</b>" in page
    assert f"{prepared.clips[3].name}: LFIN at 1.00" in page
    assert f"{run.declined_share:.1%}</b>would be declined" in page and f"{run.calibration_error:.3f}" in page


def test_the_map_is_the_principal_plane():
    vectors = np.random.default_rng(0).normal(size=(30, 50)) * np.geomspace(1e24, 1e20, 50) + 1e25
    centred = feature_space.centred(vectors.__getitem__, np.arange(30))
    feature_space.equalise(centred, [0])
    points, shares = feature_space.plane(centred)
    pca = PCA(2).fit(vectors)
    expected = np.abs(pca.transform(vectors))
    np.testing.assert_allclose(np.abs(points) / np.abs(points).max(), expected / expected.max(), atol=1e-4)
    np.testing.assert_allclose(shares, pca.explained_variance_ratio_, atol=1e-5)


@pytest.mark.parametrize("descriptor", [Descriptor(), Moments()])
def test_a_planted_difference_is_traced_to_its_marker(descriptor):
    owners, classes = descriptor.feature_markers(6), np.repeat([0, 1, 2], [100, 200, 300])
    vectors = np.random.default_rng(0).normal(size=(600, owners.shape[1]))
    assert feature_space.marker_effects(vectors, classes, owners, 6).max() < 0.17
    vectors[np.ix_(classes == 1, (owners == 4).any(0))] += 2
    effects = feature_space.marker_effects(vectors, classes, owners, 6)
    np.testing.assert_allclose(effects[:, 4], [1, 2, 1], atol=0.1)
    assert (effects.argmax(1) == 4).all()


def test_the_sample_is_bounded_and_keeps_rare_classes():
    classes = np.repeat([0, 1, 2], [19_000, 998, 2])
    chosen = feature_space.sample(classes, 33_411)
    assert len(set(chosen)) == len(chosen) <= 300
    assert np.bincount(classes[chosen])[2] == 2 and np.ptp(np.bincount(classes[chosen])[:2]) <= 1
    assert feature_space.sample(classes[::200], 33_411).tolist() == list(range(100))


@pytest.mark.parametrize("count", [1, 20, 100, 3000])
def test_names_never_overlap(count, tmp_path):
    rng, names = np.random.default_rng(0), [f"participant {i}" for i in range(count)]
    few = names[:120]
    with styled():
        drawn = [
            figures.subjects(names, rng.uniform(size=count), 0.5, 0.2),
            figures.confusion(rng.poisson(1, (len(few), len(few))), few, few, "predicted"),
        ]
        for figure in drawn:
            assert save(figure, tmp_path / "figure.svg").stat().st_size < 300_000
            axes = figure.axes[0]
            for side, axis in enumerate((axes.xaxis, axes.yaxis)):
                pixels = axes.transData.transform(np.tile(axis.get_ticklocs(), (2, 1)).T)[:, side]
                assert (np.abs(np.diff(pixels)) * 72 / figure.dpi > 9).all()


def test_a_sweep_is_ranked_and_cut_to_its_best(tmp_path):
    names, scores = [f"_floor=${i}$" for i in range(60)], np.linspace(0.2, 0.79, 60)
    spans = [None, *((score - 0.1, score + 0.1) for score in scores[1:])]
    shown = texts(plot_sweep(names, scores, tmp_path / "sweep.svg", spans, synthetic=True))
    assert [text for text in shown if text in names] == names[:9:-1]
    assert {"79.0", "the best 50 of 60 runs", "synthetic data"} <= set(shown)
    with pytest.raises(OptionError, match="needs a name and a score"):
        plot_sweep([], [], tmp_path / "none.png")
