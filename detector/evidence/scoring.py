"""A post's score under a policy: what the judge and the cases come to, the holds that they raise, and the rationale.

A rationale names cases, and never quotes them: they may be erased.
"""

import re
from collections import Counter
from dataclasses import dataclass

from detector.evidence.authority import Precedent
from detector.evidence.findings import Evidence
from detector.evidence.nearest import Neighbour
from detector.holds import CASES_DISAGREE, Hold
from detector.messages import Label, Opinion
from detector.method.judge import Judgment
from detector.policies import Policy
from detector.settings import ThresholdSettings

_POLICY_ASKS = "the policy asks for that when they disagree"
_NEAREST = 5  # Cases that a rationale counts.
_WORD = re.compile(r"[^\W\d_]{4,30}")  # Shorter words seldom tell anything.


@dataclass(frozen=True)
class Score:
    """How likely harm is, by the screen, the quick look or the judge."""

    label: Label
    value: float | None = None
    block_from: float | None = None
    """The block threshold. None where there is none, or the rule that the post breaks may not block."""

    @property
    def blocks(self) -> bool:
        if self.label == "benign" or self.value is None or self.block_from is None:
            return False
        return self.value >= self.block_from


@dataclass(frozen=True)
class Scored:
    score: Score
    rationale: str
    holds: tuple[Hold, ...] = ()


@dataclass(frozen=True)
class Weighed:
    """What the judge's opinion and the cases come to, before it is put into words."""

    score: Score
    holds: tuple[Hold, ...] = ()
    why_flag_stands: str | None = None
    """Set where the cases alone would have allowed what the judge flagged."""


def by_judge(
    judgment: Judgment, evidence: Evidence | None, policy: Policy, thresholds: ThresholdSettings, text: str
) -> Scored:
    """With no evidence the judge alone decides."""
    if evidence is None:
        return _by_judge_alone(judgment, policy, thresholds)
    weighed = weigh(judgment.opinion, evidence, policy, thresholds)
    if weighed.why_flag_stands:
        stands = f"The labelled cases would allow it, but a moderator should look, as {weighed.why_flag_stands}."
        rationale = f"{judgment.rationale} {stands}"
    else:
        rationale = _of_judgment(judgment, evidence, text)
    return Scored(weighed.score, rationale, weighed.holds)


def by_cases(evidence: Evidence, policy: Policy, thresholds: ThresholdSettings, text: str) -> Scored:
    return Scored(weigh(None, evidence, policy, thresholds).score, _of_cases(evidence, text))


def weigh(opinion: Opinion | None, evidence: Evidence, policy: Policy, thresholds: ThresholdSettings) -> Weighed:
    """The scoring rule of a calibrated policy, for live posts and for a calibration's held-out ones alike.

    With no opinion the cases alone give the score. They overrule a judge only where they know better.
    """
    block_from = _block_from(opinion, policy, thresholds) if evidence.calibration.blocks else None
    score = Score(evidence.label(opinion), evidence.score(opinion), block_from)
    if opinion is None or opinion.label == score.label:
        return Weighed(score)

    policy_asks = _POLICY_ASKS if policy.review_disagreements else None
    if opinion.label == "benign":
        reason = evidence.unlike or policy_asks
        holds = (_disagreement("only the labelled cases flag it", reason),) if reason else ()
        return Weighed(score, holds)

    reason = evidence.why_flag_stands(opinion) or policy_asks
    if not reason:
        return Weighed(score)
    hold = _disagreement("the labelled cases would allow what the model flagged", reason)
    return Weighed(Score("harmful", evidence.threshold(opinion), block_from), (hold,), reason)


def unweighed(opinion: Opinion, policy: Policy, thresholds: ThresholdSettings) -> Score:
    """The scoring rule of a policy with no calibration."""
    return Score(judges_label(opinion, thresholds.review), opinion.score, _block_from(opinion, policy, thresholds))


def judges_label(opinion: Opinion, review_from: float | None) -> Label:
    """With no calibration. A review threshold outranks the judge's own label, where there is a score to compare."""
    if review_from is None or opinion.score is None:
        return opinion.label
    return "harmful" if opinion.score >= review_from else "benign"


def of_precedent(precedent: Precedent) -> str:
    case = precedent.case
    copy = "has the same text and images as" if precedent.exact else "is a re-encoded or respelt copy of"
    decided = "a moderator decided" if case.review_id else "an imported label says"
    said = f"This post {copy} case {case.id}, which {decided} is {case.label}."
    if precedent.disputed:
        said += " Another copy was found harmful at the same authority, so a higher one has to decide."
    elif precedent.doubt:
        said += f" That was under version {case.policy_version} of the policy, so a moderator has to decide anew."
    return said


def percent(share: float) -> str:
    """No estimate is certain, so it never says 0% or 100%."""
    if not 0.001 <= share <= 0.99:
        return "over 99%" if share > 0.5 else "under 0.1%"
    return f"{share:.0%}" if share >= 0.02 else f"{share:.1%}"


def _block_from(opinion: Opinion | None, policy: Policy, thresholds: ThresholdSettings) -> float | None:
    """A label with no number never blocks, however the cases weigh it."""
    if opinion and opinion.score is None:
        return None
    rule = opinion.rule if opinion else None
    return thresholds.block if policy.may_block(rule) else None


def _by_judge_alone(judgment: Judgment, policy: Policy, thresholds: ThresholdSettings) -> Scored:
    opinion, rationale = judgment.opinion, judgment.rationale
    score = unweighed(opinion, policy, thresholds)
    if score.label != opinion.label:
        side = "reaches" if score.label == "harmful" else "is under"
        rationale += f" Its score of {opinion.score:.2f} {side} the review threshold of {thresholds.review:g}."
    return Scored(score, rationale)


def _disagreement(what: str, reason: str) -> Hold:
    return Hold(CASES_DISAGREE, f"{what}, and {reason}", doubts="score")


def _of_cases(evidence: Evidence, text: str) -> str:
    said = f"By the labelled cases, the chance that it is harmful is {percent(evidence.score(None))}"
    if evidence.screens and (screen := evidence.calibration.screen):
        said += f", low enough for the screen, which loses at most {percent(screen.most_lost)} of harmful posts"
    return f"{said}. No model read it.{_likeness(evidence, evidence.label(None), text)}"


def _of_judgment(judgment: Judgment, evidence: Evidence, text: str) -> str:
    """An overruled model's argument is left out, as it is for the opposite verdict. It stays in `judge.analysis`."""
    opinion = judgment.opinion
    label = evidence.label(opinion)
    chance = f"the chance that it is harmful is {percent(evidence.score(opinion))}"
    if label == opinion.label:
        return f"{judgment.rationale} With the labelled cases weighed in, {chance}."
    side = "at or over" if label == "harmful" else "under"
    return (
        f"The evidence of the labelled cases overrules the model, which found it {opinion.label}: {chance}, "
        f"{side} the threshold of {percent(evidence.threshold(opinion))}.{_likeness(evidence, label, text)}"
    )


def _likeness(evidence: Evidence, label: Label, text: str) -> str:
    """What a moderator can check: how the most similar posts were labelled, and which of its words they share."""
    nearest = [each for each in evidence.neighbours[:_NEAREST] if each.closeness > 0]
    agreeing = [each for each in nearest if each.case.label == label]
    if not agreeing:
        return f" No single {label} case is close to it, so this rests on its likeness to many."
    first = agreeing[0]
    verb = "is" if len(agreeing) == 1 else "are"
    said = f" Of the {len(nearest)} most similar labelled posts, {len(agreeing)} {verb} {label}."
    if len(nearest) == 1:
        said = f" The one similar labelled post is {label}."
    if words := _telling_words(text, evidence.neighbours, label):
        said += f" Its words {', '.join(f'“{word}”' for word in words)} occur only in the {label} ones nearby."
    reviewed = ", which a moderator decided" if first.case.review_id else ""
    return f"{said} The closest is case {first.case.id}{reviewed} (closeness {first.closeness:.2f})."


def _telling_words(text: str, neighbours: list[Neighbour], label: Label) -> list[str]:
    """The post's own words that nearby cases of that label have, and none of the other label."""
    own, counts = set(_WORD.findall(text.casefold())), Counter[str]()
    for each in neighbours:
        words = set(_WORD.findall(each.text.casefold()))
        if each.case.label == label:
            counts.update(words)
        else:
            own -= words
    return sorted((word for word in own if counts[word]), key=lambda word: (-counts[word], -len(word), word))[:3]
