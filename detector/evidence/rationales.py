"""Putting the evidence into words. A rationale names cases, and never quotes them: they may be erased."""

import re
from collections import Counter

from detector.authority import Precedent
from detector.evidence.findings import Evidence
from detector.evidence.nearest import Neighbour
from detector.messages import Label
from detector.method.judgment import Judgment

_NEAREST = 5
_WORD = re.compile(r"[^\W\d_]{4,30}")  # Shorter words seldom tell anything.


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


def of_cases(evidence: Evidence, text: str) -> str:
    said = f"By the labelled cases, the chance that it is harmful is {percent(evidence.score(None))}"
    if evidence.screens and (screen := evidence.calibration.screen):
        said += f", low enough for the screen, which loses at most {percent(screen.most_lost)} of harmful posts"
    return f"{said}. No model read it.{_likeness(evidence, evidence.label(None), text)}"


def of_judgment(judgment: Judgment, evidence: Evidence, text: str) -> str:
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


def of_standing_flag(judgment: Judgment, reason: str) -> str:
    return f"{judgment.rationale} The labelled cases would allow it, but a moderator should look, as {reason}."


def percent(share: float) -> str:
    """No estimate is certain, so it never says 0% or 100%."""
    if not 0.001 <= share <= 0.99:
        return "over 99%" if share > 0.5 else "under 0.1%"
    return f"{share:.0%}" if share >= 0.02 else f"{share:.1%}"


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
