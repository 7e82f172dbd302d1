"""A zero-shot classifier as the quick look."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from detector.concurrency import together
from detector.content import Content
from detector.errors import Unjudgeable
from detector.evidence.calibration import probability
from detector.letters import visible
from detector.method import parts
from detector.method.judge import GuidedPolicy, Judgment
from detector.models.local import Classifier
from detector.policies import Policy

# The classifier is reluctant to call a rule's statement true. This moves its even odds to where it flagged about one
# everyday comment in twenty, on the training splits of HateCheck and the YouTube Spam Collection.
_RELUCTANCE = 2.0
_PART_CHARS = 1000  # Within the 512 tokens of the smallest such models, beside a rule.
_MOST_FOREIGN = 2  # Letters. A shrug or a unit has one or two, and a word more.


@dataclass(frozen=True)
class EntailmentRater:
    """It asks about each rule, so a policy with no rules gets no score."""

    classifier: Classifier
    reads_guidance = reads_context = asks_together = False

    async def name(self) -> str:
        return f"{self.classifier.name} on rules"

    async def sees_pictures(self) -> bool:
        return False

    async def score(self, content: Content, policies: Sequence[GuidedPolicy]) -> Sequence[Judgment]:
        text = visible(content.words)
        if sum(map(_is_foreign, text)) > _MOST_FOREIGN:
            raise Unjudgeable("unreadable_script", "the classifier reads only Latin letters")
        return await together(self._judgment(text, guided.policy) for guided in policies)

    async def _judgment(self, text: str, policy: Policy) -> Judgment:
        if not policy.rules:
            return Judgment.unexplained(self.classifier.name, "benign", None)
        # The classifier does best on the first, which only a rule that begins with a verb makes a sentence of.
        statements = [f"This post {rule.text[0].lower()}{rule.text[1:]}" for rule in policy.rules]
        statements += [f"This post breaks this rule: {rule.text}" for rule in policy.rules]

        async def ask(part: Content) -> float:
            return max(await self.classifier.log_odds(part.text, statements))

        reading = await parts.read(Content(text), _PART_CHARS, 1, ask, float)
        score = float(probability(reading.worst + _RELUCTANCE))
        return Judgment.unexplained(self.classifier.name, "harmful" if score >= 0.5 else "benign", score)


def _is_foreign(letter: str) -> bool:
    """Letters in boxes and circles count, which no normal form takes apart."""
    name = unicodedata.name(letter, "")
    return not name.startswith(("LATIN", "MODIFIER")) and (letter.isalpha() or " LETTER " in name)
