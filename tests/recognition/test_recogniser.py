import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pyriemann.geometry.distance import pairwise_distance
from pyriemann.geometry.mean import gmean

from spdtorch.estimators import base
from spdtorch.evaluation import Holdout, evaluate
from spdtorch.io import Dataset, Recording, write_c3d
from spdtorch.models import Multiview, Prototype, Recogniser, export
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.recognition.annotations import targets
from spdtorch.recognition.kapur import CLASSIFIERS
from spdtorch.runtime.errors import DataError, OptionError
from spdtorch.synthetic import Walkers

FROZEN = Path(__file__).parent / "frozen"
SAVED = [name for name in np.load(FROZEN / "clips_v1.npz") if name != "positions"]


@pytest.fixture(scope="module")
def recogniser(prepared):
    return Recogniser.fit(prepared, Descriptor(), Prototype())


def test_each_window_scores_as_the_clip_cut_from_it(recogniser, as_dataset, walks, tmp_path):
    clip = walks[0][0][:125]
    timeline = recogniser.predict(as_dataset([clip], [""], [""]), window=2, hop=1)
    np.testing.assert_allclose(timeline.times * 30, [[0, 60], [30, 90], [60, 120], [65, 125]])
    cuts = [clip[start : start + 60] for start in (0, 30, 60, 65)]
    np.testing.assert_allclose(timeline.scores, recogniser.predict(as_dataset(cuts, None, None)).scores)
    timeline.write(tmp_path / "timeline.csv")
    rows = list(csv.DictReader((tmp_path / "timeline.csv").read_text("utf-8-sig").splitlines()))
    assert [row["predicted"] for row in rows] == timeline.predicted
    assert (float(rows[1]["start"]), float(rows[1]["score_anger"])) == (1, timeline.scores[1, 0])


@pytest.mark.parametrize(
    ("gaps", "spans"),
    [
        ([(60, 75)], [(0, 60), (30, 90), (75, 120)]),
        ([(4, 20), (100, 116)], [(0, 60), (30, 90), (60, 120)]),
        ([(4, 50)], [(50, 90), (60, 120)]),
        ([(4, 50), (70, 116)], [(50, 70)]),
    ],
)
def test_windows_step_over_long_gaps_and_scraps_get_no_label(recogniser, as_dataset, walks, gaps, spans):
    clip = walks[0][0][:120].copy()
    for start, stop in gaps:
        clip[start:stop, 6] = np.nan
    timeline = recogniser.predict(as_dataset([clip], None, None), window=2)
    np.testing.assert_allclose(timeline.times * 30, spans)
    cuts = as_dataset([clip[start:stop] for start, stop in spans], None, None)
    np.testing.assert_allclose(timeline.scores, recogniser.predict(cuts).scores)


def test_takes_can_be_paths_or_recordings(recogniser, as_dataset, tmp_path):
    data = as_dataset().subset(range(2))
    recordings, files = [data.load(0), data.load(1)], [tmp_path / "a.c3d", tmp_path / "b.c3d"]
    for file, recording in zip(files, recordings, strict=True):
        write_c3d(file, replace(recording, units="mm"))
    scores, matrices = recogniser.predict(data).scores, Descriptor().fit_transform(data)
    for given, count in [(recordings, 2), (recordings[0], 1), (files, 2), (str(files[0]), 1), (tmp_path, 2)]:
        np.testing.assert_allclose(recogniser.predict(given).scores, scores[:count], atol=1e-3)
        np.testing.assert_allclose(Descriptor().fit_transform(given), matrices[:count], atol=1e-3)
    with pytest.raises(DataError, match="not ndarray"):
        recogniser.predict([recordings[0].positions])


@pytest.mark.parametrize("train", [Recogniser.fit, evaluate])
def test_training_needs_prepared_clips_that_all_have_labels(as_dataset, walks, train):
    with pytest.raises(DataError, match="prepare"):
        train(as_dataset(), Descriptor(), Prototype())
    with pytest.raises(DataError, match=r"give one to clip 0$"):
        train(prepare(as_dataset(labels=["", *walks[1][1:]])), Descriptor(), Prototype())


def test_ratings_are_not_taken_for_classes(as_dataset):
    for ratings in (np.arange(60) % 15 / 4, np.arange(60)):
        with pytest.raises(DataError, match="continuous ratings"):
            targets(prepare(as_dataset(labels=list(map(str, ratings)))))
    assert len(set(targets(prepare(as_dataset(labels=[str(i % 20) for i in range(60)])))[0])) == 20


@pytest.mark.parametrize("recentre", [False, True])
def test_ratings_of_several_raters_are_fitted_saved_and_predicted(as_dataset, walks, recentre, tmp_path):
    data, (_, labels, subjects) = as_dataset(), walks
    arousal = np.array(
        [{"anger": 4, "joy": 3, "fear": 2, "neutral": 1, "sadness": 0}[name] for name in labels]
    )
    takes, raters = [data.load(i) for i in range(60)], [[value - 1, value + 1] for value in arousal.tolist()]
    rated, new = Dataset.from_recordings(takes, subjects, ratings={"arousal": raters}), subjects == "s04"
    known = prepare(rated.subset(np.flatnonzero(~new)))
    Recogniser.fit(known, Descriptor(), Multiview(), recentre=recentre).save(tmp_path / "model.npz")
    prediction = Recogniser.load(tmp_path / "model.npz").predict(rated.subset(np.flatnonzero(new)))
    run = evaluate(
        prepare(rated), Descriptor(), Multiview(), Holdout(["s01", "s02", "s03"]), recentre=recentre
    )
    np.testing.assert_allclose(prediction.scores, run.scores, atol=1e-8)
    assert np.corrcoef(prediction.scores[:, 0], arousal[new])[0, 1] > 0.7
    header, rows = prediction.table()
    assert header[:5] == ["clip", "predicted_arousal", "low_arousal", "high_arousal", "reason"]
    assert all(low < value < high for _, value, low, high, reason, *_ in rows if not reason)


def test_raters_who_disagree_give_softer_scores(as_dataset, walks):
    votes = [[name, name, "neutral"] for name in walks[1]]
    hard, soft = (
        Recogniser.fit(data, Descriptor(), Multiview()).predict(data)
        for data in (prepare(as_dataset()), prepare(as_dataset(labels=votes)))
    )
    neutral, others = hard.labels.index("neutral"), walks[1] != "neutral"
    assert (soft.scores - hard.scores)[others, neutral].mean() == pytest.approx(1 / 3, abs=0.08)


def test_data_seconds_reaches_into_a_still_end_where_the_movement_is_shorter(as_dataset, walks):
    late = np.pad(walks[0][0][:45], [(60, 0), (0, 0), (0, 0)], "edge")
    cut = prepare(as_dataset([late], None, None), Cleaning(seconds=2))
    np.testing.assert_allclose(cut.frames(0), late[-60:])
    with pytest.raises(DataError, match=r"lasts 3\.5 s"):
        prepare(as_dataset([late], None, None), Cleaning(seconds=4))


def test_a_label_of_one_subject_alone_is_named_beside_the_score(as_dataset, walks, prepared):
    result = evaluate(prepare(as_dataset(labels=["static", *walks[1][1:]])), Descriptor(), Prototype())
    assert "Clips of static count as wrong" in str(result)
    assert "count as wrong" not in str(evaluate(prepared, Descriptor(), Prototype()))


def test_static_and_very_short_takes_are_pointed_out(as_dataset, walks):
    walk = walks[0][0]
    standing = walk[:1] + np.random.default_rng(0).normal(0, 2, walk.shape)
    waving = standing.copy()
    waving[10:20, 6] += 200
    still, short, *_ = prepare(as_dataset([walk, standing, waving, walk[:6]], None, None)).notes
    assert "static trial" in still and "(1 of 4 clips: clip 1)" in still
    assert "under 0.3 s" in short and "(1 of 4 clips: clip 3)" in short


@pytest.mark.parametrize("options", [{"window": 0}, {"window": 0.01}, {"window": 1, "hop": -1}, {"hop": 1}])
def test_bad_windows_are_refused(recogniser, prepared, options):
    with pytest.raises(OptionError):
        recogniser.predict(prepared, **options)


def test_missing_markers_are_listed(recogniser, as_dataset, walks):
    fewer = as_dataset([walks[0][0][:, :6]], None, None, recogniser.layout.markers[:6])
    with pytest.raises(DataError, match="LWRA, RANK"):
        recogniser.predict(fewer)
    with pytest.raises(DataError, match="other markers"):
        recogniser.predict(prepare(fewer))


def test_newer_damaged_and_foreign_files_are_refused(recogniser, tmp_path):
    path = tmp_path / "model.npz"
    with pytest.raises(DataError, match=r"model\.npz"):
        Recogniser.load(path)
    recogniser.save(path)
    whole, arrays = path.read_bytes(), dict(np.load(path))
    about = json.loads(arrays["recogniser"].item())
    np.savez(path, **{**arrays, "recogniser": json.dumps({**about, "format": 99})})
    with pytest.raises(DataError, match="upgrade"):
        Recogniser.load(path)
    for content in ({"recogniser": np.array([about], object)}, {"positions": np.ones(3)}):
        np.savez(path, **content)
        with pytest.raises(DataError, match=r"not a model|pickled"):
            Recogniser.load(path)
    for content in (b"", b"text", whole[: len(whole) // 2], whole[:900] + bytes(9) + whole[909:]):
        path.write_bytes(content)
        with pytest.raises(DataError, match="damaged"):
            Recogniser.load(path)


def test_every_kind_of_model_has_a_frozen_file():
    models = [Recogniser.load(FROZEN / f"{name}_v1.npz").model for name in SAVED]
    own = {name for name, model in base.MODELS.items() if model.__module__.startswith("spdtorch.")}
    assert {model.name for model in models} == own
    assert {model.classifier for model in models if model.name == "kapur"} == set(CLASSIFIERS)


@pytest.mark.parametrize("name", SAVED)
def test_models_of_format_1_still_predict_the_same(as_dataset, name):
    recogniser, stored = Recogniser.load(FROZEN / f"{name}_v1.npz"), np.load(FROZEN / "clips_v1.npz")
    clips = as_dataset(list(stored["positions"]), None, None, recogniser.layout.markers)
    prediction = recogniser.predict(clips)
    np.testing.assert_allclose(prediction.scores, stored[name], atol=1e-6)
    assert prediction.predicted == recogniser.model.classes_[stored[name].argmax(1)].tolist()
    assert np.isnan(prediction.probabilities).all() and prediction.table()[0][-1].startswith("score_")


@pytest.mark.parametrize("name", sorted(set(np.load(FROZEN / "clips_v3.npz")) - {"positions", "markers"}))
def test_models_of_format_3_still_predict_the_same_and_can_be_saved_again(name, tmp_path):
    """The takes have a long gap; glitches; repeated frames; standing at both ends; and a mirrored walk."""
    loaded, stored = Recogniser.load(FROZEN / f"{name}_v3.npz"), np.load(FROZEN / "clips_v3.npz")
    loaded.save(tmp_path / "again.npz")
    markers = tuple(stored["markers"].tolist())
    takes = [Recording(positions, markers, 60.0) for positions in stored["positions"].astype(float)]
    reference = takes[1:] if loaded.centring else None
    for recogniser in (loaded, Recogniser.load(tmp_path / "again.npz")):
        prediction = recogniser.predict(takes, reference=reference)
        np.testing.assert_allclose([prediction.scores, prediction.probabilities], stored[name], atol=1e-8)
        assert all(prediction.predicted)
    frozen = replace(takes[0], positions=takes[0].positions[[0] * 180])
    assert loaded.predict([frozen], reference=reference).reasons == ["hardly moves"]


@pytest.mark.parametrize("name", ["multiview", "multiview_recentred", "multiview_ratings"])
def test_models_of_format_4_still_predict_the_same(name):
    """The takes are those of format 3, and then the first of them without its last marker."""
    recogniser, stored = Recogniser.load(FROZEN / f"{name}_v4.npz"), np.load(FROZEN / "clips_v3.npz")
    markers = tuple(stored["markers"].tolist())
    takes = [Recording(positions, markers, 60.0) for positions in stored["positions"].astype(float)]
    takes.append(Recording(takes[0].positions[:, :-1], markers[:-1], 60.0))
    prediction = recogniser.predict(takes, reference=takes[:-1] if recogniser.centring else None)
    expected = json.loads((FROZEN / "predictions_v4.json").read_text())[name]
    np.testing.assert_allclose(prediction.scores, expected["scores"], atol=1e-8)
    assert prediction.reasons == expected["reasons"]


@pytest.mark.parametrize("metric", ["logeuclid", "kullback_sym"])
def test_exports_agree_with_pyriemann(as_dataset, walks, tmp_path, metric):
    data = as_dataset().subset(range(10))
    export(tmp_path / "all.npz", prepare(data), Descriptor(), metric=metric)
    saved, matrices = np.load(tmp_path / "all.npz"), Descriptor().fit_transform(data)
    np.testing.assert_allclose(saved["descriptors"], matrices, atol=1e-9)
    np.testing.assert_allclose(saved["distances"], pairwise_distance(matrices, metric=metric), 1e-6, 1e-6)
    own = walks[1][:10] == saved["classes"][2]
    np.testing.assert_allclose(saved["prototypes"][2], gmean(matrices[own], metric=metric), atol=1e-6)
    assert saved["label"].tolist() == walks[1][:10].tolist()


def test_an_export_of_a_limb_leaves_out_the_torso_that_only_gave_its_frame(tmp_path):
    prepared = prepare(Walkers(5), Cleaning(include=["LELB", "LWRA"]))
    assert prepared.layout.undescribed
    export(tmp_path / "arm.npz", prepared, Descriptor())
    saved = np.load(tmp_path / "arm.npz")
    assert saved["markers"].tolist() == ["LELB", "LWRA"]
    matrices = Descriptor(cleaning=prepared.cleaning).fit_transform(Walkers(5))
    np.testing.assert_allclose(saved["descriptors"], matrices, atol=1e-9)
