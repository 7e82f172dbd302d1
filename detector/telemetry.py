"""Logs, spans, metrics and the count of model calls. None carries a post's content. `ops` decides where they go."""

import logging
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import structlog
from opentelemetry import context, trace
from prometheus_client import Counter, Gauge, Histogram

from detector.messages import Verdict

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

STAGE_SECONDS = Histogram("patmd_stage_seconds", "Time in each stage, waiting included.", ["stage"], buckets=_SECONDS)
VERDICTS = Counter("patmd_verdicts", "Verdicts given to posts.", ["policy", "action", "decided_by"])
ERRORS = Counter("patmd_errors", "Verdicts on posts that weren't fully seen or judged.", ["code"])
REVIEWS = Counter("patmd_reviews", "Reviews, by whether they agreed with the verdict.", ["policy", "outcome"])
CALLS = Counter("patmd_model_calls", "Answers that the models gave.", ["policy", "step"])
TOKENS = Counter("patmd_step_tokens", "Tokens that the models read and wrote.", ["policy", "step", "kind"])
LAG_SECONDS = Gauge("patmd_lag_seconds", "The age of the oldest record in this worker's hands.", ["topic"])
INDEX_LAG = Gauge("patmd_index_lag_revisions", "Revisions of the knowledge base that the index has yet to take in.")
OUTAGES = Counter("patmd_outage_retries", "Tries that failed because a dependency was unavailable.")
DEAD_LETTERS = Counter("patmd_dead_letters", "Records that couldn't be used, by where they came from.", ["topic"])
IN_FLIGHT = Gauge("patmd_records_in_flight", "Records fetched and not yet finished.", ["topic"])
LAG = Gauge("patmd_consumer_lag", "Records that the whole consumer group has yet to commit.", ["topic"])
ALARMS = Gauge("patmd_alarm", "1 while `patmd status` would show that alarm.", ["policy", "alarm"])

_tracer = trace.get_tracer("patmd")
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)  # Or the verdicts' consumers would drop their own spans.
_seconds_in = cache(STAGE_SECONDS.labels)
SHARED = "shared"
"""In place of a policy's name, for a call that serves several."""
_purpose: ContextVar[tuple[str, str]] = ContextVar("purpose", default=(SHARED, "other"))


def logger(name: str) -> Any:
    """A module's logger. It writes through `logging`, and is silent until the program sets that up."""
    logging.getLogger(name).addHandler(logging.NullHandler())
    return structlog.wrap_logger(logging.getLogger(name))


@contextmanager
def stage(name: str, parent: context.Context | None = None, **attributes: str | int) -> Iterator[None]:
    """With a `parent` it starts a record's work, or resumes it. Within a trace that nobody records, it only times."""
    started = time.perf_counter()
    try:
        if parent is None and not trace.get_current_span().is_recording():
            yield
        else:
            with _span(name, parent, attributes):
                yield
    finally:
        _seconds_in(name).observe(time.perf_counter() - started)


def count(verdict: Verdict) -> None:
    policy = verdict.policy if verdict.policy_version else "unknown"  # A post can name any number of unknown ones.
    VERDICTS.labels(policy, verdict.action, verdict.decided_by).inc()
    if verdict.error:
        ERRORS.labels(verdict.error.code).inc()


@dataclass(frozen=True)
class Call:
    policy: str
    step: str
    prompt_tokens: int
    output_tokens: int


_calls: ContextVar[list[Call] | None] = ContextVar("calls", default=None)


@contextmanager
def step(name: str, policies: Sequence[str]) -> Iterator[None]:
    """The calls within it, those of the tasks that it starts too, count towards this step."""
    token = _purpose.set((policies[0] if len(policies) == 1 else SHARED, name))
    try:
        yield
    finally:
        _purpose.reset(token)


@contextmanager
def collected() -> Iterator[list[Call]]:
    """Gives a list that the calls within it are added to."""
    token = _calls.set(calls := list[Call]())
    try:
        yield calls
    finally:
        _calls.reset(token)


def count_call(prompt_tokens: int, output_tokens: int) -> None:
    call = Call(*_purpose.get(), prompt_tokens, output_tokens)
    CALLS.labels(call.policy, call.step).inc()
    for kind, tokens in (("prompt", prompt_tokens), ("output", output_tokens)):
        TOKENS.labels(call.policy, call.step, kind).inc(tokens)
    if (calls := _calls.get()) is not None:
        calls.append(call)


@contextmanager
def _span(name: str, parent: context.Context | None, attributes: dict[str, str | int]) -> Iterator[None]:
    """A failure is marked with its type alone, as its message may quote the post."""
    span = _tracer.start_span(name, parent, attributes=attributes)
    if not span.get_span_context().is_valid:  # Nothing is exported, but logs and verdicts still get ids.
        ids = random.getrandbits(128), random.getrandbits(64)
        span = trace.NonRecordingSpan(trace.SpanContext(*ids, False, _SAMPLED))
    token = context.attach(trace.set_span_in_context(span, parent))
    try:
        yield
    except Exception as error:
        span.set_status(trace.StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        context.detach(token)
        span.end()
