"""OpenAI's moderation API: its request and answer, and which of its categories each policy and rule sets."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from detector.bytetext import seems_encoded
from detector.messages import Action, Message, Post, Verdict
from detector.post_fields import ENCODED_TEXT, Shown, describe
from ops.results import Verdicts

TEXT_ONLY = (
    "harassment",
    "harassment/threatening",
    "hate",
    "hate/threatening",
    "illicit",
    "illicit/violent",
    "sexual/minors",
)
"""OpenAI's types refuse `image` as an input of these. We judge pictures under them all the same."""
NAMES = (
    *TEXT_ONLY,
    "self-harm",
    "self-harm/instructions",
    "self-harm/intent",
    "sexual",
    "violence",
    "violence/graphic",
)

_SPELLED = {name.replace("/", "."): name for name in NAMES}  # A policy's name and a rule's id can hold no slash.
_POLICIES = {"hateful": "hate", "misogynistic": "hate", "offensive": "harassment", "threats": "violence"}
_RULES = {
    ("harassment", "wishing-harm"): "harassment/threatening",
    ("self-harm", "at-risk"): "self-harm/intent",
    ("self-harm", "method"): "self-harm/instructions",
    ("self-harm", "encouragement"): "self-harm/instructions",
    ("sexual", "minors"): "sexual/minors",
    ("threats", "threat"): "harassment/threatening",
    ("threats", "incitement"): "illicit/violent",
}
_OTHERWISE = "illicit"
MOST_TEXTS = 100


def categories(policy: str, rule: str | None) -> set[str]:
    """Never none, so a client that knows only these sees every flag. A main category is always among them."""
    by_policy = _SPELLED.get(policy) or _POLICIES.get(policy)
    by_rule = _RULES.get((policy, rule or "")) or _SPELLED.get(rule or "")
    named = {name for name in (by_policy, by_rule) if name}
    return named | {(by_policy or by_rule or _OTHERWISE).partition("/")[0]}


class TextPart(BaseModel, extra="allow"):
    type: Literal["text"]
    text: str


class ImageAddress(BaseModel):
    url: str


class ImagePart(BaseModel, extra="allow"):
    type: Literal["image_url"]
    image_url: ImageAddress


class Asked(Message):
    """A list of strings is as many posts. A list of parts is one post."""

    model_config = ConfigDict(extra="allow")

    input: (
        str
        | Annotated[list[str], Field(min_length=1, max_length=MOST_TEXTS)]
        | Annotated[list[TextPart | ImagePart], Field(min_length=1)]
    )
    model: str | None = None
    """Ignored."""

    @classmethod
    def noun(cls) -> str:
        return "moderation request"

    def posts(self, name: str) -> list[Post]:
        given: Sequence[str | TextPart | ImagePart] = [self.input] if isinstance(self.input, str) else self.input
        if texts := [each for each in given if isinstance(each, str)]:
            unseen = _left_out([self], Shown({"text": texts}))
            return [Post(id=f"{name}-{number}", text=text, unseen=unseen) for number, text in enumerate(texts)]
        passages = [part.text for part in given if isinstance(part, TextPart)]
        text = "\n".join(passages)
        images = [part.image_url.url for part in given if isinstance(part, ImagePart)]
        parts = [part for part in given if not isinstance(part, str)]
        unseen = _left_out([self, *parts], Shown({"text": text, "images": images}))
        if any(map(seems_encoded, passages)):  # Once joined to another, it no longer looks so.
            unseen.append(ENCODED_TEXT)
        return [Post(id=f"{name}-0", text=text, images=images, unseen=unseen)]


class Result(BaseModel):
    flagged: bool
    categories: dict[str, bool]
    category_scores: dict[str, float]
    category_applied_input_types: dict[str, list[str]]
    post_id: str
    actions: dict[str, Action]
    rationales: dict[str, str]


class Answer(BaseModel):
    id: str
    model: str
    results: list[Result]


def is_empty(post: Post) -> bool:
    return not (post.text.strip() or post.images or post.unseen)


def result(post: Post, judged: Verdicts) -> Result:
    """Whatever isn't allowed is flagged, under its policy's name and in OpenAI's categories. An empty input isn't."""
    verdicts = list(judged)
    if is_empty(post):
        nothing = {"action": "allow", "label": "benign", "score": 0.0, "rationale": "The input is empty."}
        verdicts = [verdict.model_copy(update=nothing) for verdict in verdicts]
    counted: dict[str, list[Verdict]] = {name: [] for name in NAMES}
    for verdict in verdicts:
        for name in (verdict.policy, *categories(verdict.policy, verdict.rule)):
            counted.setdefault(name, []).append(verdict)
    kinds = [kind for kind, given in (("text", post.text), ("image", post.images)) if given]
    return Result(
        flagged=any(map(_is_flagged, verdicts)) or not (verdicts or judged.shadow),
        categories={name: any(map(_is_flagged, found)) for name, found in counted.items()},
        category_scores={name: max(map(_score, found), default=0) for name, found in counted.items()},
        category_applied_input_types={
            name: [kind for kind in kinds if found and (kind == "text" or name not in TEXT_ONLY)]
            for name, found in counted.items()
        },
        post_id=post.id,
        actions={verdict.policy: verdict.action for verdict in verdicts},
        rationales={verdict.policy: verdict.rationale for verdict in verdicts},
    )


def _left_out(holders: Sequence[BaseModel], shown: Shown) -> list[str]:
    """Words for the first content in a field that the API doesn't have."""
    for holder in holders:
        if missed := next(shown.misses("", holder.model_extra), None):
            return [describe(*missed)]
    return []


def _is_flagged(verdict: Verdict) -> bool:
    return verdict.action != "allow"


def _score(verdict: Verdict) -> float:
    """A flag without a score of harm counts as 1, for clients that read only scores."""
    flagged = _is_flagged(verdict)
    return verdict.score if verdict.score is not None and flagged == (verdict.label == "harmful") else float(flagged)
