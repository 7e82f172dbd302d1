"""A card's figures against those worked out in Python, on SQLite and on PostgreSQL."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from benchmarks.speed.queue import POLICIES, add_waiting
from detector.store import cards, tables


def scatter(connection, draw):
    """Puts the waiting verdicts on cards at random, and returns their rows."""
    touched = {tuple(row) for row in connection.execute(sa.select(tables.cards.c.key, tables.cards.c.ledger))}
    for verdict_id in sorted(connection.scalars(sa.select(tables.waiting.c.verdict_id))):
        row = {
            "card": f"card {draw.randrange(30)}",
            "ledger": draw.choice(["live", "shadow"]),
            "policy": draw.choice(POLICIES),
            "lane": draw.randrange(3),
            "severity": draw.randrange(3),
            "score": draw.choice([0, 0.25, 0.999999, 1]),
            "reports": draw.choice([0, 0, 1, 6000]),
            "since": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=draw.random()),
        }
        connection.execute(sa.update(tables.waiting).where(tables.waiting.c.verdict_id == verdict_id).values(row))
        touched.add((row["card"], row["ledger"]))
    cards.recount(connection, touched)
    return [connection.execute(sa.select(table)).all() for table in (tables.waiting, tables.cards)]


def expected(rows):
    by_policy = [[row for row in rows if row.policy == policy] for policy in POLICIES]
    copies, reports = max(map(len, by_policy)), max(sum(row.reports for row in own) for own in by_policy)
    severity, score = max(row.severity for row in rows), max(row.score for row in rows)
    rank = -int(f"{severity}{min(reports, 9999):04}{round(score * 10**6):07}{copies:06}")
    policies = " ".join(sorted({row.policy for row in rows}))
    return min(row.lane for row in rows), policies, rank, min(row.since for row in rows), copies, reports


async def test_each_card_sums_up_its_own_ledgers_verdicts_and_none_is_left_empty(make_parts, new_database):
    parts, draw = await make_parts(database_url=new_database(), policies=POLICIES), random.Random(1)
    await parts.database.write(add_waiting, parts, range(100))
    for _ in range(3):
        waiting, cards = await parts.database.write(scatter, draw)
        on_card = defaultdict(list)
        for row in waiting:
            on_card[row.card, row.ledger].append(row)
        found = {(c.key, c.ledger): (c.lane, c.policies, c.rank, c.since, c.copies, c.reports) for c in cards}
        assert len(found) > 40
        assert found == {card: expected(rows) for card, rows in on_card.items()}
