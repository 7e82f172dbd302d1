"""A post's score under a policy: what the judge and the labelled cases come to, and the holds that they raise."""

from dataclasses import dataclass

from detector.decision import CASES_DISAGREE, Hold, Score
from detector.evidence import rationales
from detector.evidence.findings import Evidence
from detector.messages import Label
from detector.method.judgment import Judgment
from detector.policies import Policy
from detector.settings import ThresholdSettings

_POLICY_ASKS = "the policy asks for that when they disagree"


@dataclass(frozen=True)
class Scored:
    score: Score
    rationale: str
    holds: tuple[Hold, ...] = ()


def by_judge(
    judgment: Judgment, evidence: Evidence | None, policy: Policy, thresholds: ThresholdSettings, text: str
) -> Scored:
    """With no evidence the judge alone decides. The cases overrule it only where they know better."""
    opinion = judgment.opinion
    may_block = opinion.score is not None and policy.may_block(opinion.rule)
    block_from = thresholds.block if may_block else None
    if evidence is None:
        return _by_judge_alone(judgment, thresholds.review, block_from)

    label = evidence.label(opinion)
    policy_asks = _POLICY_ASKS if policy.review_disagreements else None
    if opinion.label == "harmful" and label == "benign":
        reason = evidence.why_flag_stands(opinion) or policy_asks
        if reason:
            score = Score("harmful", evidence.threshold(opinion), block_from)
            hold = _disagreement("the labelled cases would allow what the model flagged", reason)
            return Scored(score, rationales.of_standing_flag(judgment, reason), (hold,))

    holds: tuple[Hold, ...] = ()
    if opinion.label == "benign" and label == "harmful":
        reason = evidence.unlike or policy_asks
        if reason:
            holds = (_disagreement("only the labelled cases flag it", reason),)
    score = Score(label, evidence.score(opinion), block_from)
    return Scored(score, rationales.of_judgment(judgment, evidence, text), holds)


def by_cases(evidence: Evidence, policy: Policy, thresholds: ThresholdSettings, text: str) -> Scored:
    block_from = thresholds.block if policy.may_block(None) else None
    score = Score(evidence.label(None), evidence.score(None), block_from)
    return Scored(score, rationales.of_cases(evidence, text))


def _by_judge_alone(judgment: Judgment, review_from: float | None, block_from: float | None) -> Scored:
    opinion, rationale = judgment.opinion, judgment.rationale
    label: Label = opinion.label
    if review_from is not None and opinion.score is not None:
        label = "harmful" if opinion.score >= review_from else "benign"
        if label != opinion.label:
            side = "reaches" if label == "harmful" else "is under"
            rationale += f" Its score of {opinion.score:.2f} {side} the review threshold of {review_from:g}."
    return Scored(Score(label, opinion.score, block_from), rationale)


def _disagreement(what: str, reason: str) -> Hold:
    return Hold(CASES_DISAGREE, f"{what}, and {reason}", doubts="score")
