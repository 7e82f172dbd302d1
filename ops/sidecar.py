"""`patmd run`: the roles, and the chores that go with them."""

import asyncio
import signal
from collections import Counter
from collections.abc import Coroutine, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

from detector.errors import Unavailable, UsageError
from detector.store import answers, deliveries, retention, revisions
from detector.telemetry import logger
from ops.http import app as http
from ops.monitoring import alarms
from ops.monitoring.health import LAG_SECONDS, Health, checks
from ops.wiring import Parts
from stream import clients
from stream.consumer.agent import Agent, watch
from stream.consumer.dispatcher import Handler, RoleState
from stream.formats.decoders import PostDecoder, ReviewDecoder
from stream.lifetime import Retrier, until
from stream.publisher import Publisher, VerdictPublisher
from stream.roles import PostHandler, ReviewHandler
from stream.webhook import WebhookSender

log = logger(__name__)

KAFKA_ROLES = ("detect", "sync")
ROLES = (*KAFKA_ROLES, "http")
Chore = Coroutine[Any, Any, Any]


def parse_roles(flags: Sequence[str]) -> list[str]:
    """None means all."""
    roles = [role.strip() for flag in flags for role in flag.split(",")]
    if unknown := [role for role in roles if role not in ROLES]:
        raise UsageError(f"unknown role {unknown[0]!r}: use {', '.join(ROLES)}")
    return [role for role in ROLES if role in roles]


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def run(parts: Parts, asked: Sequence[str], stop: asyncio.Event) -> None:
    """Returns once `stop` is set and the work in flight has drained. With no roles asked for, it takes all."""
    settings, roles = parts.settings, asked or ROLES
    for name in settings.reviews.reasons.values():
        if not parts.policies.find(name):
            raise UsageError(f"wrong setting reviews.reasons: {parts.policies.describe_unknown(name)}")
    health = Health(checks(parts, uses_kafka=set(roles) != {"http"}), settings.kafka)
    health.loading = settings.worker.preload
    serving = http.chores(parts, health, api="http" in roles, required="http" in asked)
    await until(stop, *map(asyncio.create_task, [*serving, _work(parts, roles, health)]))


async def _work(parts: Parts, roles: Sequence[str], health: Health) -> None:
    settings, retrier = parts.settings, health.retrier()
    clients.connection(settings.kafka)  # A wrong certificate path is a mistake to report now, not an outage.
    await retrier.retry(parts.open_store)
    (await retrier.retry(lambda: parts.database.read(revisions.head))).require(parts.encoders.name)
    await retrier.retry(lambda: _record_retention(parts))
    kept = retention.period(settings.ledger.retention_days)
    chores: list[Chore] = [_expire_ledgers(parts, roles, retrier)]
    # With a retrier of its own, as a worker needs no answer cache to be ready.
    expire_answers = partial(asyncio.to_thread, answers.expire, settings.data_dir, kept)
    chores.append(Retrier().repeat(expire_answers, _expiry_pause(kept)))
    chores.append(retrier.repeat(lambda: _catch_up(parts), 2))
    if health.loading:
        chores.append(_load_models(parts, health, teacher=set(roles) != {"detect"}))
    if {"sync", "http"} & set(roles):
        # An outage of the teacher delays patterns, and leaves the worker ready for posts and reviews.
        learning = Retrier()
        chores.append(learning.repeat(parts.pattern_writer.write_queued, 0.5))
        if due := settings.guidance.draft_after:
            chores.append(learning.repeat(partial(parts.drafter(in_background=True).draft_if_due, due), 10))
        if settings.learning.refit_after:
            chores.append(learning.repeat(parts.refitter(in_background=True).refit_if_due, 5))
        chores += [learning.repeat(parts.indexer.work, 2), learning.repeat(parts.sweeper.sweep_next, 1)]
        if learner := parts.shortcut_learner:
            chores += [learning.repeat(learner.fit_if_due, 2), learning.repeat(learner.check, 2)]
        chores.append(Retrier().repeat(alarms.Watch(parts).look, alarms.PAUSE_SECONDS))
        # Several, as copies whose precedent fell wait for the model, and mustn't hold up a raid's.
        chores += [learning.repeat(parts.settler.settle_next, 1) for _ in range(4)]
        if settings.webhook.url:
            sender = parts.own(WebhookSender(settings.webhook, parts.database, parts.ledger.name))
            chores.append(Retrier().repeat(sender.send_due, 0.5))
    if {"detect", "http"} & set(roles):
        chores.append(Retrier().repeat(parts.rejudger.refetch_due, 2))
    if "http" in roles and "sync" not in roles:
        chores.append(retrier.repeat(parts.inbox.retry, 1))
    if on_kafka := [role for role in roles if role in KAFKA_ROLES]:
        chores.append(_consume(parts, on_kafka, health))
    if on_kafka or "brokers" in settings.kafka.model_fields_set:
        chores.append(retrier.repeat(health.measure_lag, LAG_SECONDS))
    log.info("started", roles=list(roles), policies=[policy.name for policy in parts.policies.enabled])
    await until(asyncio.Event(), *map(asyncio.create_task, chores))


async def _load_models(parts: Parts, health: Health, teacher: bool) -> NoReturn:
    await health.retrier().retry(partial(parts.load_models, teacher))
    health.loading = False
    log.info("the models are loaded")
    await asyncio.Event().wait()  # A chore that ends stops the worker.
    raise AssertionError("unreachable")


async def _consume(parts: Parts, roles: Sequence[str], health: Health) -> None:
    settings, kafka, retrier = parts.settings, parts.settings.kafka, health.retrier()
    posts, reviews = parts.own(PostDecoder(settings.input)), parts.own(ReviewDecoder(settings.reviews, settings.input))
    verdicts = VerdictPublisher(parts.own(Publisher(kafka)), parts.database)
    names = list(kafka.topics.model_dump().values()) if kafka.create_topics else []
    await retrier.retry(lambda: clients.ensure_topics(kafka, names))

    def agent(group: str, topic: str, handler: Handler) -> Agent:
        role = RoleState(handler, parts.database, verdicts.publisher, health.retrier())
        return Agent(group, topic, role, settings.worker)

    agents, chores = [], list[Chore]()
    if "detect" in roles:
        agents.append(agent(kafka.group, kafka.topics.posts, PostHandler(posts, parts.recorder, verdicts)))
    if "sync" in roles:
        # A group of its own, so that reviews keep flowing while posts wait for the model.
        longest_wait = timedelta(seconds=settings.worker.review_wait_seconds)
        handler = ReviewHandler(reviews, parts.inbox, parts.ledger, verdicts, longest_wait)
        agents.append(agent(kafka.sync_group, kafka.topics.reviews, handler))
        chores.append(retrier.repeat(handler.flush_outbox, 1))
        chores.append(retrier.repeat(handler.retry_waiting, 1))
    chores += [watch(agents, lambda: _check(parts), settings.worker.stall_seconds), _report(agents)]
    await until(asyncio.Event(), *map(asyncio.create_task, [*(each.run() for each in agents), *chores]))


async def _record_retention(parts: Parts) -> None:
    await parts.database.write(retention.record, parts.ledger.name, parts.settings.ledger.retention_days)
    if groups := await parts.database.read(retention.unrecorded):
        log.warning("ledgers are kept until a worker of their group has recorded its retention", groups=groups)


async def _expire_ledgers(parts: Parts, roles: Sequence[str], retrier: Retrier) -> NoReturn:
    """Those of the other groups too, each by its own retention, as their workers may have stopped for good."""
    database, own = parts.database, parts.ledger.name
    while True:
        periods = await retrier.retry(partial(database.read, retention.recorded))
        periods[own] = retention.period(parts.settings.ledger.retention_days)
        if parts.settings.webhook.url:
            await retrier.retry(partial(database.write, deliveries.keep, own))
        for ledger, kept in periods.items():
            has_no_publisher = ledger != own or set(roles) == {"http"}
            await retrier.retry(partial(retention.sweep, database, ledger, kept, unsent_too=has_no_publisher))
        await asyncio.sleep(_expiry_pause(min(periods.values())))


def _expiry_pause(kept: timedelta) -> float:
    """In seconds: ten minutes, or less where that would be much of the retention."""
    return min(600, max(1, kept.total_seconds() / 4))


async def _catch_up(parts: Parts) -> None:
    """Also with no posts coming, so that an erased case's vectors don't linger."""
    await parts.index().catch_up()


async def _check(parts: Parts) -> None:
    await parts.database.read(revisions.head)
    await parts.judge_model.check()
    if parts.index().is_building:
        raise Unavailable("the vector index is being built")


async def _report(agents: Sequence[Agent]) -> NoReturn:
    """Logs each topic's running totals by outcome when they have changed, and once more at the end."""
    told: dict[str, Counter[str]] = {}
    while True:
        try:
            await asyncio.sleep(10)
        finally:
            for agent in agents:
                if agent.role.outcomes != told.get(agent.topic, Counter()):
                    told[agent.topic] = agent.role.outcomes.copy()
                    log.info("records so far", topic=agent.topic, **told[agent.topic])
