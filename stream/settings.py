"""The `[kafka]`, `[webhook]` and `[worker]` tables."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, StringConstraints, model_validator

from detector.settings import Names, Section, WebAddress

Topic = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9._-]{1,249}$")]


class Topics(Section):
    posts: Topic = "posts"
    """Read by the detect role."""
    verdicts: Topic = "verdicts"
    """Written by both roles."""
    reviews: Topic = "reviews"
    """Read by the sync role."""
    dead_letters: Topic = "dead_letters"
    """Records that couldn't be used."""

    @model_validator(mode="after")
    def _feed_no_loop(self) -> Self:
        if {self.verdicts, self.dead_letters} & {self.posts, self.reviews}:
            raise ValueError("a topic that patmd writes must not be one that it reads")
        return self


class OAuth(Section):
    token_url: WebAddress | None = None
    """An OAuth server's token endpoint, for the client credentials grant."""
    client_id: str | None = None
    """For `token_url`."""
    client_secret: SecretStr | None = None
    """For `token_url`."""
    scope: str | None = None
    """For `token_url`, if the server wants one."""
    audience: str | None = None
    """For `token_url`, if the server wants one, as Auth0 does."""
    ca_file: Path | None = None
    """For `token_url`: a PEM file of the authorities to trust, in place of the public ones."""
    command: Names = []
    """Or a program that prints a token, with its arguments. It runs with no shell, about twice a minute."""
    extensions: dict[str, str] = {}
    """SASL extensions, such as Confluent Cloud's `logicalCluster` and `identityPoolId`."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        client = (self.token_url, self.client_id, self.client_secret)
        if any(client) and (self.command or not all(client)):
            raise ValueError("give either `command`, or all of `token_url`, `client_id` and `client_secret`")
        return self


class Security(Section):
    protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """As Kafka's `security.protocol`."""
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    """For SASL."""
    username: str | None = None
    """For SASL."""
    password: SecretStr | None = None
    """For SASL."""
    ca_file: Path | None = None
    """A PEM file of the authorities to trust, in place of the system's."""
    cert_file: Path | None = None
    """Our certificate in PEM, for mutual TLS."""
    key_file: Path | None = None
    """Its private key, if that is a separate file."""
    key_password: SecretStr | None = None
    """For an encrypted key."""
    oauth: OAuth = OAuth()

    @model_validator(mode="after")
    def _fits_protocol(self) -> Self:
        has_tokens = bool(self.oauth.token_url or self.oauth.command)
        if has_tokens or self.mechanism == "OAUTHBEARER":
            if not (has_tokens and self.mechanism == "OAUTHBEARER" and self.protocol.startswith("SASL")):
                raise ValueError(
                    "the mechanism OAUTHBEARER, the protocol SASL_SSL or SASL_PLAINTEXT, and `oauth.token_url` or "
                    "`oauth.command` go together"
                )
        elif self.protocol.startswith("SASL") != bool(self.username and self.password):
            raise ValueError(
                "`username` and `password` go with the protocol SASL_SSL or SASL_PLAINTEXT, which need both"
            )
        if (self.ca_file or self.cert_file) and not self.protocol.endswith("SSL"):
            raise ValueError("certificates need the protocol SSL or SASL_SSL")
        return self


class KafkaSettings(Section):
    brokers: Names = Field(default=["127.0.0.1:9092"], min_length=1)
    """Bootstrap servers, as `host:port`."""
    group: str = Field(default="patmd", min_length=1)
    """The consumer group for posts, and the ledger's name. Reviews are read by `GROUP-sync`."""
    start_from: Literal["earliest", "latest"] = "earliest"
    """Where a new group starts."""
    create_topics: bool = True
    """Creates the topics that are missing."""
    partitions: int = Field(default=6, ge=1)
    """For a topic that patmd creates. No more workers than that can share it."""
    session_timeout_seconds: float = Field(default=15, ge=1, le=300)
    """How long a dead worker's partitions wait for another."""
    request_timeout_seconds: float = Field(default=15, ge=1, le=3600)
    """How long a broker may take to answer. Consumers wait at least 70. Azure Event Hubs wants more than 20."""
    idle_seconds: float = Field(default=540, ge=1, le=86_400)
    """A connection that is unused for this long is closed. Azure Event Hubs wants less than 240."""
    metadata_seconds: float = Field(default=30, ge=1, le=86_400)
    """How often the lists of brokers and partitions are read again."""
    max_request_bytes: int = Field(default=2**26, ge=16_384, le=2**30)
    """The most that is sent to a broker at once, before compression. Azure Event Hubs takes 1046528."""
    topics: Topics = Topics()
    security: Security = Security()

    @model_validator(mode="after")
    def _brokers_have_no_scheme(self) -> Self:
        if any("://" in broker for broker in self.brokers):  # It would pass for an outage, and be tried for ever.
            raise ValueError("write each of `brokers` as host:port, with no prefix such as kafka://")
        return self

    @property
    def sync_group(self) -> str:
        return f"{self.group}-sync"


class WebhookSettings(Section):
    url: SecretStr | None = None
    """Where each later verdict is sent, one to a request: those of reviews, copies, sweeps and new tries."""
    secret: SecretStr | None = None
    """The key that signs them: `whsec_` and at least 24 bytes in base64."""

    @model_validator(mode="after")
    def _can_be_used(self) -> Self:
        if bool(self.url) != bool(self.secret):
            raise ValueError("`url` and `secret` go together: set both or neither")
        if self.url and not re.fullmatch(r"https?://[^\s/?#]+\S*", self.url.get_secret_value()):
            raise ValueError("`url` must be an http or https URL")
        key = self.secret.get_secret_value() if self.secret else None
        if key and not re.fullmatch(r"whsec_([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}={0,2})?", key):
            raise ValueError('`secret` is no whsec_ key: make one with echo "whsec_$(openssl rand -base64 32)"')
        return self


class WorkerSettings(Section):
    in_flight: int = Field(default=64, ge=1)
    """Records that each role works on at once."""
    drain_seconds: float = Field(default=25, ge=0)
    """How long records in flight may take to finish after SIGTERM. The rest are redelivered."""
    stall_seconds: float = Field(default=900, gt=0)
    """With work waiting, healthy dependencies and no progress for this long, the worker exits with 1."""
    preload: bool = True
    """Loads the in-process models at start, and `/readyz` waits for them. Otherwise each loads on first use."""
    review_wait_seconds: float = Field(default=86_400, ge=0)
    """How long a review waits for its post before it becomes a dead letter."""
