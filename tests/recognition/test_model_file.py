"""A saved model either loads as it was, or is refused with an error that names it."""

import json
import tracemalloc
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spdtorch.models import Multiview, Recogniser
from spdtorch.motion.descriptor import Descriptor
from spdtorch.runtime.errors import DataError, OptionError

FROZEN = sorted(
    set((Path(__file__).parent / "frozen").glob("*_v1.npz")) - {Path(__file__).parent / "frozen/clips_v1.npz"}
)
ODD_VALUES = [None, -1, 0, 10**12, 0.5, "", "x", [], [1, 1], [[]], {}, {"a": 1}]


@pytest.fixture(scope="module")
def fresh(prepared, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fresh.npz"
    Recogniser.fit(prepared, Descriptor(), Multiview()).save(path)
    return path


@pytest.fixture(params=[None, *FROZEN], ids=lambda path: path.stem if path else "fresh")
def arrays(request, fresh):
    with np.load(request.param or fresh) as file:
        return dict(file)


def refused(path, arrays, cause="damaged"):
    np.savez(path, **arrays)
    with pytest.raises(DataError, match=rf"{path.name}: .*{cause}"):
        Recogniser.load(path)


def test_every_array_is_needed_whole(arrays, tmp_path):
    path = tmp_path / "model.npz"
    for name, values in arrays.items():
        if name == "state.rounds":
            continue  # it plays no part in the scores
        refused(path, {other: kept for other, kept in arrays.items() if other != name})
        refused(path, arrays | {name: np.full(values.shape, np.nan)})
        if values.ndim:
            refused(path, arrays | {name: values[..., :0]})
        # A tree never looks at nodes that are added after its last.
        if values.ndim and values.shape[-1] > 1 and "state.children" not in arrays:
            refused(path, arrays | {name: np.concatenate([values, values], -1)})
    refused(path, arrays | {"state.unused": np.ones(3)})


def test_settings_must_be_complete_and_agree(arrays, tmp_path):
    about = json.loads(arrays["recogniser"].item())
    layout = json.loads(about["layout"])
    for change in [
        {"labels": about["labels"][1:]},
        {"labels": about["labels"][::-1]},
        {"width": about["width"] + 1},
        {"arguments": {}},
        {"descriptor": {}},
        {"descriptor": about["descriptor"] | {"floor": -1}},
        {"layout": json.dumps(layout | {"markers": layout["markers"] + [f"M{i}" for i in range(4000)]})},
    ]:
        refused(tmp_path / "model.npz", arrays | {"recogniser": json.dumps(about | change)})


def test_no_setting_gives_another_kind_of_error(fresh, tmp_path):
    arrays, path = dict(np.load(fresh)), tmp_path / "model.npz"
    about = json.loads(arrays["recogniser"].item())
    for key in set(about) - {"spdtorch", "synthetic"}:
        for value in (value for value in ODD_VALUES if value != about[key]):
            refused(path, arrays | {"recogniser": json.dumps(about | {key: value})}, cause="")


def test_a_huge_unused_array_is_refused_unread(tmp_path):
    np.savez_compressed(tmp_path / "model.npz", **np.load(FROZEN[0]), unused=np.zeros(2**25, np.uint8))
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"model\.npz: .*would unpack to 32 MiB"):
            Recogniser.load(tmp_path / "model.npz")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@settings(max_examples=200, deadline=None, derandomize=True)
@given(data=st.data())
def test_a_cut_or_mutated_file_is_refused_or_unchanged(fresh, data):
    original = data.draw(st.sampled_from([fresh, *FROZEN]))
    content, path = bytearray(original.read_bytes()), fresh.with_name("mutated.npz")
    # The ends hold the headers and the directory, which no checksum covers.
    places = st.integers(-2000, 2000) | st.integers(0, len(content))
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3)):
        content[place % len(content)] = byte
    path.write_bytes(content[: data.draw(st.none() | places)])
    try:
        loaded = Recogniser.load(path)
    except DataError as error:
        assert str(error).startswith(str(path))
        return
    expected = Recogniser.load(original)
    assert (loaded.layout, loaded.model.calibrate()) == (expected.layout, expected.model.calibrate())
    assert all(loaded.model.state_[name].equal(values) for name, values in expected.model.state_.items())


def numbers_in(settings, place=()):
    """Yield the place of each number, or of each null that may stand for one."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from numbers_in(value, (*place, name))
        elif value is None or type(value) in (int, float):
            yield *place, name


@pytest.mark.parametrize("huge", [1e300, 10**400, 1e-300], ids=["1e300", "10**400", "1e-300"])
def test_an_extreme_number_gives_finite_scores_or_one_error(fresh, as_dataset, tmp_path, huge):
    arrays, path, take = dict(np.load(fresh)), tmp_path / "model.npz", as_dataset().load(0)
    about = json.loads(arrays["recogniser"].item())
    about["layout"] = json.loads(about["layout"])
    for *parents, name in numbers_in(about):
        changed = deepcopy(about)
        reduce(getitem, parents, changed)[name] = huge
        if isinstance(changed["layout"], dict):
            changed["layout"] = json.dumps(changed["layout"])
        np.savez(path, **arrays | {"recogniser": json.dumps(changed)})
        with suppress(DataError, OptionError):
            assert np.isfinite(Recogniser.load(path).predict(take).scores).all(), name
    for name, values in arrays.items():
        if values.dtype.kind == "f" and huge == 1e300:
            refused(path, arrays | {name: np.full(values.shape, huge)}, "out of range")
