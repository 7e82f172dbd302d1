"""`patmd run`: the roles, and the chores that go with them."""

import asyncio
import signal
from collections import Counter
from collections.abc import Coroutine, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

import structlog

from detector.errors import UsageError
from detector.store import retention, revisions
from ops.wiring import Parts
from stream import clients
from stream.agent import Agent
from stream.dispatcher import Handler, Workshop
from stream.formats import PostDecoder, ReviewDecoder
from stream.lifetime import Patience, until
from stream.posts import PostHandler
from stream.publisher import Publisher, VerdictPublisher
from stream.reviews import ReviewHandler
from stream.watchdog import watch

log = structlog.get_logger()

ROLES = ("detect", "sync")
Chore = Coroutine[Any, Any, Any]


def parse_roles(flags: Sequence[str]) -> list[str]:
    roles = [role.strip() for flag in flags for role in flag.split(",")]
    if unknown := [role for role in roles if role not in ROLES]:
        raise UsageError(f"unknown role {unknown[0]!r}: use {', '.join(ROLES)}")
    return [role for role in ROLES if role in roles or not roles]


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def run(parts: Parts, roles: Sequence[str], stop: asyncio.Event) -> None:
    """Returns once `stop` is set and the records in flight have drained."""
    await until(stop, asyncio.create_task(_serve(parts, roles)))


async def _serve(parts: Parts, roles: Sequence[str]) -> None:
    settings, kafka = parts.settings, parts.settings.kafka
    clients.connection(kafka)  # A wrong certificate path is a mistake to report now, not an outage to wait out.
    for name in settings.reviews.reasons.values():
        if not parts.policies.find(name):
            raise UsageError(f"wrong setting reviews.reasons: {parts.policies.describe_unknown(name)}")
    posts, reviews = parts.own(PostDecoder(settings.input)), parts.own(ReviewDecoder(settings.reviews, settings.input))
    verdicts = VerdictPublisher(parts.own(Publisher(kafka)), parts.database)
    patience = Patience()
    await patience.retry(parts.database.migrate)
    (await patience.retry(lambda: parts.database.read(revisions.head))).require(parts.encoders.name)
    names = list(kafka.topics.model_dump().values()) if kafka.create_topics else []
    await patience.retry(lambda: clients.ensure_topics(kafka, names))

    def agent(group: str, topic: str, handler: Handler) -> Agent:
        return Agent(group, topic, Workshop(handler, parts.database, verdicts.publisher, Patience()), settings.worker)

    agents, chores = [], [patience.repeat(lambda: _expire(parts), _expiry_pause(parts))]
    if "detect" in roles:
        agents.append(agent(kafka.group, kafka.topics.posts, PostHandler(posts, parts.recording, verdicts)))
        chores.append(patience.repeat(lambda: _catch_up(parts), 2))
    if "sync" in roles:
        # A group of its own, so that reviews keep flowing while posts wait for the model.
        handler = ReviewHandler(reviews, parts.intake, verdicts, timedelta(seconds=settings.worker.review_wait_seconds))
        agents.append(agent(f"{kafka.group}-sync", kafka.topics.reviews, handler))
        chores.append(patience.repeat(handler.flush_outbox, 1))
        chores.append(patience.repeat(handler.retry_waiting, 1))
        # Several, as copies whose precedent fell wait for the model, and mustn't hold up a raid's.
        chores += [patience.repeat(parts.settler.settle_next, 1) for _ in range(4)]
        chores.append(
            patience.repeat(lambda: parts.elicitor.write_queued(settings.teacher_in_effect().concurrency), 0.5)
        )
    chores += [watch(agents, lambda: _check(parts), settings.worker.stall_seconds), _report(agents)]
    log.info("started", roles=list(roles), policies=[policy.name for policy in parts.policies.enabled])
    await until(asyncio.Event(), *map(asyncio.create_task, [*(each.run() for each in agents), *chores]))


async def _expire(parts: Parts) -> int:
    before = datetime.now(UTC) - timedelta(days=parts.settings.ledger.retention_days)
    return await parts.database.write(retention.expire, parts.ledger.name, before)


def _expiry_pause(parts: Parts) -> float:
    return min(600, max(1, parts.settings.ledger.retention_days * 86_400 / 4))


async def _catch_up(parts: Parts) -> None:
    """Also with no posts coming, so that an erased case's vectors don't linger."""
    await parts.index().catch_up()


async def _check(parts: Parts) -> None:
    await parts.database.read(revisions.head)
    await parts.judge.check()


async def _report(agents: Sequence[Agent]) -> NoReturn:
    """Logs each topic's running totals by outcome when they have changed, and once more at the end."""
    told: dict[str, Counter[str]] = {}
    while True:
        try:
            await asyncio.sleep(10)
        finally:
            for agent in agents:
                if agent.workshop.outcomes != told.get(agent.topic, Counter()):
                    told[agent.topic] = agent.workshop.outcomes.copy()
                    log.info("records so far", topic=agent.topic, **told[agent.topic])
