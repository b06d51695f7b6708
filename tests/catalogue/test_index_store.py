import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trimesh

from partsight import Catalogue
from partsight.catalogue import index_store
from partsight.catalogue.index_store import IndexStore
from partsight.catalogue.part_store import PartStore
from partsight.catalogue.snapshot import GEON_LAYOUT
from partsight.files.cad.suffixes import CAD_SUFFIXES
from partsight.files.images.loader import IMAGE_SUFFIXES
from partsight.files.input_file import InputFile
from partsight.files.scans.loader import SCAN_SUFFIXES
from partsight.geometry.row_table import RowLayout
from partsight.jobs.catalogue import get_services

LAYOUT = RowLayout("squares", 1, dict)


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(index_store, "MIN_STORED_ROW_COUNT", 2)
    monkeypatch.setattr(index_store, "MAX_SEGMENT_ROW_COUNT", 16)
    monkeypatch.setattr(index_store, "SMALL_SEGMENT_ROW_COUNT", 8)
    monkeypatch.setattr(index_store, "MAX_SMALL_SEGMENT_COUNT", 3)


def load_and_check(store, keys, layout=LAYOUT, *, is_current=True):
    """Assert that `store` gives the square of each of `keys`, and return the keys that it had to derive."""
    keys, derived = np.array(keys, np.uint64), []

    def read_rows(indices):
        derived.extend(keys[indices].tolist())
        return [{"flag": np.ones(3, np.int8), "square": np.array([key**2], float)} for key in keys[indices]]

    table = store.load_table(layout, keys, read_rows, is_current=is_current)
    assert table.take_column("square").ravel().tolist() == (keys**2).tolist()
    return sorted(derived)


def open_store(directory, *, is_read_only=False):
    return IndexStore(directory, is_read_only=is_read_only)


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def test_second_process_derives_only_new_rows(tmp_path):
    assert load_and_check(open_store(tmp_path), range(40)) == list(range(40))
    files = list_files(tmp_path)
    assert load_and_check(open_store(tmp_path), range(44, 2, -1)) == [40, 41, 42, 43, 44]
    assert set(files) < set(list_files(tmp_path))


def test_random_changes_derive_only_unstored_rows_and_bound_the_files(tmp_path):
    rng, stores, keys, next_key = np.random.default_rng(0), [open_store(tmp_path) for _ in range(2)], [], 0
    for _ in range(80):
        added = list(range(next_key, next_key := next_key + rng.integers(6)))
        keys = rng.permutation([key for key in keys if rng.random() > 0.08] + added).tolist()
        # At most one row is held in the other store's memory.
        assert len(set(load_and_check(stores[rng.integers(2)], keys)) - set(added)) <= 1
        assert len(list_files(tmp_path)) <= len(keys) // 8 + 4
    load_and_check(stores[0], [])
    assert list_files(tmp_path) == []


@pytest.mark.parametrize("kept_bytes", [0, 20, -8])
def test_truncated_segment_is_replaced(tmp_path, kept_bytes):
    load_and_check(open_store(tmp_path), range(10))
    (path,) = list_files(tmp_path)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    assert load_and_check(open_store(tmp_path), range(10)) == list(range(10))
    assert load_and_check(open_store(tmp_path), range(10)) == []


def test_abandoned_temporary_file_is_deleted_but_not_an_active_one(tmp_path):
    load_and_check(open_store(tmp_path), range(4))
    abandoned, active = (tmp_path / "squares" / f".partsight-{name}.tmp" for name in "ab")
    for path in (abandoned, active):
        path.write_bytes(b"half a segment")
    os.utime(abandoned, (0, 0))
    assert load_and_check(open_store(tmp_path), range(4)) == []
    assert (abandoned.exists(), active.exists()) == (False, True)


def test_concurrent_writers_leave_a_complete_index(tmp_path):
    with ThreadPoolExecutor(4) as executor:
        list(
            executor.map(
                lambda shift: load_and_check(open_store(tmp_path), range(shift, 60 + shift)), range(12)
            )
        )
    load_and_check(open_store(tmp_path), range(64))
    assert len(load_and_check(open_store(tmp_path), range(64))) <= 1


def test_segment_is_not_taken_for_an_input_file(tmp_path):
    load_and_check(open_store(tmp_path), range(4))
    (path,) = list_files(tmp_path)
    assert path.suffix not in SCAN_SUFFIXES | IMAGE_SUFFIXES | CAD_SUFFIXES


def test_outdated_reader_deletes_nothing(tmp_path):
    load_and_check(open_store(tmp_path), range(32))
    load_and_check(open_store(tmp_path), range(4), is_current=False)
    assert load_and_check(open_store(tmp_path), range(32)) == []


def test_deleted_directory_is_restored_from_the_mapped_rows(tmp_path):
    store = open_store(tmp_path / "index")
    load_and_check(store, range(20))
    shutil.rmtree(tmp_path / "index")
    assert load_and_check(store, range(20)) == []
    assert load_and_check(open_store(tmp_path / "index"), range(20)) == []


def test_new_layout_version_replaces_the_stored_rows(tmp_path):
    load_and_check(open_store(tmp_path), range(4))
    assert load_and_check(open_store(tmp_path), range(4), RowLayout("squares", 2, dict)) == [0, 1, 2, 3]
    assert len(list_files(tmp_path)) == 1


def test_read_only_store_uses_files_and_changes_none(tmp_path):
    load_and_check(open_store(tmp_path), range(20))
    files, store = list_files(tmp_path), open_store(tmp_path, is_read_only=True)
    assert load_and_check(store, range(18, 40)) == list(range(20, 40))
    assert load_and_check(store, range(18, 41)) == [40]
    assert list_files(tmp_path) == files


def test_unwritable_directory_warns_once_and_keeps_rows_in_memory(tmp_path, caplog):
    (tmp_path / "file").touch()
    store = open_store(tmp_path / "file")
    load_and_check(store, range(40))
    assert load_and_check(store, range(41)) == [40]
    assert caplog.text.count("cannot be written") == 1


def add_boxes(catalogue, **lengths_mm):
    files = (
        InputFile(f"{name}.stl", trimesh.creation.box([4, 5, length_mm]).export(file_type="stl"))
        for name, length_mm in lengths_mm.items()
    )
    catalogue.add(*files, replace=True)


def read_indexed_lengths(location):
    with Catalogue(location) as catalogue:
        snapshot = get_services(catalogue).get_snapshot()
        lengths_mm = snapshot.get_row_table(GEON_LAYOUT).take_column("extent_mm")[:, 2]
        return dict(zip(snapshot.names, lengths_mm.tolist(), strict=True))


def test_add_stores_indexes_that_follow_later_changes(location, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    with Catalogue(location) as catalogue:
        add_boxes(catalogue, a=10, b=20, c=30)
        with monkeypatch.context() as patch, Catalogue(location) as other:
            patch.delattr(PartStore, "read_records")
            other.warm()
        add_boxes(catalogue, b=25)
        catalogue.remove("a")
        assert read_indexed_lengths(location) == {"b": 25, "c": 30}
        catalogue.restore_revision("b")
        assert read_indexed_lengths(location) == {"b": 20, "c": 30}


def test_index_of_a_diverged_copy_gives_no_stale_row(tmp_path):
    original, copy = tmp_path / "original.db", tmp_path / "copy.db"
    Catalogue(original).close()
    shutil.copy(original, copy)
    for path, length_mm in ((original, 10), (copy, 40)):
        with Catalogue(path) as catalogue:
            add_boxes(catalogue, a=length_mm, b=20)
    shutil.copy(copy, original)  # As when a backup is restored beside a later index.
    assert read_indexed_lengths(original) == {"a": 40, "b": 20}
