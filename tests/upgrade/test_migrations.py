"""A released migration does the same for ever, and the review queue is derived anew after any migration."""

import ast
from pathlib import Path

import pytest
import sqlalchemy as sa

from detector.content import Content, digest
from detector.store import calibrations, contents, migrations, tables
from detector.store.migrations import values_0005
from tests.support.examples import deliver

FOLDER = Path(migrations.__file__).parent
FROZEN = sorted(set(FOLDER.rglob("*.py")) - {FOLDER / "__init__.py"})
PACKAGES = {"patmd", "ops", "stream", "kb_sync", "detector"}


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would hide what it names"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("file", FROZEN, ids=lambda file: file.stem)
def test_no_migration_imports_live_code(file):
    frozen = {f"{migrations.__name__}.{each.stem}" for each in FROZEN}
    ours = [name for name in imported_names(file) if name.split(".")[0] in PACKAGES]
    assert [name for name in ours if not {name, name.rpartition(".")[0]} & frozen] == []


# The text, and the fingerprint and wording that commit d87744e gives it.
KEYS_AT_0005 = [
    ("Stra\xdfe  \u0131s\u0131 \u0130", "66d66ed76814066838e21454cf6eb1f6", "e2d0ad91d339fdd7192eddd9b6f9ec8f"),
    (
        "V\u0435ld\u200b\u043erians \U0001d41a\U0001d42b\U0001d41e caf\xe9",
        "6d781783d9bc2aac7beb10dbb08d1cd6",
        "23fe6e13c01cd9c9916426dcd354e7c5",
    ),
    (
        "\u041f\u0440\u0438\u0432\u0435\u0442, \u043c\u0438\u0440 @bob",
        "0732c1b188ed87701f5b3a4693974236",
        "8238ed6e56a538c4b108d1caaa0d616a",
    ),
    ("\x00 \ud800 \uffff0041 \u202eab", "8f153f29ffe190dcd0be92a5cfe1156c", "787a13d9bae26d76c360681683092dee"),
]


@pytest.mark.parametrize(("text", "fingerprint", "wording"), KEYS_AT_0005, ids=range(len(KEYS_AT_0005)))
async def test_migration_0005_gives_the_keys_that_it_gave_when_released(store, text, fingerprint, wording):
    def mended(connection):
        contents.save(connection, Content(text, sources=("a picture",)))
        connection.execute(sa.update(tables.contents).values(fingerprint="old", wording="old"))
        values_0005.upgrade(connection)
        return connection.execute(sa.select(tables.contents.c["fingerprint", "wording"])).one()

    assert await store.database.write(mended) == (fingerprint, wording)


async def test_the_queue_is_derived_anew_when_a_migration_ran(store, monkeypatch):
    def queue(connection):
        return [connection.execute(sa.select(table)).all() for table in (tables.waiting, tables.cards)]

    def forget_queue(connection):
        connection.execute(sa.delete(tables.waiting))
        connection.execute(sa.delete(tables.cards))

    await deliver(store, "flagged", "All nasty Veldorians are lazy.")
    before = await store.database.read(queue)
    assert all(before)
    await store.database.write(forget_queue)
    await store.database.migrate()
    assert await store.database.read(queue) == [[], []]

    # The store claims to be a schema behind, and the migration that it lacks does nothing.
    await store.database.write(lambda c: c.execute(sa.text("UPDATE alembic_version SET version_num = '0006'")))
    monkeypatch.setattr(migrations.command, "upgrade", lambda *_: None)
    await store.database.migrate()
    assert await store.database.read(queue) == before


@pytest.mark.parametrize(("definition", "holds"), [("No ads.", True), ("No jokes.", False)])
async def test_a_first_calibration_gains_the_wording_of_a_teams_own_policy(make_parts, tmp_path, definition, holds):
    (file := tmp_path / "own.toml").write_text(f'version = "1"\ndefinition = "{definition}"')
    parts = await make_parts(policies=[str(file)])
    first_prompts = digest("67e1af5086750069337c977cfabca155", "No ads.")
    body = {"policy": "own", "prior": {}, "fitted_under": {"policy version": "1", "prompts": first_prompts}}
    revision = await parts.database.write(calibrations.put, "own", "first", body)
    await parts.open_store()
    stored = await parts.database.read(lambda connection: next(calibrations.newest_first(connection, "own", revision)))
    assert (stored["fitted_under"].get("wording") == parts.policies.enabled[0].wording) == holds
