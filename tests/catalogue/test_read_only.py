import lzma
import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from partsight import Catalogue, InputError
from partsight.catalogue.database import Database
from partsight.catalogue.history_entry import HistoryEntry
from tests.catalogue.test_formats import RELEASED

NOBODY_UID = 65534
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def directory():
    with TemporaryDirectory() as name:  # The parents of `tmp_path` are closed to other users.
        yield Path(name)


@contextmanager
def make_read_only(directory):
    """Root ignores permissions, so it takes another real user id, which `os.access` checks."""
    for path in directory.iterdir():
        path.chmod(0o444)
    directory.chmod(0o555)
    if is_root := os.getuid() == 0:
        os.setresuid(NOBODY_UID, 0, 0)
    try:
        yield
    finally:
        if is_root:
            os.setresuid(0, 0, 0)
        directory.chmod(0o700)


@pytest.mark.parametrize("sample", RELEASED, ids=lambda path: path.name)
def test_read_only_catalogue_is_listed_and_unchanged(sample, directory, command):
    (path := directory / "parts.db").write_bytes(content := lzma.decompress(sample.read_bytes()))
    with make_read_only(directory):
        assert command("list", "--catalogue", path).out == "washer: 2 x 20 x 20 mm, revision 2\n"
        assert len(command("history", "--catalogue", path, "--json").objects) == 1
        with Catalogue(path) as catalogue, pytest.raises(InputError, match="read-only"):
            catalogue.remove("washer")
        assert (list(directory.iterdir()), path.read_bytes()) == ([path], content)


@pytest.mark.parametrize("suffixes", [("", "-wal"), ("", "-wal", "-shm")])
def test_read_only_catalogue_includes_its_write_ahead_log(suffixes, directory, tmp_path):
    Database(tmp_path / "parts.db").close()
    with Catalogue(tmp_path / "parts.db") as writer:
        writer.history.record([entry := HistoryEntry("inspect", "a.ply", "pass", "pin", 1, None, {})])
        for suffix in suffixes:
            shutil.copy(tmp_path / f"parts.db{suffix}", directory)
    with make_read_only(directory), Catalogue(directory / "parts.db") as reader:
        assert reader.history.entries() == [entry]
