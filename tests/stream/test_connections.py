"""Codecs, foreign events, TLS and SASL. Real Kafka, real worker processes."""

import asyncio
import json
import ssl
import subprocess
import sys
import time
from contextlib import aclosing

import pytest
import trustme
from pydantic import ValidationError

from detector.errors import Unavailable, UsageError
from ops.monitoring.doctor import examine
from stream import clients
from stream.broker import fetch_jars, find_java
from stream.publisher import Publisher, TooLarge
from stream.ranges import open_range
from stream.records import Record
from stream.settings import KafkaSettings, Security
from tests.support.issuer import Issuer
from tests.support.ports import free_port

PASSWORD = "hunter2-secret"
LARGEST_REQUEST = 1_046_528  # As Azure Event Hubs, which also hangs up on a larger one.


def test_all_four_codecs(platform):
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        platform.send("posts", {"id": codec, "text": "so repetitive " * 50}, compression_type=codec)
    platform.worker("--role", "detect")
    platform.settle()
    assert platform.judged() == {"gzip", "snappy", "lz4", "zstd"}


def test_binary_cloudevents_and_mapped_reviews(platform):
    (platform.folder / "patmd.toml").write_text("""
        [input]
        format = "cloudevents"
        map.text = "data.text"
        [reviews]
        format = "mapped"
        map = { post_id = "item", decision = "outcome", reason = "rule" }
        decisions = { removed = "harmful" }
        reasons = { hate = "hateful" }
    """)
    for minute, text in ((1, "nasty"), (3, "kind"), (1, "nasty")):
        said = {"specversion": "1.0", "id": "e", "source": "s", "type": "post", "time": f"2026-01-31T12:0{minute}:00Z"}
        headers = [(f"ce_{name}", value.encode()) for name, value in said.items()]
        platform.send("posts", json.dumps({"id": "a", "text": text}).encode(), headers=headers)
    worker = platform.worker()
    platform.settle()
    platform.send("reviews", {"item": "a", "outcome": "removed", "rule": "spam"})
    platform.settle("reviews")
    worker.terminate()
    worker.wait()
    said = [(verdict["action"], verdict["label"]) for verdict in platform.verdicts()]
    assert said == [("review", "harmful"), ("allow", "benign"), ("block", None)]
    totals = {
        line["topic"]: line for line in map(json.loads, worker.log().splitlines()) if line["event"] == "records so far"
    }
    assert totals[platform.topics["reviews"]]["learned"] == 1
    assert totals[platform.topics["posts"]]["skipped_outdated"] == 1


def test_missing_topics_are_not_created_when_that_is_turned_off(make_platform):
    platform = make_platform(kafka__create_topics="false")
    worker = platform.worker("--role", "detect")
    platform.until(lambda: "doesn't exist" in worker.log())
    assert platform.call(clients.partitions(platform.kafka, platform.topics["posts"])) == []
    worker.terminate()
    assert worker.wait(30) == 0


@pytest.fixture(scope="module")
def issuer():
    with Issuer({"ada": PASSWORD, "stranger": PASSWORD}) as running:
        yield running


@pytest.fixture(scope="module")
def secured(start_kafka, tmp_path_factory, issuer):
    """A broker with a listener for each protocol, and the settings that reach each. Only `stranger` has no rights."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    server = authority.issue_cert("127.0.0.1")
    key = subprocess.run(
        ["openssl", "pkcs8", "-topk8", "-nocrypt"], input=server.private_key_pem.bytes(), capture_output=True
    )
    ports = {protocol: free_port() for protocol in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    logins = {
        "plain": f'org.apache.kafka.common.security.plain.PlainLoginModule required user_ada="{PASSWORD}";',
        "scram-sha-256": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
        "scram-sha-512": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
        "oauthbearer": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;",
    }
    validator = "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler"
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:ada",
        "ssl.principal.mapping.rules": "RULE:^.*$/ada/",
        "socket.request.max.bytes": str(LARGEST_REQUEST),
        "sasl.oauthbearer.jwks.endpoint.url": issuer.keys_url,
        "sasl.oauthbearer.expected.audience": "kafka",
        "sasl.oauthbearer.clock.skew.seconds": "0",
        "listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class": validator,
        "listener.name.sasl_plaintext.oauthbearer.sasl.server.callback.handler.class": validator,
        "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": "3600000",  # A session ends with its token.
        "listeners": ",".join(f"{protocol}://127.0.0.1:{port}" for protocol, port in ports.items()),
        "listener.security.protocol.map": ",".join(
            ["CONTROLLER:PLAINTEXT", *(f"{p}:{p}" for p in ("PLAINTEXT", *ports))]
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": key.stdout.decode(),
        "ssl.keystore.certificate.chain": server.cert_chain_pems[0].bytes().decode(),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "ca.pem"),
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(logins).upper(),
        **{
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": login
            for listener in ("sasl_ssl", "sasl_plaintext")
            for mechanism, login in logins.items()
        },
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JDK_JAVA_OPTIONS", f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.keys_url}")
        broker = start_kafka(properties)
    for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
        tool = [
            find_java(),
            "-XX:TieredStopAtLevel=1",
            "-cp",
            f"{asyncio.run(fetch_jars())}/*",
            "kafka.admin.ConfigCommand",
        ]
        change = [
            "--alter",
            "--entity-type",
            "users",
            "--entity-name",
            "ada",
            "--add-config",
            f"{mechanism}=[password={PASSWORD}]",
        ]
        subprocess.run([*tool, "--bootstrap-server", broker.address, *change], check=True, capture_output=True)

    def reach(protocol, **security):
        usual = {"ca_file": folder / "ca.pem"} if protocol.endswith("SSL") else {}
        usual |= (
            {"username": "ada", "password": PASSWORD} if "SASL" in protocol else {"cert_file": folder / "client.pem"}
        )
        return {"brokers": f"127.0.0.1:{ports[protocol]}", "security": {"protocol": protocol, **usual, **security}}

    return broker, reach


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [("SSL", "PLAIN"), ("SASL_SSL", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-512"), ("SASL_PLAINTEXT", "SCRAM-SHA-256")],
)
def test_a_worker_runs_over_tls_and_sasl_and_logs_no_secret(secured, make_platform, protocol, mechanism):
    broker, reach = secured
    settings = reach(protocol, mechanism=mechanism)
    platform = make_platform(broker=broker).create_topics()
    platform.send("posts", {"id": "a", "text": "fine"})
    security = {f"kafka__security__{name}": value for name, value in settings["security"].items()}
    worker = platform.worker("--role", "detect", kafka__brokers=settings["brokers"], log__level="debug", **security)
    platform.settle()
    assert platform.verdict("a")["action"] == "allow"
    assert PASSWORD not in worker.log()


@pytest.mark.parametrize(
    ("protocol", "wrong"),
    [("SASL_SSL", {"password": "not-the-secret"}), ("SASL_SSL", {"ca_file": None}), ("SSL", {"cert_file": None})],
)
async def test_wrong_credentials_are_an_outage_that_names_the_setting(secured, protocol, wrong):
    settings = KafkaSettings.model_validate(secured[1](protocol, **wrong))
    async with aclosing(Publisher(settings)) as publisher:
        with pytest.raises(Unavailable, match=r"kafka\.security") as raised:
            await publisher.send(Record(b"x", topic="anything"))
    assert "-secret" not in str(raised.value) + repr(settings)


def test_a_missing_certificate_is_wrong_usage(tmp_path):
    with pytest.raises(UsageError, match="ca_file"):
        clients.connection(KafkaSettings(security={"protocol": "ssl", "ca_file": tmp_path / "none.pem"}))


def by_token(secured, **oauth):
    return secured[1]("SASL_SSL", mechanism="OAUTHBEARER", username=None, password=None, oauth=oauth)


def as_client(secured, issuer, name="ada", **oauth):
    return by_token(secured, **{"token_url": issuer.token_url, "client_id": name, "client_secret": PASSWORD} | oauth)


def test_a_worker_outlives_its_oauth_tokens_and_an_outage_of_their_issuer(secured, issuer, make_platform, monkeypatch):
    monkeypatch.setattr(issuer, "life", 6)
    reach = as_client(secured, issuer, scope="worker")
    given = {f"kafka__security__oauth__{name}": value for name, value in reach["security"].pop("oauth").items()}
    given |= {f"kafka__security__{name}": value for name, value in reach["security"].items() if value}
    platform = make_platform(broker=secured[0]).create_topics()
    platform.send("posts", {"id": "a", "text": "fine"})
    worker = platform.worker("--role", "detect", kafka__brokers=reach["brokers"], log__level="debug", **given)
    platform.settle()
    with issuer.outage():
        time.sleep(issuer.life + 1)
        platform.send("posts", {"id": "b", "text": "nasty"})
        time.sleep(1)
        assert platform.judged() == {"a"}
    platform.settle()
    assert [platform.verdict(name)["action"] for name in "ab"] == ["allow", "review"]
    assert [secret for secret in (PASSWORD, *issuer.tokens) if secret in worker.log()] == []


async def test_clients_share_a_token(secured, issuer):
    settings, before = KafkaSettings.model_validate(as_client(secured, issuer, scope="shared")), len(issuer.tokens)
    await clients.ensure_topics(settings, ["shared"])
    async with aclosing(Publisher(settings)) as publisher:
        await publisher.send(Record(b"x", topic="shared"))
    assert sum((await clients.lag(settings, "nobody", "shared")).values()) == 1
    assert len(issuer.tokens) == before + 1


async def test_a_command_can_give_the_token_and_the_broker_checks_it(secured, issuer):
    def printing(token):
        return KafkaSettings.model_validate(by_token(secured, command=["echo", token], extensions={"pool": "one"}))

    assert await clients.partitions(printing(issuer.sign("ada")), "absent") == []
    with pytest.raises(Unavailable, match=r"kafka\.security"):
        await clients.partitions(printing(issuer.sign("ada", life=-60)), "absent")


@pytest.mark.parametrize(
    ("oauth", "cause"),
    [
        ({"client_secret": "not-the-secret"}, "HTTP 401, invalid_client"),
        ({"token_url": f"http://127.0.0.1:{free_port()}"}, "connection"),
        ({"command": [sys.executable, "-c", "print('secret'); exit(3)"]}, "exited with 3"),
        ({"command": ["echo", "two secrets"]}, "not one token"),
        ({"command": ["./no-such-program"]}, "No such file"),
    ],
    ids=["secret", "server", "exit", "output", "program"],
)
async def test_a_failure_to_get_a_token_is_an_outage_with_its_cause(secured, issuer, oauth, cause):
    reach = by_token(secured, **oauth) if "command" in oauth else as_client(secured, issuer, **oauth)
    with pytest.raises(Unavailable, match=rf"{cause}.*kafka\.security\.oauth") as raised:
        await clients.ensure_topics(KafkaSettings.model_validate(reach), ["anything"])
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "security",
    [
        {"protocol": "SASL_SSL", "mechanism": "OAUTHBEARER"},
        {"mechanism": "OAUTHBEARER", "oauth": {"command": "token"}},
        {"protocol": "SASL_SSL", "username": "ada", "password": "x", "oauth": {"command": "token"}},
        {"protocol": "SASL_SSL", "mechanism": "OAUTHBEARER", "oauth": {"token_url": "https://id.example/token"}},
    ],
)
def test_half_an_oauth_setting_is_refused(security):
    with pytest.raises(ValidationError, match="token_url"):
        KafkaSettings(security=security)


async def test_a_topic_that_we_may_not_describe_is_not_called_missing(secured, issuer, make_platform, make_parts):
    topics = make_platform(broker=secured[0]).create_topics().topics
    parts = await make_parts(kafka=as_client(secured, issuer, "stranger") | {"topics": topics, "create_topics": False})
    kafka, forbidden = parts.settings.kafka, f"may not describe the topic '{topics['posts']}'"
    with pytest.raises(Unavailable, match=forbidden):
        await clients.ensure_topics(kafka, [topics["posts"]])
    with pytest.raises(Unavailable, match=forbidden):
        await open_range(kafka, topics["posts"]).__aenter__()
    async with aclosing(examine(parts)) as findings:
        broker, found = await anext(findings), await anext(findings)
    assert (broker.status, found.status) == ("ok", "failed") and forbidden in found.message


async def test_no_request_is_larger_than_the_setting(secured, make_platform):
    platform = make_platform(broker=secured[0], partitions=4).create_topics()
    settings = platform.kafka.model_copy(update={"max_request_bytes": LARGEST_REQUEST, "request_timeout_seconds": 5})
    records = [Record(bytes(600_000), topic=platform.topics["verdicts"], partition=n % 4) for n in range(8)]
    async with aclosing(Publisher(settings)) as publisher:
        await asyncio.gather(*(publisher.send(record, in_place=True) for record in records))
        with pytest.raises(TooLarge, match="max_request_bytes"):
            await publisher.send(Record(bytes(LARGEST_REQUEST - 50), topic=platform.topics["verdicts"]))
    assert len(platform.records("verdicts")) == 8


async def test_a_silent_broker_is_given_up_after_the_request_timeout():
    held = []
    async with await asyncio.start_server(lambda *ends: held.append(ends), "127.0.0.1") as silent:
        settings = KafkaSettings(brokers=f"127.0.0.1:{silent.sockets[0].getsockname()[1]}", request_timeout_seconds=1)
        async with asyncio.timeout(8), aclosing(Publisher(settings)) as publisher:
            for call in (clients.partitions(settings, "posts"), publisher.send(Record(b"x", topic="posts"))):
                with pytest.raises(Unavailable):
                    await call
        for _, writer in held:
            writer.close()


def test_consumers_take_the_timeouts_too():
    given = clients.consumer_connection(KafkaSettings(request_timeout_seconds=90, idle_seconds=180, metadata_seconds=9))
    names = ("request_timeout_ms", "connections_max_idle_ms", "metadata_max_age_ms")
    assert [given[name] for name in names] == [90_000, 180_000, 9000]
    assert clients.consumer_connection(KafkaSettings())["request_timeout_ms"] > clients.REBALANCE_SECONDS * 1000


async def test_an_oauth_server_may_want_an_audience_and_have_a_private_authority(tmp_path):
    authority, context, issuer = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Issuer({"ada": PASSWORD})
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    issuer.socket = context.wrap_socket(issuer.socket, server_side=True)
    oauth = {"token_url": issuer.token_url.replace("http", "https"), "client_id": "ada", "client_secret": PASSWORD}

    async def token(**more):
        return await clients.current_token(Security(protocol="SASL_SSL", mechanism="OAUTHBEARER", oauth=oauth | more))

    with issuer:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            await token()
        assert await token(audience="kafka", ca_file=tmp_path / "ca.pem") == issuer.tokens[0]
    assert issuer.last_form["audience"] == ["kafka"]
