"""The misjudgment risk pattern: why such a post gets misjudged (the paper's §3.1.2)."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from pydantic import BaseModel, Field

from detector import prompts
from detector.content import Content
from detector.messages import PATTERN_KINDS, Label, TreePath
from detector.method import judge, parts
from detector.models.protocol import Model, Question, record, token_limit, words
from detector.policies import Policy
from detector.settings import MethodSettings

# Braces, code comments and fences, chat tokens, escapes, and the keys of a JSON object.
_SYNTAX = re.compile(r"""[{}`]|(?<!:)//|/\*|<[|/]|\\[nu"]|["”]\s*(?::\s*["“\[]|\])""")
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"  # Thai, Lao, Japanese and Chinese, where each letter counts as a word.
WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_RUN = 7  # Unrelated sentences on one topic seldom share this many words in a row.
_REMARK_CHARS = 1500
_SHORTEST = 75  # Longer than the opening words that the prompts dictate, at which a weak model would stop.


class _Pattern(BaseModel):
    pattern: str = Field(pattern=r"\S")


async def write_pattern(
    model: Model,
    content: Content,
    tree: Sequence[TreePath],
    policy: Policy,
    label: Label,
    settings: MethodSettings,
    wrong_rationale: str | None = None,
    note: str | None = None,
) -> str:
    """A flawed pattern is asked for once more. The second may be flawed too: see `flaw_of`."""

    def question(flaw: str | None, part: Content) -> Question:
        prompt = prompts.render(
            "pattern",
            kind=PATTERN_KINDS[label],
            flaw=flaw,
            post=part,
            policy=policy,
            tree=tree,
            wrong_rationale=(wrong_rationale or "")[:_REMARK_CHARS],
            note=(note or "")[:_REMARK_CHARS],
        )
        schema = record(pattern=words(settings.answer_chars, shortest=_SHORTEST))
        return Question(part.all_pictures, prompt, schema, _Pattern, token_limit(settings.answer_chars))

    flaw = None
    for _ in range(2):
        answer = await parts.ask_about_opening(model, content, settings, partial(question, flaw))
        pattern = judge.tidy(answer.fields["pattern"], settings.answer_chars)
        flaw = flaw_of(pattern, policy)
        if not flaw:
            break
    return pattern


def flaw_of(pattern: str, policy: Policy | None = None) -> str | None:
    """Why a model's pattern isn't fit to show to the judge, if it isn't."""
    if has_stray_syntax(pattern):
        return "it has stray syntax"
    # The prompts end in the opening words that they dictate, which are no echo.
    asked = [prompts.render(kind).rpartition(":")[0] for kind in PATTERN_KINDS.values()]
    framing = prompts.render("post", post=Content())
    if repeats_any(pattern, [*asked, framing]):
        return "it repeats the question"
    if policy and repeats_any(pattern, [policy.definition], run=12):  # A short citation of it is fine.
        return "it repeats the policy"
    return None


def has_stray_syntax(text: str) -> bool:
    return bool(_SYNTAX.search(text)) or text.count("”") != text.count("“")


def repeats_any(text: str, sources: Iterable[str], run: int = _RUN) -> bool:
    """Whether the text shares that many words in a row with one of the sources."""
    ours = _runs(text, run)
    return any(ours & _runs(source, run) for source in sources)


def _runs(text: str, length: int) -> set[tuple[str, ...]]:
    found = WORD.findall(text.casefold())
    return {tuple(found[start : start + length]) for start in range(len(found) - length + 1)}
