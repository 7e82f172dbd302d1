"""Alembic migrations, applied by whichever process opens the store first.

A migration must do the same in every later release, so none imports live code. What is derived from the rest, the
fingerprints and the queue, is the live code's business: a migration only shapes it, and `upgrade` fills it at the end.
"""

import threading
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from detector.errors import UsageError

_ADVISORY_LOCK = 0x7061746D64
_alembic_globals = threading.Lock()


def configuration(connection: sa.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    config = configuration(connection)
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    current = MigrationContext.configure(connection).get_current_revision()
    if current and current not in known:
        raise UsageError(
            f"the database has schema {current!r}, which is a later patmd's or another program's: "
            "upgrade patmd, or point database_url at a database of its own"
        )
    if current != known[0]:
        with _alembic_globals:
            command.upgrade(config, "head")
        _rebuild_derived_tables(connection)


def _rebuild_derived_tables(connection: sa.Connection) -> None:
    from detector.store import (
        cards,
        contents,  # They import `database`, which imports this module.
    )

    contents.fingerprint_anew(connection)
    cards.refresh_all(connection)
