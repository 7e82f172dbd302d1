"""Opening what an earlier release stored. A test module names the folder of its files in `SCHEMA`."""

import gzip
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command

from detector.store import migrations
from detector.store.database import Database
from kb_sync.cases import backup


def unpacked(schema, name):
    return gzip.decompress((Path(__file__).with_name(f"schema-{schema}") / f"{name}.gz").read_bytes())


def copy_at_schema(connection, schema, source):
    command.upgrade(migrations.configuration(connection), schema)
    (old := sa.MetaData()).reflect(source)
    connection.execute(old.tables["head"].delete())
    for table in old.sorted_tables:
        if table.name != "alembic_version" and (rows := source.execute(table.select()).mappings().all()):
            connection.execute(table.insert(), [dict(row) for row in rows])


@pytest.fixture(params=["the SQLite file", "its rows on PostgreSQL", "the export", "the export on PostgreSQL"])
async def upgraded(request, make_parts, tmp_path):
    schema = request.module.SCHEMA
    url = request.getfixturevalue("postgres").new_database() if "PostgreSQL" in request.param else None
    if "export" in request.param:
        parts = await make_parts(database_url=url)
        await parts.database.write(backup.restore, unpacked(schema, "export.jsonl").splitlines())
        return parts
    (file := tmp_path / "old.db").write_bytes(unpacked(schema, "patmd.db"))
    if url:
        with sa.create_engine(f"sqlite:///{file}", poolclass=sa.NullPool).connect() as source:
            await (database := Database(url)).write(copy_at_schema, schema, source)
            await database.aclose()
    return await make_parts(database_url=url or f"sqlite:///{file}")
