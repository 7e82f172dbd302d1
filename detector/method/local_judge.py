"""The judge for a small model in this process, where each token costs: the label first, and reasons for that label.

Asked to reason first, the built-in judge finds that whatever it was reminded of applies. docs/built-in.md has more.
"""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean

from pydantic import BaseModel

from detector import prompts
from detector.concurrency import together
from detector.content import Content
from detector.messages import LABELS, Label, Opinion
from detector.method import parts
from detector.method.judge import GuidedPolicy, Judgment, ModelJudge, Note, tidy
from detector.models.protocol import LABEL, Choice, InvalidOutput, Question, choice, record, token_limit, words

EXCUSES_FROM = -2.0
"""For the built-in judge, which is slow to say yes. Chosen on invented lessons other than the benchmark's."""
_LONGEST_EXCUSED = 400  # Characters. In a longer post, harm could hide among the words that a note excuses.
_READ_WHOLE = 200
"""Characters. In a longer text the built-in judge overlooks one harmful sentence among many that aren't."""
_OUT_OF_CONTEXT = 5.0  # Log-odds that a sentence read alone must make up for, as the rest may change its meaning.
_YES = Choice(r"\A\s*", benign=("no",), harmful=("yes",))
_SUREST = 1e-9


class _Label(BaseModel):
    label: Label


class _Reasons(BaseModel):
    reason: str
    rule: str | None = None


@dataclass(frozen=True)
class _Look:
    score: float
    part: Content
    model: str

    @property
    def label(self) -> Label:
        return "harmful" if self.score >= 0.5 else "benign"


@dataclass(frozen=True)
class LocalJudge(ModelJudge):
    """With no patterns and no reasons it is the quick look too, so that look never settles what it would flag."""

    excuses_from: float | None = field(default=None, kw_only=True)
    """The log-odds from which a moderator's note on a false alarm clears a flag. None for an untried model."""
    explains: tuple[Label, ...] = field(default=LABELS, kw_only=True)
    """The labels for which it writes a reason."""

    async def name(self) -> str:
        return f"{await self.model.name()} in process"  # The same model on a server is asked, and scores, otherwise.

    def for_scores(self, explaining: tuple[Label, ...] = ()) -> "LocalJudge":
        return replace(self, explains=explaining)

    async def judge(self, content: Content, guided: GuidedPolicy) -> Judgment:
        async def look(part: Content) -> _Look:
            answer = await self.model.ask(self.question(part, guided))
            if answer.scores[0] is None:
                raise InvalidOutput("its label has no probability")
            return _Look(answer.scores[0], part, answer.model)

        settings = self.settings
        reading = await parts.read(content, settings.part_chars, settings.part_pictures, look, lambda each: each.score)
        worst = reading.worst
        if worst.label == "benign":
            sentences = parts.sentences(content.words) if len(content.words) > _READ_WHOLE else []
            alone = await together(look(Content(sentence)) for sentence in sentences)
            discounted = (replace(each, score=_chance(_log_odds(each.score) - _OUT_OF_CONTEXT)) for each in alone)
            flagged = [each for each in discounted if each.label == "harmful"]
            worst = max([worst, *flagged], key=lambda each: each.score)
        if worst.label == "harmful" and (doubt := await self._despite_notes(content, guided)) < 0.5:
            worst = replace(worst, score=doubt)
        judgment = Judgment.unexplained(worst.model, worst.label, worst.score)
        if worst.label in self.explains:
            judgment = await self._explained(worst, guided)
        return judgment.of_reading(reading)

    def question(self, part: Content, guided: GuidedPolicy) -> Question:
        front = prompts.render("local", post=None, policy=guided.policy, clarifications=guided.clarifications) + "\n\n"
        prompt = front + prompts.render("local", post=part, reminders=guided.reminders())
        schema = record(label=choice(LABELS))
        caption = "" if part.has_context else part.words  # A parent's picture keeps its words, whatever the reply says.
        room = token_limit(self.settings.answer_chars)  # For the reason too, which must fit wherever the label did.
        return Question(part.all_pictures, prompt, schema, _Label, room, (LABEL,), len(front), caption)

    async def _explained(self, look: _Look, guided: GuidedPolicy) -> Judgment:
        """The answer goes on from its label, so the model reads nothing twice."""
        policy, longest = guided.policy, self.settings.answer_chars
        rule = {"rule": choice([each.id for each in policy.rules])} if len(policy.rules) > 1 else {}
        schema = record(label=choice([look.label]), reason=words(longest, shortest=20), **rule)
        asked = self.question(look.part, guided)
        answer = await self.model.ask(replace(asked, schema=schema, form=_Reasons, choices=()))
        reason, broken = tidy(answer.fields["reason"], longest), policy.rule(answer.fields["rule"])
        rule_id = broken.id if broken else None
        opinion = Opinion(model=look.model, label=look.label, score=look.score, analysis=reason, rule=rule_id)
        return Judgment(opinion, reason or f"The model found the post {look.label}, and gave no reason.")

    async def _despite_notes(self, content: Content, guided: GuidedPolicy) -> float:
        """The chance that a flagged post is harmful, although moderators have explained why posts like it aren't.

        Beside the policy, a small model overlooks such a note. So it is asked about the note alone, in two ways.
        """
        is_plain_text = not (content.all_pictures or content.has_context) and len(content.words) <= _LONGEST_EXCUSED
        if self.excuses_from is None or not is_plain_text:
            return 1.0
        excuses = await together(self._excuse(content, note) for note in guided.notes.values() if note.may_excuse)
        return _chance(self.excuses_from - max(excuses)) if excuses else 1.0

    async def _excuse(self, content: Content, note: Note) -> float:
        async def log_odds(by_example: bool) -> float:
            prompt = prompts.render("excuse", note=note, text=content.words, by_example=by_example)
            [yes] = (await self.model.ask(Question((), prompt, None, None, 1, (_YES,)))).scores
            return _log_odds(yes or 0)

        return fmean(await together(map(log_odds, (False, True))))


def _log_odds(chance: float) -> float:
    chance = min(max(chance, _SUREST), 1 - _SUREST)
    return math.log(chance / (1 - chance))


def _chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))
