import errno
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from spdtorch.runtime.cache import Cache, default_folder, key
from spdtorch.runtime.errors import ResourceError
from spdtorch.runtime.files import atomic_write, write_text

KILOBYTE = {"values": np.arange(120.0)}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.spdcache"))


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes() | arrays.unicode_string_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_arrays_come_back_as_they_went_in(tmp_path_factory, array):
    cache = Cache(tmp_path_factory.mktemp("cache"))
    assert cache.put("a/../b", {"plain": array, "turned": array.T})
    found = pickle.loads(pickle.dumps(cache)).get("a/../b")
    np.testing.assert_array_equal(found["plain"], array, strict=True)
    np.testing.assert_array_equal(found["turned"], array.T, strict=True)
    assert "a/../b" in cache and "b" not in cache and cache.get("b") is None


def test_objects_are_refused(tmp_path):
    with pytest.raises(TypeError, match="numbers and text"):
        Cache(tmp_path).put("a", {"values": np.array([{}])})


def test_every_cut_and_every_changed_byte_is_a_miss(tmp_path):
    cache = Cache(tmp_path)
    cache.put("a", {"values": np.arange(4.0)})
    sound = cache.path("a").read_bytes()
    for n in range(len(sound)):
        for damaged in (sound[:n], sound[:n] + bytes([sound[n] ^ 1]) + sound[n + 1 :], bytes(n)):
            cache.path("a").write_bytes(damaged)
            assert cache.get("a") is None
            assert "a" not in cache


def test_an_entry_is_not_served_under_another_key(tmp_path):
    cache = Cache(tmp_path)
    cache.put("a", KILOBYTE)
    cache.put("b", {"values": np.zeros(120)})
    shutil.copy(cache.path("a"), cache.path("b"))
    assert cache.get("b") is None


def test_keys_follow_every_part():
    @dataclass
    class Settings:
        floor: float

    parts = [
        (1,),
        ("1",),
        (1, 2),
        ([1, 2],),
        (Settings(1),),
        (Settings(2),),
        (np.ones(2),),
        (np.ones((1, 2)),),
    ]
    assert len({key(*part) for part in parts}) == len(parts)
    assert key({"a": 1, "b": Path("c")}) == key({"b": "c", "a": np.int64(1)})
    with pytest.raises(TypeError):
        key(object())


def test_a_set_larger_than_the_cap_keeps_its_hits(tmp_path):
    hits = []
    for _ in range(3):
        cache = Cache(tmp_path, 40_000)
        hits.append(0)
        for name in map(str, range(100)):
            if cache.get(name) is None:
                cache.put(name, KILOBYTE)
            else:
                hits[-1] += 1
        assert size_of(tmp_path) <= 40_000
    assert hits[0] == 0 and hits[1] == hits[2] >= 35


def test_room_is_made_from_the_least_used_and_only_from_our_files(tmp_path):
    first = Cache(tmp_path, 20_000)
    for name in map(str, range(15)):
        first.put(name, KILOBYTE)
    foreign = [tmp_path / "notes.txt", first.path("0").with_name("thesis.spdcache")]
    abandoned = first.path("0").with_name(".partial-00ff.spdcache")
    for path in (*foreign, abandoned):
        path.write_bytes(bytes(500))
        os.utime(path, (0, 0))
    first.get("0")
    second = Cache(tmp_path, 20_000)
    assert all(second.put(f"new {n}", KILOBYTE) for n in range(10))
    assert "0" in second and "14" in second and "1" not in second
    assert all(path.exists() for path in foreign) and not abandoned.exists()


def test_the_folder_is_measured_rarely(tmp_path, monkeypatch):
    scans = []
    measure = Cache._make_room
    monkeypatch.setattr(Cache, "_make_room", lambda *arguments: scans.append(1) or measure(*arguments))
    cache = Cache(tmp_path, 200_000)
    for name in map(str, range(400)):
        pickle.loads(pickle.dumps(cache)).put(name, KILOBYTE)
    assert len(scans) <= 20


def test_the_last_of_the_disk_is_left_for_results(tmp_path, monkeypatch):
    disk = 80_000
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(total=disk, free=disk - size_of(tmp_path))
    )
    writers = [Cache(tmp_path), Cache(tmp_path)]
    for number in range(100):
        writers[number % 2].put(str(number), KILOBYTE)
    assert 0.8 * disk < size_of(tmp_path) < 0.95 * disk and writers[0].overflowed


def test_a_place_that_cannot_be_written_costs_one_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file" / "cache")
    assert not cache.put("a", KILOBYTE) and not cache.put("b", KILOBYTE)
    assert cache.get("a") is None
    assert len(caplog.records) == 1


def test_racing_writers_never_show_a_mixed_entry(tmp_path):
    def race(value):
        cache = Cache(tmp_path)
        for _ in range(30):
            cache.put("a", {"values": np.full(20_000, value)})
            assert len(np.unique(cache.get("a")["values"])) == 1

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(race, range(3)))


def test_default_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("SPDTORCH_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert default_folder() == tmp_path / "spdtorch"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(ResourceError, match=r"a\.txt.*No space"), atomic_write(tmp_path / "a.txt") as partial:
        partial.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
