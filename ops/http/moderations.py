"""The shapes of OpenAI's moderation API."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from detector.messages import Action, Message, Post, Verdict

MOST_TEXTS = 100


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ImageAddress(BaseModel):
    url: str


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: ImageAddress


class Asked(Message):
    """A list of strings is as many posts. A list of parts is one post."""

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
            return [Post(id=f"{name}-{number}", text=text) for number, text in enumerate(texts)]
        text = "\n".join(part.text for part in given if isinstance(part, TextPart))
        images = [part.image_url.url for part in given if isinstance(part, ImagePart)]
        return [Post(id=f"{name}-0", text=text, images=images)]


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


def result(post: Post, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Whatever isn't allowed is flagged. Without a score of harm it counts as 1, for clients that read only scores."""
    flags = {verdict.policy: verdict.action != "allow" for verdict in verdicts}
    scores = {v.policy: v.score for v in verdicts if v.score is not None and flags[v.policy] == (v.label == "harmful")}
    kinds = [kind for kind, given in (("text", post.text), ("image", post.images)) if given]
    return Result(
        flagged=any(flags.values()) or not verdicts,
        categories=flags,
        category_scores={policy: scores.get(policy, float(flag)) for policy, flag in flags.items()},
        category_applied_input_types=dict.fromkeys(flags, kinds),
        post_id=post.id,
        actions={verdict.policy: verdict.action for verdict in verdicts},
        rationales={verdict.policy: verdict.rationale for verdict in verdicts},
    ).model_dump()
