from threading import Event

import numpy as np
import pytest
import torch

from spdtorch.estimators.rows import Rows
from spdtorch.io import open_dataset, write_packed
from spdtorch.models import NearestNeighbours, Prototype, Tangent
from spdtorch.motion import Cleaning, prepare
from spdtorch.motion.descriptor import Descriptor
from spdtorch.motion.descriptor.batches import by_length, read_ahead, stream_to
from spdtorch.motion.descriptor.kinematics import Motion
from spdtorch.recognition.store import Store
from spdtorch.runtime.cache import Cache
from spdtorch.runtime.errors import DataError, ResourceError
from spdtorch.runtime.memory import memory_budget
from spdtorch.synthetic import Walkers

CPU = torch.device("cpu")


@pytest.fixture
def prepared(monkeypatch):
    prepared = prepare(Walkers(8), Cleaning(include=["?ASI", "?SHO", "LWRA"]))
    prepared.read, frames = [], prepared.frames
    monkeypatch.setattr(prepared, "frames", lambda i: prepared.read.append(i) or frames(i))
    return prepared


def test_models_share_descriptors_within_a_run_and_through_the_cache(prepared, tmp_path):
    store = Store(prepared, cache=Cache(tmp_path))
    store.extract(Prototype(), np.arange(3))
    assert sorted(prepared.read) == [0, 1, 2]
    assert store.rows(Prototype()) is store.rows(Tangent())
    again = Store(prepared, cache=Cache(tmp_path)).rows(NearestNeighbours())
    assert sorted(prepared.read) == list(range(8))
    assert torch.equal(again.tensor(), store.rows(Tangent()).tensor())


@pytest.mark.parametrize(
    "change",
    [{"frame": "follow"}, {"axes": "pca"}, {"scale": False}, {"step": None}, {"floor": 0.1}, {"ridge": 1e-3}],
)
def test_the_cache_never_serves_another_descriptor(prepared, tmp_path, change):
    usual = Store(prepared, cache=Cache(tmp_path)).rows(Prototype("euclid")).tensor()
    changed = Store(prepared, Descriptor(**change), cache=Cache(tmp_path)).rows(Prototype("euclid")).tensor()
    assert len(prepared.read) == 16
    assert not torch.allclose(usual, changed)


def test_a_singular_descriptor_names_its_clip_and_the_cure(prepared):
    with pytest.raises(DataError, match=r"walk00001.*descriptor\.floor"):
        Store(prepared, Descriptor(frame="follow", floor=0)).rows(Prototype())


def test_rows_on_disk_read_like_rows_in_memory(device):
    values, groups = torch.rand(9, 7, device=device), np.arange(9) % 3
    with memory_budget(60):
        rows = Rows.empty(9, 7, values.dtype, device)
        for index in ([8, 0, 3], [1, 2, 4, 5, 6, 7]):
            rows[index].write(values[index])
        assert torch.equal(
            rows[2:][[3, 0]].columns(slice(1, 6)).columns(slice(2, 9)).tensor(), values[[5, 2], 3:6]
        )
        torch.testing.assert_close(rows.means(groups), values.view(3, 3, 7).mean(0))


def test_rows_too_large_for_the_disk_are_refused():
    with pytest.raises(ResourceError, match="TMPDIR"):
        Rows.empty(10**6, 10**12, torch.float64, CPU)


def test_batches_hold_each_clip_once_with_little_padding(prepared):
    batches = by_length(prepared, np.arange(8), torch.float64, 2**30)
    assert sorted(np.concatenate(batches)) == list(range(8))
    assert 1 < len(batches) < 8
    assert all(prepared.lengths[b].max() <= 1.25 * prepared.lengths[b].min() for b in batches)


def test_the_next_batch_loads_while_this_one_is_worked_on():
    started = [Event() for _ in range(3)]
    for i in read_ahead(lambda i: started[i].set() or i, [0, 1, 2]):
        assert started[min(i + 1, 2)].wait(10)
        assert not any(event.is_set() for event in started[i + 2 :])


def test_out_of_memory_halves_the_batch_and_goes_on(prepared, device):
    kept, sizes = {}, []

    def describe(batch, motion):
        sizes.append(len(batch))
        if len(batch) > 1:
            raise torch.OutOfMemoryError
        return Descriptor().describe(motion)

    def keep(batch, values):
        kept.update(zip(batch.tolist(), values.cpu().numpy(), strict=True))

    stream_to(device, prepared, np.arange(8), describe, keep, torch.float64)
    expected = Descriptor(cleaning=prepared.cleaning).fit_transform(Walkers(8))
    assert max(sizes) > 1
    np.testing.assert_allclose([kept[i] for i in range(8)], expected, atol=1e-9)


def test_a_clip_too_long_for_the_card_is_described_on_the_cpu(prepared, device):
    kept, calls = {}, []

    def describe(batch, motion):
        calls.append(batch)
        if len(calls) == 1:
            raise torch.OutOfMemoryError
        return Descriptor().describe(motion)

    with pytest.warns(RuntimeWarning, match="a clip does not fit"):
        stream_to(device, prepared, np.arange(1), describe, lambda _, x: kept.update(x=x), torch.float64)
    torch.testing.assert_close(
        kept["x"], Descriptor().describe(Motion.gather(prepared, calls[0], torch.float64))
    )


def test_frames_are_uploaded_as_stored_and_widened_on_the_device(prepared, device):
    sent = Motion.gather(prepared, np.arange(2), torch.float64, for_upload=device.type == "cuda")
    assert prepared.frames(0).dtype == np.float32
    assert sent.positions.dtype == (torch.float32 if device.type == "cuda" else torch.float64)
    arrived = sent.part(slice(None), device).positions
    torch.testing.assert_close(arrived.cpu(), Motion.gather(prepared, np.arange(2), torch.float64).positions)


def test_cached_rows_reach_the_device_unchanged(prepared, tmp_path, device):
    expected = Store(prepared, device="cpu", cache=Cache(tmp_path)).rows(Prototype()).tensor()
    rows = Store(prepared, device=device, cache=Cache(tmp_path)).rows(Prototype())
    assert torch.equal(rows.tensor().cpu(), expected)


def test_a_packed_file_is_surveyed_once(tmp_path, monkeypatch):
    write_packed(tmp_path / "walks.npz", Walkers(3))
    first = prepare(open_dataset(tmp_path / "walks.npz"), cache=Cache(tmp_path))
    monkeypatch.delattr("spdtorch.motion.preparation.survey.Surveyor.recording")
    again = prepare(open_dataset(tmp_path / "walks.npz").subset([2, 0]), cache=Cache(tmp_path))
    np.testing.assert_array_equal(again.frames(0), first.frames(2))


def test_a_watcher_sees_the_frames_that_are_loaded_and_changes_no_key(tmp_path):
    prepared, seen = prepare(Walkers(3), Cleaning(include=["*SI", "*SHO"])), {}
    Store(prepared, cache=Cache(tmp_path)).rows(Prototype(), watch=seen.__setitem__)
    assert sorted(seen) == [1, 2] and np.array_equal(seen[2], prepared.frames(2))
    seen.clear()
    Store(prepared, cache=Cache(tmp_path)).rows(Prototype(), watch=seen.__setitem__)
    assert not seen
