"""How a verdict is decided and written. Stages report a ruling, a score or holds, and `decide` alone picks the action.

docs/decisions.md shows the same table, and a test keeps the two alike.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from detector.content import Content
from detector.evidence import scoring
from detector.evidence.authority import OwnRuling, Precedent, Ruling
from detector.evidence.findings import Evidence
from detector.evidence.scoring import Score, Scored
from detector.holds import EDITED_AFTER_REMOVAL, Hold, waits
from detector.messages import Action, Label, Post, Problem, Verdict
from detector.method.judge import Judgment
from detector.method.rerank import Reminders
from detector.policies import Policy
from detector.quick.look import Cut
from detector.settings import ThresholdSettings
from detector.store.cases import WHOLE_POST

_MOST_HOLDS = 20
_MOST_IN_AN_ERROR = 5
_EMPTY = Problem(code="empty", message="the post has no text and no image")
_EDITED = Hold(EDITED_AFTER_REMOVAL, "the post has changed since it was removed, and no harm was found in it now")
_EVIDENCE = ("judge", "tree", "patterns", "guidance_id", "error")


def decide(ruling: Ruling | None, score: Score | None, holds: Sequence[Hold]) -> Action:
    """`holds` leaves out those that the ruling's person was shown. A post with no ruling and no score is held."""
    doubted = {hold.doubts for hold in holds}
    if ruling == Ruling("harmful", "post"):
        return "block"
    if ruling == Ruling("harmful", "content"):
        return "review" if "ruling" in doubted else "block"
    if ruling and not holds:
        return "allow"
    if score and score.blocks:
        return "review" if "score" in doubted else "block"
    if score and score.label == "benign" and not holds:
        return "allow"
    return "review"


def unknown_fields(post: Post) -> list[str]:
    return [f"unknown field {name[:100]!r} was ignored" for name in post.unknown_fields[:20]]


@dataclass(frozen=True)
class VerdictBuilder:
    """Builds the verdict on one post under one policy. It has a method for each stage that can end the work."""

    post: Post
    content: Content
    policy: Policy | str
    """A name stands for a policy that this worker doesn't know."""
    unread: tuple[Problem, ...] = ()
    """What was loaded, but the judge can't read."""
    noticed: tuple[Hold, ...] = ()
    """The holds that aren't an unseen part."""

    @property
    def policy_name(self) -> str:
        return self.policy if isinstance(self.policy, str) else self.policy.name

    @property
    def policy_version(self) -> str:
        return "" if isinstance(self.policy, str) else self.policy.version

    @property
    def holds(self) -> list[Hold]:
        """All that were found so far. No shortcut takes a post that has any."""
        return [*map(Hold.of, (*self.content.unseen, *self.unread)), *self.noticed]

    def held(self, *holds: Hold) -> Self:
        return replace(self, noticed=(*self.noticed, *holds))

    def by_judge(
        self,
        judgment: Judgment,
        reminders: Reminders,
        evidence: Evidence | None,
        thresholds: ThresholdSettings,
        warnings: Sequence[str] = (),
        guidance_id: str | None = None,
    ) -> Verdict:
        assert isinstance(self.policy, Policy)
        if judgment.parts > 1:
            warnings = [*warnings, f"judged in {judgment.parts} parts, of which the worst decides"]
        scored = scoring.by_judge(judgment, evidence, self.policy, thresholds, self.content.words)
        verdict = self._scored(scored, "judge", reminders.revision, judgment.opinion.rule)
        details = {
            "judge": judgment.opinion,
            "tree": list(reminders.tree),
            "patterns": list(reminders.patterns),
            "calibration_id": evidence.calibration.id if evidence else None,
            "guidance_id": guidance_id,
            "warnings": [*verdict.warnings, *dict.fromkeys(warnings)],
        }
        return verdict.model_copy(update=details)

    def by_cases(self, evidence: Evidence, thresholds: ThresholdSettings) -> Verdict:
        assert isinstance(self.policy, Policy)
        scored = scoring.by_cases(evidence, self.policy, thresholds, self.content.words)
        verdict = self._scored(scored, "screen" if evidence.screens else "prior", evidence.revision)
        return verdict.model_copy(update={"calibration_id": evidence.calibration.id})

    def by_quick_look(self, model: str, score: float, cut: Cut, revision: int, guidance_id: str | None) -> Verdict:
        rationale = (
            f"Plainly benign at a quick look: {model} gave it a score of {score:.2g}, under the cut of {cut.below:.2g}"
        )
        if cut.most_lost:
            lost = "the whole method's flags" if cut.is_learned else "harmful posts"
            rationale += f", which loses at most {scoring.percent(cut.most_lost)} of {lost}"
        rationale += ". No analysis was written."
        verdict = self._scored(Scored(Score("benign", score), rationale), "quick", revision)
        return verdict.model_copy(update={"guidance_id": guidance_id})

    def by_learned_screen(self, score: float, most_lost: float, revision: int) -> Verdict:
        rationale = (
            "Plainly benign by the screen: it is like many posts that the judge allowed, and unlike those that it "
            f"flagged. The shortcuts lose at most {scoring.percent(most_lost)} of its flags. No model read it."
        )
        return self._scored(Scored(Score("benign", score), rationale), "screen", revision)

    def by_precedent(self, precedent: Precedent) -> Verdict:
        case, ruling = precedent.case, precedent.ruling
        holds = [*self.holds, *precedent.holds]
        rationale = scoring.of_precedent(precedent)
        verdict = self._verdict(ruling, None, holds, "precedent", rationale, precedent.revision)
        return self._labelled(verdict, ruling.label, case.broken_rule).model_copy(update={"precedent_case_id": case.id})

    def by_moderator(self, own: OwnRuling, judged: Verdict | None = None) -> Verdict:
        """`judged` is what was found in the post as it now is. That counts only if no one has seen this edit."""
        case, holds = own.case, list(self.noticed)
        note = f": {case.note}" if case.note else "."
        decided = "to remove this post" if case.policy == WHOLE_POST else f"that this post is {case.label}"
        rationale = f"A moderator decided {decided}{note}"
        details: dict[str, object] = {}
        if not own.edit_was_seen:
            rationale = f"The post has changed since it was removed, and stays blocked. {rationale}"
            if not (judged and _finds_harm(judged)):
                found = map(Hold.of, judged.holds if judged else ())
                holds = list(dict.fromkeys([_EDITED, *found]))
            if judged:
                details = {name: getattr(judged, name) for name in _EVIDENCE}
        verdict = self._verdict(own.ruling, None, holds, "moderator", rationale, case.revision)
        verdict = verdict.model_copy(update=details)
        return verdict if case.policy == WHOLE_POST else self._labelled(verdict, case.label, case.broken_rule)

    def by_error(self, problem: Problem | None, revision: int) -> Verdict:
        """For a post that couldn't be judged. With no problem given, it is that nothing could be seen."""
        unseen = self._unseen()
        error = problem or unseen or _EMPTY
        holds = self.holds if error is unseen else [Hold.of(error), *self.holds]
        verdict = self._verdict(None, None, holds, "error", f"Not judged: {error.message}.", revision)
        return verdict.model_copy(update={"error": error})

    def _scored(self, scored: Scored, decided_by: str, revision: int, rule: str | None = None) -> Verdict:
        score, rationale, unseen = scored.score, scored.rationale, self._unseen()
        holds = [*self.holds, *scored.holds]
        for hold in self.noticed:
            rationale = _held(hold, rationale)
        if unseen and score.label == "benign":  # That says nothing of the whole post, so it gets no label.
            rationale = f"Part of the post went unseen ({unseen.message}). Of the rest: {rationale}"
            return self._verdict(None, score, holds, "error", rationale, revision).model_copy(update={"error": unseen})
        verdict = self._verdict(None, score, holds, decided_by, rationale, revision)
        return self._labelled(verdict, score.label, rule).model_copy(update={"score": score.value, "error": unseen})

    def _unseen(self) -> Problem | None:
        """All the unseen parts, as a verdict's `error` gives them."""
        problems = (*self.content.unseen, *self.unread)
        if not problems:
            return None
        message = "; ".join(problem.message for problem in problems[:_MOST_IN_AN_ERROR])
        if len(problems) > _MOST_IN_AN_ERROR:
            message += f"; and {len(problems) - _MOST_IN_AN_ERROR} more"
        return Problem(code=problems[0].code, message=message)

    def _labelled(self, verdict: Verdict, label: Label, rule_id: str | None) -> Verdict:
        rule = self.policy.rule(rule_id) if label == "harmful" and isinstance(self.policy, Policy) else None
        broken = {"rule": rule.id, "severity": rule.severity} if rule else {}
        return verdict.model_copy(update={"label": label, **broken})

    def _verdict(
        self,
        ruling: Ruling | None,
        score: Score | None,
        holds: Sequence[Hold],
        decided_by: str,
        rationale: str,
        revision: int,
    ) -> Verdict:
        return Verdict(
            id=uuid.uuid4().hex,
            post_id=self.post.id,
            author=self.post.author,
            content_hash=self.content.hash,
            policy=self.policy_name,
            policy_version=self.policy_version,
            action=decide(ruling, score, holds),
            holds=_listed(holds),
            decided_by=decided_by,
            rationale=rationale,
            kb_revision=revision,
            warnings=[*unknown_fields(self.post), *self.content.warnings],
            meta=self.post.meta,
        )


def with_hold(verdict: Verdict, hold: Hold) -> Verdict:
    """For a hold that is noticed after the post was judged. It doubts nothing, so a block stays as it is."""
    if verdict.action == "block":
        return verdict
    score = Score(verdict.label, verdict.score) if verdict.label else None
    holds = [hold, *map(Hold.of, verdict.holds)]
    changes = {
        "action": decide(None, score, holds),
        "holds": _listed(holds),
        "rationale": _held(hold, verdict.rationale),
    }
    return verdict.model_copy(update=changes)


def _held(hold: Hold, rationale: str) -> str:
    return f"A moderator should look, as {hold.message}. {rationale}"


def _finds_harm(verdict: Verdict) -> bool:
    """A moderator's verdict on an edit that no one has seen keeps what was found: it waits if that was no harm."""
    return not waits(verdict) if verdict.decided_by == "moderator" else verdict.label == "harmful"


def _listed(holds: Sequence[Hold]) -> list[Problem]:
    """Past the limit, only the first of each code, so that a post with many broken files has a short verdict."""
    listed: list[Problem] = []
    for hold in holds:
        if len(listed) < _MOST_HOLDS or all(each.code != hold.code for each in listed):
            listed.append(Problem(code=hold.code, message=hold.message))
    return listed
