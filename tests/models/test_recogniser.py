import csv
import json
from pathlib import Path

import numpy as np
import pytest
from pyriemann.geometry.distance import pairwise_distance
from pyriemann.geometry.mean import gmean

from spdtorch.models import Prototype, Recogniser, export
from spdtorch.motion import prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.errors import DataError, OptionError

FROZEN = Path(__file__).parent / "frozen"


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


def test_no_window_spans_a_long_gap(recogniser, as_dataset, walks):
    clip = walks[0][0][:120].copy()
    clip[60:75, 6] = np.nan
    times = recogniser.predict(as_dataset([clip], None, None), window=2).times
    np.testing.assert_allclose(times * 30, [[0, 60], [75, 120]])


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
    for content in (b"", b"text", whole[: len(whole) // 2], whole[:5000] + bytes(9) + whole[5009:]):
        path.write_bytes(content)
        with pytest.raises(DataError, match="damaged"):
            Recogniser.load(path)


@pytest.mark.parametrize("name", ["prototype", "knn", "tangent", "multiview"])
def test_models_of_format_1_still_predict_the_same(as_dataset, name):
    recogniser, stored = Recogniser.load(FROZEN / f"{name}_v1.npz"), np.load(FROZEN / "clips_v1.npz")
    clips = as_dataset(list(stored["positions"]), None, None, recogniser.layout.markers)
    np.testing.assert_allclose(recogniser.predict(clips).scores, stored[name], atol=1e-6)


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
