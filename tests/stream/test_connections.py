"""Codecs, foreign events, TLS and SASL. Real Kafka, real worker processes."""

import asyncio
import json
import subprocess
from contextlib import aclosing

import pytest
import trustme

from detector.errors import Unavailable, UsageError
from stream import clients
from stream.broker import free_port
from stream.broker.jars import fetch_jars, find_java
from stream.publisher import Publisher
from stream.records import Record
from stream.settings import KafkaSettings

PASSWORD = "hunter2-secret"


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
    platform.send("reviews", {"item": "a", "outcome": "removed", "rule": "spam"})
    worker = platform.worker()
    platform.settle()
    platform.settle("reviews")
    worker.terminate()
    worker.wait()
    assert [verdict["action"] for verdict in platform.verdicts()] == ["review", "allow"]
    totals = {
        line["topic"]: line for line in map(json.loads, worker.log().splitlines()) if line["event"] == "records so far"
    }
    assert totals[platform.topics["reviews"]]["skipped_unmapped_reason"] == 1
    assert totals[platform.topics["posts"]]["skipped_outdated"] == 1


def test_missing_topics_are_not_created_when_that_is_turned_off(make_platform):
    platform = make_platform(kafka__create_topics="false")
    worker = platform.worker("--role", "detect")
    platform.until(lambda: "doesn't exist" in worker.log())
    assert platform.call(clients.partitions(platform.kafka, platform.topics["posts"])) == []
    worker.terminate()
    assert worker.wait(30) == 0


@pytest.fixture(scope="module")
def secured(start_kafka, tmp_path_factory):
    """A broker with a listener for each protocol, and the settings that reach each."""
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
    }
    broker = start_kafka(
        {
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
    )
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
    assert "secret" not in str(raised.value) + repr(settings)


def test_a_missing_certificate_is_wrong_usage(tmp_path):
    with pytest.raises(UsageError, match="ca_file"):
        clients.connection(KafkaSettings(security={"protocol": "ssl", "ca_file": tmp_path / "none.pem"}))
