"""A zero-shot classifier as a rater, and as the trial judge for a machine with no model server."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from detector import prompts
from detector.concurrency import together
from detector.content import Content
from detector.errors import Unjudgeable
from detector.evidence.calibration import log_odds_of, probability
from detector.letters import visible
from detector.messages import Label, Opinion
from detector.method import parts
from detector.method.judge import GuidedPolicy, Judgment, ModelJudge
from detector.models.local import CLASSIFIER, Classifier
from detector.models.protocol import Choice, InvalidOutput, Question
from detector.policies import Policy, Rule

# The classifier is reluctant to call a rule's statement true. This moves its even odds to where it flagged about one
# everyday comment in twenty, on the training splits of HateCheck and the YouTube Spam Collection.
_RELUCTANCE = 2.0
# An exception starts to count at these log-odds. Chosen on HateCheck's training split.
_EXCEPTION_FROM = -4.0
_BREAKS = "This post breaks this rule: "
_PART_CHARS = 1000  # Within the 512 tokens of the smallest such models, beside a rule.
_HARMFUL_IF = re.compile(r"(?<!not )(?<!never )(?<!n't )\bharmful (?:if|when) it ([^.]+)", re.IGNORECASE)
_LIST_OF_RULES = re.compile(r"(?:breaks|violates)[^:]*: (.+)", re.DOTALL)
_ALTERNATIVES = re.compile(r"(?:;|, or)(?: or)?(?: if it)? (?=\w+s\b)")  # Each begins with a verb.
_VERB_FIRST = re.compile(r"(?!Posts|Users|Comments|Members|Links)\w+s\b(?!.* (?:are|aren't|must) )", re.DOTALL)
_MOST_FOREIGN = 2  # Letters. A shrug or a unit has one or two, and a word more.
_YES_OR_NO = Choice(r"\A\s*", ("no",), ("yes",))
# The vision model says yes to nearly every picture. These log-odds are what one benign meme in five passed, on Harm-C's
# training split.
_YES_TO_ANY_PICTURE = 1.6
_SECOND_OPINION = 0.5  # Its weight on a text, where it is far worse than the classifier.


def statements(policy: Policy) -> dict[str, str | None]:
    """What is true of a post that breaks the policy, each with its rule's id. A classifier does best on short ones.

    With no rules, they are the alternatives in the definition's "harmful if it…" sentences.
    """
    if policy.rules:
        return {_of_rule(rule.text): rule.id for rule in policy.rules}
    phrases: list[str] = []
    for clause in _HARMFUL_IF.findall(policy.definition):
        listed = _LIST_OF_RULES.match(clause)
        phrases += [f"is {each.strip()}" for each in listed[1].split(";")] if listed else _ALTERNATIVES.split(clause)
    return dict.fromkeys([f"This post {each.strip()}." for each in phrases] or [_BREAKS + policy.definition])


@dataclass(frozen=True, order=True)
class Finding:
    log_odds: float
    statement: str
    about: Literal["text", "picture"] = "text"

    @property
    def score(self) -> float:
        return float(probability(self.log_odds))

    @property
    def label(self) -> Label:
        return "harmful" if self.score >= 0.5 else "benign"


@dataclass(frozen=True)
class EntailmentRater:
    classifier: Classifier
    reads_guidance = reads_context = asks_together = False

    async def name(self) -> str:
        return self.classifier.name

    async def sees_pictures(self) -> bool:
        return False

    async def score(self, content: Content, policies: Sequence[GuidedPolicy]) -> Sequence[Judgment]:
        return await together(self._judgment(content, guided.policy) for guided in policies)

    async def worst(self, text: str, policy: Policy) -> Finding:
        """The statement that fits some part of the text best."""
        text = visible(text)
        if sum(map(_is_foreign, text)) > _MOST_FOREIGN:
            raise Unjudgeable("unreadable_script", "the classifier reads only Latin letters: use a model server")
        asked = statements(policy)

        async def ask(part: Content) -> Finding:
            odds = await together(self._log_odds(part.text, each, policy.rule(rule)) for each, rule in asked.items())
            return max(map(Finding, odds, asked), key=_harm)

        return (await parts.read(Content(text), _PART_CHARS, 1, ask, _harm)).worst

    async def _judgment(self, content: Content, policy: Policy) -> Judgment:
        """A policy that can't be put as plain statements gets no score, as the classifier is poor at those."""
        found = await self.worst(content.words, policy)
        is_vague = any(each.startswith(_BREAKS) for each in statements(policy))
        return Judgment.unexplained(self.classifier.name, found.label, None if is_vague else found.score)

    async def _log_odds(self, text: str, statement: str, rule: Rule | None) -> float:
        """An exception ranks a flag lower. It never clears one, as anyone can add "I condemn this" to a post."""
        log_odds = (await self.classifier.log_odds(text, [statement]))[0] + _RELUCTANCE
        exceptions = [_of_rule(each) for each in (rule.exceptions if rule else ()) if _is_predicate(each)]
        if log_odds <= 0 or not exceptions:
            return log_odds
        allowance = max(0, max(await self.classifier.log_odds(text, exceptions)) - _EXCEPTION_FROM)
        return math.log1p(math.exp(log_odds - allowance))  # Softplus, which keeps the order and stays above 0.


@dataclass(frozen=True)
class TrialJudge(ModelJudge):
    """A classifier reads the text. A small vision model answers a question on one rule, with patterns as hints."""

    classifier: EntailmentRater

    async def name(self) -> str:
        """With the usual classifier it is the vision model's, under which earlier releases stored calibrations."""
        model, classifier = await self.model.name(), await self.classifier.name()
        return model if classifier == CLASSIFIER else f"{classifier} + {model}"

    async def judge(self, content: Content, guided: GuidedPolicy) -> Judgment:
        rules = statements(guided.policy)
        hints = [*guided.clarifications, *(pattern.text for pattern in guided.patterns)]
        findings, unread = [], None
        if content.has_text:
            found = max(await together(self.classifier.worst(each, guided.policy) for each in _readings(content)))
            if hints and not content.all_pictures:  # The classifier can't be shown them.
                second_opinion = await self._ask(content, found.statement, hints)
                found = replace(found, log_odds=found.log_odds + _SECOND_OPINION * second_opinion.worst)
            findings.append(found)
        if content.all_pictures:
            answers = await together(self._ask(content, each, hints) for each in rules)
            for answer, statement in zip(answers, rules, strict=True):
                unread = unread or answer.unread
                findings.append(Finding(answer.worst - _YES_TO_ANY_PICTURE, statement, "picture"))
        worst = max(findings)
        rule = rules[worst.statement]
        rationale = _rationale(worst, rule, content)
        models = f"{await self.classifier.name()} + {await self.model.name()}"
        opinion = Opinion(model=models, label=worst.label, score=worst.score, analysis=rationale, rule=rule)
        return Judgment(opinion, rationale, unread=unread)

    async def _ask(self, content: Content, statement: str, hints: list[str]) -> parts.Reading[float]:
        """The vision model's log-odds that the statement is true of some part of the post."""

        async def of_part(part: Content) -> float:
            prompt = prompts.render("trial", post=part, statement=statement, hints=hints)
            [score] = (await self.model.ask(Question(part.all_pictures, prompt, None, None, 1, (_YES_OR_NO,)))).scores
            if score is None:
                raise InvalidOutput("it is neither yes nor no")
            return log_odds_of(score)

        return await parts.read(content, _PART_CHARS, 1, of_part, harm=float)


def _of_rule(text: str) -> str:
    if text.startswith("No "):
        return f"This post contains {text[3:]}"
    return f"This post {text[0].lower()}{text[1:]}" if _VERB_FIRST.match(text) else _BREAKS + text


def _is_predicate(exception: str) -> bool:
    """As is "Condemns hate speech", but not "Figures of speech"."""
    return bool(_VERB_FIRST.match(exception)) and not re.match(r"\w+ (of|about|that|and) ", exception)


def _is_foreign(letter: str) -> bool:
    """Letters in boxes and circles count, which no normal form takes apart."""
    name = unicodedata.name(letter, "")
    return not name.startswith(("LATIN", "MODIFIER")) and (letter.isalpha() or " LETTER " in name)


def _readings(content: Content) -> list[str]:
    """The post alone, and after each part of its context. The classifier can't tell whose words are whose."""
    pieces = (
        piece for each in content.context if each.text for piece in parts.split(Content(each.text), _PART_CHARS // 2, 1)
    )
    return [content.words, *(f"{piece.text}\n{content.words[: _PART_CHARS // 2]}" for piece in pieces)]


def _rationale(worst: Finding, rule: str | None, content: Content) -> str:
    if worst.label == "harmful":
        said = f"Its {worst.about} seems to break {f'the rule “{rule}”' if rule else 'the policy'}."
    else:
        read = [name for name, has in (("text", content.has_text), ("picture", content.all_pictures)) if has]
        said = f"Nothing in its {' and '.join(read)} clearly breaks the policy."
    return f"{said} The trial judge scores posts, but can't explain them."


def _harm(finding: Finding) -> float:
    return finding.log_odds
