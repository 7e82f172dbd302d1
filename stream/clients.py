"""Connections to Kafka, their OAuth tokens, and topics."""

import asyncio
import re
import ssl
import subprocess
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from urllib.parse import quote_plus

import httpx
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, TopicPartition
from aiokafka.abc import AbstractTokenProvider
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import (
    KafkaError,
    NoError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.protocol.metadata import MetadataRequest
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_fixed

from detector.errors import Unavailable, UsageError
from stream.settings import KafkaSettings, OAuth, Security

REBALANCE_SECONDS = 60

_PATIENCE_SECONDS = 15
_UNKNOWN_LIFE_SECONDS = 60
_LONGEST_LIFE_SECONDS = 600  # So that a revoked token is soon replaced.
_TOKEN = re.compile(r"[!-~]+")

_tokens: dict[tuple[object, ...], tuple[str, float]] = {}
"""Each source's token, and when to replace it. Clients are many, short-lived and on two event loops."""


def connection(settings: KafkaSettings) -> dict[str, Any]:
    """The arguments that every aiokafka client takes."""
    security = settings.security
    return {
        "bootstrap_servers": settings.brokers,
        "client_id": "patmd",
        "security_protocol": security.protocol,
        "ssl_context": _tls(security) if security.protocol.endswith("SSL") else None,
        "sasl_mechanism": security.mechanism,
        "sasl_plain_username": security.username,
        "sasl_plain_password": security.password and security.password.get_secret_value(),
        "sasl_oauth_token_provider": TokenProvider(security),
        "request_timeout_ms": int(settings.request_timeout_seconds * 1000),
        "connections_max_idle_ms": int(settings.idle_seconds * 1000),
        "metadata_max_age_ms": int(settings.metadata_seconds * 1000),
    }


async def authenticate(settings: KafkaSettings) -> None:
    """Call it before a client starts. aiokafka would report a failure to get a token only as one to connect."""
    if settings.security.mechanism == "OAUTHBEARER":
        await current_token(settings.security)


def consumer_connection(settings: KafkaSettings) -> dict[str, Any]:
    """A request to join a group is answered only when the rebalance is over."""
    seconds = max(REBALANCE_SECONDS + 10, settings.session_timeout_seconds, settings.request_timeout_seconds)
    return connection(settings) | {"request_timeout_ms": int(seconds * 1000)}


@contextmanager
def outages(settings: KafkaSettings) -> Iterator[None]:
    try:
        yield
    except (KafkaError, ConnectionError, TimeoutError, ssl.SSLError) as error:
        raise Unavailable(
            f"can't use Kafka at {', '.join(settings.brokers)} ({str(error)[:300] or type(error).__name__}): "
            "check kafka.brokers and kafka.security, or start one with `patmd broker`"
        ) from None


@asynccontextmanager
async def admin(settings: KafkaSettings) -> AsyncIterator[Any]:
    await authenticate(settings)
    client = AIOKafkaAdminClient(**connection(settings))
    try:
        with outages(settings):
            await client.start()
            yield client
    finally:
        with suppress(KafkaError):
            await client.close()


@asynccontextmanager
async def reader(settings: KafkaSettings, group: str | None = None) -> AsyncIterator[Any]:
    """A consumer of committed records that joins no group, and commits nothing by itself."""
    await authenticate(settings)
    consumer = AIOKafkaConsumer(
        **consumer_connection(settings),
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
    )
    try:
        with outages(settings):
            await consumer.start()
            yield consumer
    finally:
        await asyncio.sleep(0)  # Stopped before its own tasks have begun, aiokafka raises their CancelledError.
        await consumer.stop()


async def partitions(settings: KafkaSettings, topic: str) -> list[Any]:
    """None for a topic that doesn't exist. Raises Unavailable for one that we may not describe."""
    return (await _existing(settings, [topic])).get(topic, [])


async def ensure_topics(settings: KafkaSettings, names: list[str]) -> None:
    if not (missing := sorted(set(names) - set(await _existing(settings, names)))):
        return
    if not settings.create_topics:
        raise Unavailable(f"the topic {missing[0]!r} doesn't exist: create it, or set kafka.create_topics")
    async with admin(settings) as client:
        replicas = min(3, len((await client.describe_cluster())["brokers"]))
        response = await client.create_topics([NewTopic(name, settings.partitions, replicas) for name in missing])
    for name, code, *_ in response.topic_errors:
        if code and for_code(code) is not TopicAlreadyExistsError:
            raise Unavailable(f"can't create the topic {name!r} ({for_code(code).__name__}): create it yourself")


async def lag(settings: KafkaSettings, group: str, topic: str) -> dict[int, int]:
    """For each partition, how many offsets the group has yet to commit."""
    if not (places := await partitions(settings, topic)):
        return {}
    async with admin(settings) as client:
        # A broker sets up its offsets topic when it is first asked about any group.
        setting_up = retry_if_exception(lambda error: getattr(error, "retriable", False))
        retrying = AsyncRetrying(retry=setting_up, wait=wait_fixed(0.5), stop=stop_after_delay(10), reraise=True)
        committed: Any = await retrying(client.list_consumer_group_offsets, group, partitions=places)
    async with reader(settings) as consumer:
        firsts, ends = await consumer.beginning_offsets(places), await consumer.end_offsets(places)
    done = {place: max(firsts[place], committed[place].offset if place in committed else 0) for place in places}
    return {place.partition: max(0, ends[place] - done[place]) for place in places}


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, security: Security) -> None:
        self._security = security

    async def token(self) -> str:
        try:
            return await current_token(self._security)
        except Unavailable as error:
            raise ConnectionError(str(error)) from None  # aiokafka tries again after this, and dies of others.

    def extensions(self) -> dict[str, str]:
        return self._security.oauth.extensions


async def current_token(security: Security) -> str:
    """A token is used for half of its life. Raises Unavailable."""
    oauth = security.oauth
    source = (oauth.token_url, oauth.client_id, oauth.client_secret, oauth.scope, oauth.audience, *oauth.command)
    token, stale_at = _tokens.get(source, ("", 0))
    if time.time() < stale_at:
        return token
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            token, life = await (_token_from_command(oauth) if oauth.command else _token_from_server(oauth))
        if not _TOKEN.fullmatch(token):
            raise _NoToken("what came is not one token")
    except (_NoToken, OSError, httpx.HTTPError) as error:
        cause = str(error) or f"no answer in {_PATIENCE_SECONDS} s"
        raise Unavailable(f"can't get a token for Kafka ({cause}): check kafka.security.oauth") from None
    _tokens[source] = token, time.time() + min(life, _LONGEST_LIFE_SECONDS) / 2
    return token


class _NoToken(Exception):
    """Its message holds no secret."""


async def _token_from_server(oauth: OAuth) -> tuple[str, float]:
    """The client credentials grant, as in RFC 6749, sections 2.3.1 and 4.4."""
    assert oauth.token_url and oauth.client_id and oauth.client_secret
    login = quote_plus(oauth.client_id), quote_plus(oauth.client_secret.get_secret_value())
    form = {"grant_type": "client_credentials"} | oauth.model_dump(include={"scope", "audience"}, exclude_none=True)
    verify = ssl.create_default_context(cafile=oauth.ca_file) if oauth.ca_file else True
    async with httpx.AsyncClient(timeout=None, verify=verify) as client:
        response = await client.post(oauth.token_url, data=form, auth=login)
    if not response.is_success:
        code = re.search(r'"error"\s*:\s*"([a-z_]{1,40})"', response.text)
        raise _NoToken(f"the server answered HTTP {response.status_code}" + (f", {code[1]}" if code else ""))
    try:
        granted = response.json()
        return granted["access_token"].strip(), float(granted.get("expires_in") or _UNKNOWN_LIFE_SECONDS)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _NoToken("the server's answer has no access_token") from None


async def _token_from_command(oauth: OAuth) -> tuple[str, float]:
    """Its standard error is ours."""
    process = await asyncio.create_subprocess_exec(*oauth.command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    try:
        printed, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise _NoToken(f"the command exited with {process.returncode}")
    return printed.decode(errors="replace").strip(), _UNKNOWN_LIFE_SECONDS


def _tls(security: Security) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=security.ca_file)
        if security.cert_file:
            # An empty password rather than none, or OpenSSL would ask on the terminal.
            password = security.key_password.get_secret_value() if security.key_password else ""
            context.load_cert_chain(security.cert_file, security.key_file, password)
    except OSError as error:
        raise UsageError(f"can't load kafka.security's ca_file, cert_file or key_file: {error}") from None
    return context


async def _existing(settings: KafkaSettings, names: list[str]) -> dict[str, list[Any]]:
    """Their partitions. The admin client won't do: its listing hides forbidden topics, and its lookup creates them."""
    await authenticate(settings)
    client = AIOKafkaClient(**connection(settings))
    try:
        with outages(settings):
            await client.bootstrap()
            request = MetadataRequest(names, allow_auto_topic_creation=False)
            described = (await client.send(client.get_random_node(), request)).to_object()["topics"]
    finally:
        await client.close()
    found = {}
    for topic in described:
        name, error = topic["topic"], for_code(topic["error_code"])
        if error is TopicAuthorizationFailedError:
            raise Unavailable(f"our Kafka user may not describe the topic {name!r}: grant it, or check kafka.topics")
        if error is NoError:
            found[name] = sorted(TopicPartition(name, each["partition"]) for each in topic["partitions"])
        elif error is not UnknownTopicOrPartitionError:
            raise Unavailable(f"Kafka can't describe the topic {name!r} ({error.__name__}): check kafka.topics")
    return found
