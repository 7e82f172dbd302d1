"""A post's score under a policy: what the judge and the labelled cases come to, and the holds that they raise."""

from dataclasses import dataclass

from detector.decision import CASES_DISAGREE, Hold, Score
from detector.evidence import rationales
from detector.evidence.findings import Evidence
from detector.messages import Label, Opinion
from detector.method.judgment import Judgment
from detector.policies import Policy
from detector.settings import ThresholdSettings

_POLICY_ASKS = "the policy asks for that when they disagree"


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
        return _by_judge_alone(judgment, thresholds.review, _block_from(judgment.opinion, policy, thresholds))
    weighed = weigh(judgment.opinion, evidence, policy, thresholds)
    if weighed.why_flag_stands:
        rationale = rationales.of_standing_flag(judgment, weighed.why_flag_stands)
    else:
        rationale = rationales.of_judgment(judgment, evidence, text)
    return Scored(weighed.score, rationale, weighed.holds)


def by_cases(evidence: Evidence, policy: Policy, thresholds: ThresholdSettings, text: str) -> Scored:
    return Scored(weigh(None, evidence, policy, thresholds).score, rationales.of_cases(evidence, text))


def weigh(opinion: Opinion | None, evidence: Evidence, policy: Policy, thresholds: ThresholdSettings) -> Weighed:
    """The scoring rule of a calibrated policy, for live posts and for a calibration's held-out ones alike.

    With no opinion the cases alone give the score. They overrule a judge only where they know better.
    """
    block_from = _block_from(opinion, policy, thresholds)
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


def _block_from(opinion: Opinion | None, policy: Policy, thresholds: ThresholdSettings) -> float | None:
    """A label with no number never blocks, however the cases weigh it."""
    if opinion and opinion.score is None:
        return None
    rule = opinion.rule if opinion else None
    return thresholds.block if policy.may_block(rule) else None


def judges_label(opinion: Opinion, review_from: float | None) -> Label:
    """With no calibration. A review threshold outranks the judge's own label, where there is a score to compare."""
    if review_from is None or opinion.score is None:
        return opinion.label
    return "harmful" if opinion.score >= review_from else "benign"


def _by_judge_alone(judgment: Judgment, review_from: float | None, block_from: float | None) -> Scored:
    opinion, rationale = judgment.opinion, judgment.rationale
    label = judges_label(opinion, review_from)
    if label != opinion.label:
        side = "reaches" if label == "harmful" else "is under"
        rationale += f" Its score of {opinion.score:.2f} {side} the review threshold of {review_from:g}."
    return Scored(Score(label, opinion.score, block_from), rationale)


def _disagreement(what: str, reason: str) -> Hold:
    return Hold(CASES_DISAGREE, f"{what}, and {reason}", doubts="score")
