"""Every calibration in one form."""

from alembic import op

from detector.store.migrations import values_0009

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    values_0009.upgrade(op.get_bind())
