"""The three messages that outside programs read and write. Later releases only add to them."""

import uuid
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from detector import jsontext, post_fields
from detector.errors import BadInput, Unjudgeable, describe_invalid
from detector.post_fields import MAX_CONTEXT_ENTRIES

Label = Literal["benign", "harmful"]
LABELS: tuple[Label, ...] = get_args(Label)
Action = Literal["allow", "review", "block"]
BY_STRICTNESS: tuple[Action, ...] = ("allow", "review", "block")
Relation = Literal["parent", "quoted", "topic"]
PatternKind = Literal["miss", "false_alarm"]

PATTERN_KINDS: dict[Label, PatternKind] = {"harmful": "miss", "benign": "false_alarm"}

MAX_ID_BYTES = 1024
MAX_NOTE_CHARS = 4000
"""Of what a person writes about a post: a note, or the reason for a report."""


def _as_id(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        raise ValueError("must be a non-empty string or an integer")
    if len(str(value).encode("utf-8", "surrogatepass")) > MAX_ID_BYTES:
        raise ValueError(f"is longer than {MAX_ID_BYTES} bytes")
    return str(value)


def _in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


Id = Annotated[
    str, BeforeValidator(_as_id), WithJsonSchema({"type": ["string", "integer"], "minLength": 1}, "validation")
]
Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Time = Annotated[datetime, AfterValidator(_in_utc)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, serialize_by_alias=True)

    @classmethod
    def noun(cls) -> str:
        return cls.__name__.lower()

    @classmethod
    def parse(cls, value: object) -> Self:
        """Reads a decoded JSON value, or raises BadInput naming each wrong field."""
        if not isinstance(value, dict):
            raise BadInput(f"not a {cls.noun()}: expected a JSON object")
        try:
            return cls.model_validate(_given(value))
        except ValidationError as error:
            raise BadInput(f"not a {cls.noun()}: {describe_invalid(error)}") from None

    def to_json(self) -> bytes:
        return jsontext.dumps(self.model_dump())


class Context(Message):
    """What a post replies to, quotes or stands under. The judge and the moderator see it, and it isn't judged."""

    # The post that holds the entry takes the content from any other fields, and drops them.
    model_config = ConfigDict(extra="allow")

    relation: Relation = "parent"
    text: str = ""
    images: list[str] = []
    id: Id | None = None
    """That post's id. With no text and no images, they are taken from the ledger, if it is there."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        return _given(fields) if isinstance(fields, dict) else fields


class Post(Message):
    """Something that a user published, edited or deleted.

    Content under another name, such as `title` or `image_url`, joins these fields or is listed in `unseen`.
    """

    model_config = ConfigDict(extra="allow")

    id: Id
    text: str = ""
    images: list[str] = []
    """Each an http(s) URL or a data URI; in a file, also a path. `image` is accepted for a single one."""
    videos: list[str] = []
    """Each named as an image is."""
    context: list[Context] = []
    """Entries past the first 1,000 are an unseen part."""
    unseen: list[str] = []
    """The parts that a reader sees and this message leaves out, such as `a poll`. With any, it is never allowed."""
    author: Id | None = None
    version: Int64 | None = None
    """An edit with a lower version than one already seen is skipped."""
    policies: list[str] = []
    """The policies to judge by. Empty means all that are enabled."""
    meta: Annotated[dict[str, Any], AfterValidator(jsontext.embeddable)] = {}
    """Copied to the verdict, but for what is nested too deep to be read back."""
    deleted: bool = False

    @model_validator(mode="before")
    @classmethod
    def _gather_content(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        gathered = post_fields.gather(fields, cls.model_fields)
        has_content = {"text", "images", "image", "videos", "unseen"} & {*fields, *gathered}
        if not (has_content or fields.get("deleted")):
            raise ValueError("it needs `text`, `images` or `videos`")
        return gathered

    @classmethod
    def salvage(cls, value: object) -> Self:
        """As `parse`, but a wrong field becomes an unseen part. Raises BadInput only if there is no usable id."""
        try:
            return cls.parse(value)
        except BadInput:
            if not isinstance(value, dict) or _fault("id", value.get("id")):
                raise
        fields, faults = _given(value), []
        for name in [name for name in cls.model_fields if name in fields]:
            if fault := _fault(name, fields[name]):
                faults.append(unreadable(fault))
                fields[name] = _remains(name, fields[name])
        fields = post_fields.gather(_given(fields), cls.model_fields)
        unseen = [*faults, *fields.get("unseen", [])]
        return cls.parse(fields | {"unseen": unseen or ["no `text`, `images` or `videos`"]})

    @property
    def unknown_fields(self) -> list[str]:
        return list(self.model_extra or ())


class Review(Message):
    """A moderator's decision on a post."""

    post_id: Id
    policy: str | None = None
    """Default: that of `verdict_id`, or the only live one. Otherwise the review is about the post as a whole."""
    reason: str | None = None
    """With no `policy`: the platform's own ground for the decision, which is none of the policies."""
    label: Label | None = None
    rule: str | None = None
    """For a harmful post: the id of the policy's rule that it breaks."""
    retract: bool = False
    """In place of `label`: withdraws the review."""
    note: str | None = None
    """At most 4,000 characters."""
    reviewer: Id | None = None
    reviewed_at: Time | None = None
    """Default: the record's time."""
    authority: Int64 = 0
    """The higher authority wins, then the later `reviewed_at`."""
    verdict_id: str | None = None
    """Names the edit that the moderator saw. Default: the latest."""
    precedent: bool = True
    post: Post | None = None
    """The content, for a post that the ledger doesn't have. It needs no `id`."""

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        fields = dict(fields)
        if isinstance(fields.get("label"), str):
            fields["label"] = fields["label"].strip().lower()
        if isinstance(fields.get("post"), dict):
            fields["post"] = {**_given(fields["post"]), "id": fields.get("post_id")}
        return fields

    @model_validator(mode="after")
    def _decides_or_retracts(self) -> Self:
        if (self.label is None) != self.retract:
            raise ValueError('it needs either `label` (benign or harmful) or `"retract": true`')
        return self


class Problem(Message):
    """Why a person must look at a post, such as a part of it that went unseen."""

    code: str
    message: str

    @classmethod
    def of(cls, error: Unjudgeable) -> Self:
        return cls(code=error.code, message=str(error))


class TreePath(Message):
    """One path of a harm tree, from the general to the particular."""

    category: str
    subject: str
    technique: str
    instantiation: str


class PatternScore(Message):
    image: float
    text: float
    tree: float
    final: float


class CitedPattern(Message):
    """A case whose pattern or note the judge was shown."""

    case_id: str
    kind: PatternKind
    text: str
    """The pattern. Empty if only the note was shown."""
    score: PatternScore
    noted: bool = False
    """Whether the moderator's note was shown. Its words stay with the case."""


class Opinion(Message):
    """What the model said."""

    model: str
    label: Label
    score: float | None
    analysis: str
    rule: str | None = None
    """The rule that the post breaks or, if it is benign, comes closest to."""
    setup: str | None = None
    """A digest of the model, the policy, its guidance and the prompts. Scores with the same one can be compared."""


class Source(Message):
    topic: str
    partition: int
    offset: int


class Verdict(Message):
    """The decision on one post under one policy."""

    model_config = ConfigDict(validate_by_name=True, json_schema_serialization_defaults_required=True)

    schema_version: int = Field(default=1, alias="schema")
    id: str
    post_id: str
    author: str | None = None
    author_removals: int = 0
    """How many of the author's posts in the ledger a person has removed, this one included, and stay removed."""
    seq: int = 1
    """Rises for each post, across its policies. Keep the highest."""
    content_hash: str
    policy: str
    policy_version: str
    action: Action
    post_action: Action | None = None
    """The strictest action that stands on the post under any live policy. Act on this."""
    shadow: bool = False
    """Whether its policy was in the shadow. Such a verdict is kept, and sent nowhere."""
    label: Label | None = None
    score: float | None = None
    """Ranks harm. A probability only when `calibration_id` is set."""
    rule: str | None = None
    """The id of the rule that a harmful post breaks, if the policy has rules and it is known which."""
    severity: int | None = None
    """That rule's, from 1 to 3."""
    decided_by: str
    """`judge`, `precedent`, `screen`, `quick`, `moderator` or `error`. The list may grow."""
    rationale: str
    judge: Opinion | None = None
    tree: list[TreePath] = []
    patterns: list[CitedPattern] = []
    precedent_case_id: str | None = None
    kb_revision: int
    calibration_id: str | None = None
    guidance_id: str | None = None
    """The approved guidance that the judge was given."""
    shortcuts_id: str | None = None
    """The learned shortcuts that were in force."""
    spot_check: Literal["screen", "quick", "none"] | None = None
    """Set if the post was drawn to get the whole method regardless: which of them would have settled it."""
    audit: bool = False
    review_chance: float | None = None
    """The chance that it had of being put before a moderator: 1 for a `review`, and otherwise that of an audit."""
    holds: list[Problem] = []
    """The reasons why a person must look. A verdict with any is never `allow`."""
    warnings: list[str] = []
    error: Problem | None = None
    meta: dict[str, Any] = {}
    source: Source | None = None
    judged_at: Time = Field(default_factory=lambda: datetime.now(UTC))

    def again(self, **changes: Any) -> Self:
        """The same decision as a new verdict, given now."""
        return self.model_copy(update={"id": uuid.uuid4().hex, "judged_at": datetime.now(UTC), **changes})


def unreadable(cause: object) -> str:
    """Words for `Post.unseen`."""
    return f"a part that can't be read ({cause})"


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    """A null stands for a field left out. pydantic refuses lone surrogates in field names."""
    return {jsontext.well_formed(name): field for name, field in fields.items() if field is not None}


def _fault(name: str, value: object) -> str | None:
    """What is wrong with this value for that field of a post."""
    try:
        Post.model_validate({"id": "any", "text": "", name: value})
    except ValidationError as error:
        return describe_invalid(error)[:300]
    return None


def _remains(name: str, value: object) -> object:
    """What can be kept of a field that has the wrong shape."""
    if name == "text":
        return str(value) if isinstance(value, int | float) else "\n".join(post_fields.strings_in(value))
    items = value if isinstance(value, list) else [value]
    if name in ("images", "videos", "unseen"):
        return [item for item in items if isinstance(item, str)]
    if name == "context":
        entries = [{"text": item} if isinstance(item, str) else item for item in items[:MAX_CONTEXT_ENTRIES]]
        return [entry for entry in entries if not _fault(name, [entry])]
    return None
