"""Alembic migrations, applied by whichever process opens the store first.

A migration must do the same in every later release, so none imports live code. What is derived from the rest, the
fingerprints, the queue and a policy's wording, is the live code's business: `upgrade` fills it in at the end.
"""

import threading
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from detector.content import digest
from detector.errors import UsageError
from detector.policies import Policies
from detector.store.migrations import values_0009

_ADVISORY_LOCK = 0x7061746D64
_FIRST_PROMPTS = "67e1af5086750069337c977cfabca155"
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


def fill_in_wordings(connection: sa.Connection) -> None:
    """Gives each calibration of schema 0001 its policy's `wording`, as soon as the store knows that policy.

    Such a calibration has only one digest of the first prompts and the definition, and its store kept no policies.
    """
    from detector.store import policy_versions  # It imports `database`, which imports this module.

    built_in = Policies([])
    known = [*map(built_in.choose, built_in.names), *(policy for policy, _ in policy_versions.history(connection))]
    wordings = {(each.name, each.version, digest(_FIRST_PROMPTS, each.definition)): each.wording for each in known}
    for revision, body in values_0009.stored(connection, lacking="wording"):
        under = body["fitted_under"]
        if wording := wordings.get((body["policy"], under["policy version"], under.get("prompts"))):
            under["wording"] = wording
            values_0009.rewrite(connection, revision, body)


def _rebuild_derived_tables(connection: sa.Connection) -> None:
    from detector.store import cards, contents, recent  # As above.

    contents.fingerprint_anew(connection)
    cards.refresh_all(connection)
    recent.add_from_ledger(connection)
    fill_in_wordings(connection)
