"""The `[input]` and `[reviews]` tables."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from detector.settings import Section
from stream.formats.expressions import Expression

PostFormat = Literal["native", "bluesky", "mastodon", "debezium", "cloudevents", "mapped"]
ReviewFormat = Literal["native", "debezium", "cloudevents", "mapped"]
Decision = Literal["benign", "harmful", "retract"]


def _compiles(source: str) -> str:
    Expression(source)
    return source


JmesPath = Annotated[str, AfterValidator(_compiles)]


class ContentMap(Section):
    """Where a post's content is: in its own event, or in a review of a post that the ledger doesn't have."""

    text: JmesPath | None = None
    """The post's text: a string, or a nested list of parts, joined by line breaks. See `from_markdown`, `from_html`."""
    images: JmesPath | None = None
    """The post's images: a URL, data URI or key for `input.image_url_template`, or a nested list of them."""
    videos: JmesPath | None = None
    """Its video files, each named as an image is."""
    context: JmesPath | None = None
    """What it answers or quotes: the parent's text, an object of `relation`, `id`, `text` and `images`, or a list."""
    unseen: JmesPath | None = None
    """Words for each part that readers see and the mapping can't carry, such as `a poll`. Such a post isn't allowed."""
    unseen_when: JmesPath | None = None
    """True for an event that has such a part."""


class PostMap(ContentMap):
    """Where a post's fields are in an event. Each is a JMESPath expression."""

    id: JmesPath | None = None
    """The post's id. Required for `mapped`; `debezium` reads the `id` column, `cloudevents` `data.id` or `subject`."""
    author: JmesPath | None = None
    """The author's id."""
    version: JmesPath | None = None
    """An integer or RFC 3339 time that orders edits. `debezium` reads the log position, `cloudevents` `time`."""
    policies: JmesPath | None = None
    """The policy or policies to judge by. Unset or empty means all that are enabled."""
    meta: JmesPath | None = None
    """An object to copy to the verdict."""
    delete_when: JmesPath | None = None
    """True for an event that deletes the post. A row that Debezium reports deleted always does."""
    skip_when: JmesPath | None = None
    """True for an event that isn't about a post. Tried before all the others."""


class ReviewMap(ContentMap):
    """Where a review's fields are in an event. Each is a JMESPath expression."""

    post_id: JmesPath | None = None
    """The id of the post that was reviewed. Required."""
    decision: JmesPath | None = None
    """The platform's word for what the moderator did, looked up in `reviews.decisions`. Required."""
    reason: JmesPath | None = None
    """The platform's word for the rule at stake, looked up in `reviews.reasons`."""
    policy: JmesPath | None = None
    """The policy's own name, for an event that gives no reason."""
    rule: JmesPath | None = None
    """The id of the policy's rule that a removed post breaks."""
    note: JmesPath | None = None
    """The moderator's explanation: a string, or a nested list of parts."""
    reviewer: JmesPath | None = None
    """The moderator's id."""
    reviewed_at: JmesPath | None = None
    """An RFC 3339 or Unix time. `cloudevents` reads `time`; otherwise the record's time is used."""
    authority: JmesPath | None = None
    """An integer: the review with the higher one wins, as an appeal should."""
    verdict_id: JmesPath | None = None
    """The id of the verdict that the moderator saw."""
    precedent: JmesPath | None = None
    """False for a decision that must not settle other posts with the same content. Finding nothing means true."""
    retract_when: JmesPath | None = None
    """True for an event that withdraws the review, whatever its decision."""
    skip_when: JmesPath | None = None
    """True for an event that isn't a review. Tried before all the others."""


class SchemaRegistrySettings(Section):
    """A registry with Confluent's API, for Avro, Protobuf and JSON records that start with a schema id."""

    url: str | None = None
    """The registry's address, such as `https://registry.internal:8081`."""
    context: str | None = Field(default=None, pattern=r"^\.?[\w.-]+$")
    """The schema context that the records' ids belong to, such as `.staging`."""
    username: str | None = None
    """The user name or API key, for basic authentication."""
    password: SecretStr | None = None
    """The password or API secret."""
    ca_file: Path | None = None
    """A PEM file of the authorities to trust, in place of the public ones."""
    timeout_seconds: float = Field(default=10, gt=0)
    """How long fetching a schema and those it refers to may take."""

    @field_validator("url")
    @classmethod
    def _is_plain_http(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("must be an http or https URL")
            if "@" in parts.netloc:
                raise ValueError("must hold no credentials: set `username` and `password`, which stay out of logs")
        return url

    @model_validator(mode="after")
    def _password_has_a_user(self) -> Self:
        if self.password and not self.username:
            raise ValueError("`password` needs `username`")
        return self


class ProtobufSettings(Section):
    """A compiled schema, for Protobuf values that are read without a registry."""

    descriptor_file: Path | None = None
    """The file that `protoc --include_imports --descriptor_set_out` writes."""
    message: str | None = None
    """The full name of the records' message, such as `forum.PostEvent`."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.descriptor_file) != bool(self.message):
            raise ValueError("`descriptor_file` and `message` go together: set both or neither")
        return self


class InputSettings(Section):
    """How records on the posts topic become posts."""

    format: PostFormat = "native"
    """The shape of the events. `debezium`, `cloudevents` and `mapped` take their fields from `input.map`."""
    map: PostMap = PostMap()
    image_url_template: str | None = None
    """Makes an image's URL from its `{key}`, or for `bluesky` from `{did}` and `{cid}` (default: Bluesky's CDN)."""
    video_url_template: str | None = None
    """The same for a video file. Default: the images' template; for `bluesky` none, which leaves videos unseen."""
    notice_unmapped: bool = True
    """Counts it as an unseen part when an event seems to hold media, a title or bytes that its mapping misses."""
    protobuf: ProtobufSettings = ProtobufSettings()
    """The schema of posts in Protobuf, if it doesn't come from the registry."""
    schema_registry: SchemaRegistrySettings = SchemaRegistrySettings()
    """The schema registry, for posts and reviews alike."""
    max_record_bytes: int = Field(default=32 * 2**20, gt=0)
    """A post or review record larger than this isn't read. A post whose id is near its start is held."""


class ReviewInputSettings(Section):
    """How records on the reviews topic become reviews."""

    format: ReviewFormat = "native"
    """The shape of the events. All but `native` take their fields from `reviews.map`."""
    map: ReviewMap = ReviewMap()
    protobuf: ProtobufSettings = ProtobufSettings()
    """The schema of reviews in Protobuf, if it doesn't come from the registry."""
    decisions: dict[str, Decision] = {}
    """From the platform's decisions to `benign`, `harmful` or `retract`. Any other decision is skipped."""
    reasons: dict[str, str] = {}
    """From the platform's reasons to policy names. Any other reason gives a review with no policy."""

    @field_validator("decisions", "reasons")
    @classmethod
    def _ignores_case(cls, table: dict[str, str]) -> dict[str, str]:
        # Keys that come from environment variables arrive in lower case, whatever the platform writes.
        folded: dict[str, str] = {}
        for word, meaning in table.items():
            if folded.setdefault(word.strip().casefold(), meaning) != meaning:
                raise ValueError(f"{word!r} is listed twice with different meanings; case is ignored")
        return folded
