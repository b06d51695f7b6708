"""A PostgreSQL database as administrators really create it."""

import re
import uuid
from pathlib import Path

import psycopg
import pytest

from partsight import Catalogue, InputError
from partsight.files.input_file import InputFile

MANUAL = Path(__file__).parents[2] / "docs/catalogue.md"


def execute_statements(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_database_in_other_encoding_is_refused(postgres_server, encoding):
    name = f"test_{uuid.uuid4().hex}"
    execute_statements(
        f"{postgres_server}/postgres",
        f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0",
    )
    with pytest.raises(InputError, match=f"{encoding}, not UTF-8"):
        Catalogue(f"{postgres_server}/{name}")


def test_manual_setup_works_for_user_without_ownership(postgres_server):
    name = f"test_{uuid.uuid4().hex}"
    script = re.search(r"```sql\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[1]
    creation, grants = re.sub(r"\b(station|parts)\b", name, script).split(f"\\connect {name}\n")
    execute_statements(f"{postgres_server}/postgres", *creation.splitlines())
    user_url = f"{postgres_server.replace('station@', f'{name}@')}/{name}"
    with pytest.raises(InputError, match="GRANT USAGE, CREATE ON SCHEMA public"):
        Catalogue(user_url)
    execute_statements(f"{postgres_server}/{name}", *grants.splitlines())
    with Catalogue(user_url) as catalogue:
        assert catalogue.register(InputFile("r.csv", b"payload,part\n1,pin\n")) == 1
