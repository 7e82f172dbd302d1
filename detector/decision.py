"""From evidence to a verdict."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from detector.content import Content
from detector.messages import Action, Label, Post, Problem, Verdict
from detector.method.guidance import Guidance
from detector.method.judgment import Judgment
from detector.settings import ThresholdSettings

MODERATOR_ACTIONS: dict[Label, Action] = {"benign": "allow", "harmful": "block"}


@dataclass(frozen=True)
class Subject:
    """What a verdict is about. Its methods are the ways to decide."""

    post: Post
    content: Content
    policy: str
    policy_version: str

    def by_judge(
        self, judgment: Judgment, guidance: Guidance, thresholds: ThresholdSettings, warnings: Sequence[str] = ()
    ) -> Verdict:
        opinion, unseen = judgment.opinion, self._unseen()
        if judgment.parts > 1:
            warnings = [*warnings, f"judged in {judgment.parts} parts, of which the worst decides"]
        evidence: dict[str, Any] = {"judge": opinion, "tree": list(guidance.tree), "patterns": list(guidance.patterns)}
        if unseen and opinion.label == "benign":
            rationale = f"Part of the post went unseen ({unseen.message}). Of the rest: {judgment.rationale}"
            return self._verdict("review", "error", rationale, guidance.revision, warnings, error=unseen, **evidence)
        sure = thresholds.block is not None and opinion.score is not None and opinion.score >= thresholds.block
        action: Action = "allow" if opinion.label == "benign" else "block" if sure else "review"
        evidence |= {"label": opinion.label, "score": opinion.score, "error": unseen}
        return self._verdict(action, "judge", judgment.rationale, guidance.revision, warnings, **evidence)

    def by_error(self, problem: Problem | None, revision: int) -> Verdict:
        """For a post that couldn't be judged. With no problem given, it is that nothing could be seen."""
        problem = problem or self._unseen() or Problem(code="empty", message="the post has no text and no image")
        return self._verdict("review", "error", f"Not judged: {problem.message}.", revision, error=problem)

    def by_moderator(self, label: Label, note: str | None, revision: int) -> Verdict:
        rationale = f"A moderator decided that this post is {label}{f': {note}' if note else '.'}"
        return self._verdict(MODERATOR_ACTIONS[label], "moderator", rationale, revision, label=label)

    def _unseen(self) -> Problem | None:
        if not (problems := self.content.unseen):
            return None
        more = f"; and {len(problems) - 5} more" if len(problems) > 5 else ""
        return Problem(code=problems[0].code, message="; ".join(problem.message for problem in problems[:5]) + more)

    def _verdict(
        self, action: Action, decided_by: str, rationale: str, revision: int, warnings: Sequence[str] = (), **rest: Any
    ) -> Verdict:
        unknown = [f"unknown field {name[:100]!r} was ignored" for name in self.post.unknown_fields[:20]]
        return Verdict(
            id=uuid.uuid4().hex,
            post_id=self.post.id,
            content_hash=self.content.hash,
            policy=self.policy,
            policy_version=self.policy_version,
            action=action,
            decided_by=decided_by,
            rationale=rationale,
            kb_revision=revision,
            warnings=[*unknown, *self.content.warnings, *dict.fromkeys(warnings)],
            meta=self.post.meta,
            **rest,
        )
