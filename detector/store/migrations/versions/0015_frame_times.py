"""When each frame of a video or an animation appears. Frames that were stored earlier have no time."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("pictures", sa.Column("seconds", sa.Double()))
