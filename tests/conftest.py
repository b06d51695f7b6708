"""Fixtures that several packages' tests need: the demo's files, the command, a browser and PostgreSQL."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@dataclass
class CommandResult:
    """A command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str

    @property
    def objects(self):
        """The JSON objects on standard output, one per line."""
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def command(capfd, monkeypatch):
    """Return a function that runs `partsight` with its arguments in this process."""
    from partsight.cli.main import main

    monkeypatch.delenv("PARTSIGHT_CATALOGUE", raising=False)

    def run_command(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return CommandResult(status, *capfd.readouterr())

    return run_command


@pytest.fixture(scope="session")
def demo_original(tmp_path_factory):
    """Return the output directory of `partsight demo`, which tests must not modify."""
    from partsight.cli.main import main

    directory = tmp_path_factory.mktemp("demo")
    assert main(["demo", str(directory)]) == 0
    return directory


@pytest.fixture
def demo_directory(demo_original, tmp_path, monkeypatch):
    """Return a copy of the demo's directory, and make it the working directory."""
    directory = shutil.copytree(demo_original, tmp_path / "demo")
    monkeypatch.chdir(directory)
    return directory


def require_program(name, search_path=None):
    """Return the path of the program `name`. If it is missing, skip the test, or fail it in CI."""
    path = shutil.which(name) or shutil.which(name, path=search_path or "/usr/sbin")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def find_free_port():
    """Return a TCP port that is unused on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def launch_chromium():
    """Yield a function that launches Chromium with extra arguments, until the test module ends."""
    from playwright.sync_api import sync_playwright

    executable = require_program("chromium")
    offline_flags = [
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    with sync_playwright() as playwright:
        yield lambda *arguments: playwright.chromium.launch(
            executable_path=executable, args=[*offline_flags, "--enable-unsafe-swiftshader", *arguments]
        )


@pytest.fixture(scope="module")
def chromium(launch_chromium):
    return launch_chromium()


@pytest.fixture
def chromium_page(chromium):
    page = chromium.new_page()
    yield page
    page.close()


@pytest.fixture(scope="session")
def postgres_server():
    """Yield the URL, without a database name, of a temporary server on loopback."""
    debian_search_path = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    pg_ctl = require_program("pg_ctl", debian_search_path)
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            command = [pg_ctl, "--silent", "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True)

        run_pg_ctl("init", "-o", "--auth=trust --username=station --encoding=UTF8 --no-sync")
        run_pg_ctl("start", "-l", f"{directory}/log", "-o", f"-h 127.0.0.1 -p {port} -k {directory} -F")
        yield f"postgresql://station@127.0.0.1:{port}"
        run_pg_ctl("stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path, monkeypatch):
    """Return the location for a new catalogue, on each database backend."""
    if request.param == "sqlite":
        return str(tmp_path / "parts.db")
    import psycopg

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "user-data"))  # The default evidence store.
    server, name = request.getfixturevalue("postgres_server"), f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"
