"""One table of tasks in place of three queues."""

import json

import sqlalchemy as sa
from alembic import op

from detector.store.migrations import old_queues

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    tasks = op.create_table(
        "tasks",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("added_at", sa.DateTime(), nullable=False),
        sa.Column("not_before", sa.DateTime(), nullable=False),
        sa.Column("post_id", sa.Text()),
        sa.Column("body", sa.Text()),
        sa.PrimaryKeyConstraint("kind", "key", "scope", name="pk_tasks"),
    )
    op.create_index("ix_tasks_post_id", "tasks", ["post_id"])
    op.create_index("ix_tasks_kind_not_before", "tasks", ["kind", "not_before"])
    connection = op.get_bind()
    for name in old_queues.TABLES:
        old = sa.Table(name, sa.MetaData(), autoload_with=connection)
        for row in connection.execute(sa.select(old)).mappings().all():
            parsed = {column: json.loads(row[column]) for column in ("review", "record") if column in row}
            task = old_queues.as_task(name, {**row, **parsed})
            if task["body"] is not None:
                task["body"] = json.dumps(task["body"], separators=(",", ":"))
            connection.execute(sa.insert(tasks), task)
        op.drop_table(name)
