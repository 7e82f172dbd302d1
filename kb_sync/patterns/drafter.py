"""The teacher distils a policy's corrections into a few clarifications, which are then tried on newer decisions."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from pydantic import BaseModel, field_validator

from detector import prompts, telemetry
from detector.concurrency import with_progress
from detector.decision import decide
from detector.errors import BadInput, Unavailable, Unjudgeable
from detector.evidence.scoring import judges_label, unweighed
from detector.messages import LABELS, Label, Opinion, Post
from detector.method import judge, pattern
from detector.method.retrieval import LIVE, View
from detector.models import slots
from detector.models.protocol import Model, Question, TooLong, record, token_limit, words
from detector.pipeline import Detector
from detector.policies import Policy
from detector.settings import ThresholdSettings
from detector.store import cases, contents, guidance, policy_versions, revisions, scores, statistics, tasks
from detector.store.answers import Usage, current_usage
from detector.store.cases import Case
from detector.store.database import Database
from detector.store.guidance import FixedGuidebook, Guidance
from detector.telemetry import logger
from kb_sync.calibration.promotion import Standing
from kb_sync.calibration.refitter import Refitter
from kb_sync.calibration.trial import FEWEST_TESTED, Contest
from kb_sync.patterns.approval import LONGEST, MOST, MOST_TESTED, TESTED_SHARE, clarifications_in, following

log = logger(__name__)

_FEWEST_RIGHT = 3  # Of each label. Among corrections alone, guidance that flips everything would look perfect.

FEWEST_DECISIONS = 10
_MOST_JUDGED = 300
_MOST_READ = 5000
_MOST_LESSONS = 60
_POST_CHARS, _REMARK_CHARS = 500, 200
_QUOTATION = 6  # Words in a row.
_BETWEEN_DRAFTS, _AFTER_FAILURE = timedelta(days=1), timedelta(hours=1)


@dataclass(frozen=True)
class Answered:
    case: Case
    opinion: Opinion

    @property
    def truth(self) -> Label:
        return self.case.label

    @property
    def is_right(self) -> bool:
        return self.opinion.label == self.truth

    def is_right_at(self, threshold: float) -> bool:
        return judges_label(self.opinion, threshold) == self.truth


def best_threshold(answers: Sequence[Answered]) -> float:
    """The threshold on the judge's score that makes the fewest mistakes. Of several, the nearest to a half."""
    candidates = sorted((step / 100 for step in range(1, 100)), key=lambda each: abs(each - 0.5))
    return max(candidates, key=lambda threshold: sum(each.is_right_at(threshold) for each in answers))


def by_judge_alone(
    pairs: Sequence[tuple[Answered, Answered]], policy: Policy, thresholds: ThresholdSettings
) -> Contest:
    """Each pair is one post's answer without the draft, and with it. The oldest comes first."""
    drawn = [pair for pair in pairs if pair[0].case.chance]
    is_fair = len(drawn) >= FEWEST_TESTED
    pairs = drawn if is_fair else pairs
    tested = [before.case for before, _ in pairs]
    before, after = (
        np.array([decide(None, unweighed(pair[side].opinion, policy, thresholds), ()) for pair in pairs])
        for side in (0, 1)
    )
    harmful = np.array([case.label == "harmful" for case in tested], bool)
    counts = np.array([1 / case.chance if is_fair and case.chance else 1 for case in tested], float)
    return Contest([case.id for case in tested], harmful, before, after, counts, np.arange(len(tested)))


def summed_up(contest: Contest) -> dict[str, Any]:
    trial, names = contest.trial(), np.array(contest.names, str)
    doubt = trial.doubt
    for label, of_label in zip(LABELS, (~contest.harmful, contest.harmful), strict=True):
        if not doubt and np.sum(contest.was_right & of_label) < _FEWEST_RIGHT:
            doubt = f"too few of the posts are {label} ones that are right now, so it can't be seen to break any"
    cases = {"fixed_cases": names[contest.fixed].tolist(), "broken_cases": names[contest.broken].tolist()}
    return vars(trial) | cases | {"recommended": doubt is None, "doubt": doubt}


def by_threshold(answers: Sequence[Answered], threshold: float) -> dict[str, Any]:
    """What moving the judge's threshold would do, with no guidance. It was fitted on other posts."""
    return {
        "threshold": threshold,
        "fixed": sum(each.is_right_at(threshold) and not each.is_right for each in answers),
        "broken": sum(each.is_right and not each.is_right_at(threshold) for each in answers),
    }


class _Written(BaseModel):
    clarifications: list[str]

    @field_validator("clarifications", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


@dataclass(frozen=True)
class _Lesson:
    case: Case
    text: str
    reasoning: str
    note: str


@dataclass(frozen=True)
class GuidanceDrafter:
    database: Database
    teacher: Model
    detector: Detector
    """The paper's method alone, so that a trial shows what the draft does to the judge."""
    refitter: Refitter
    ledger: str
    """The one that its model calls are counted in."""
    at_once: int

    async def draft(self, policy: Policy) -> Guidance:
        """Stores a draft with its trial, and applies nothing. Raises BadInput if there is too little to learn from."""
        with telemetry.collected() as calls, telemetry.step("guidance", [policy.name]):
            written = await self._tried_draft(policy)
        await self.database.write(statistics.add, self.ledger, [replace(call, step="guidance") for call in calls])
        await self.database.write(policy_versions.remember, [policy])
        await self.database.write(guidance.add, written)
        return written

    async def _tried_draft(self, policy: Policy) -> Guidance:
        revision = (await self.database.read(revisions.head)).revision
        decided = await self.database.read(cases.newest_decided, policy, revision, _MOST_READ)
        # Of a post's edits and copies only the newest stays, so that none is both taught and tested.
        decided = _distinct(_distinct(decided, "fingerprint"), "post_id")
        if len(decided) < FEWEST_DECISIONS:
            raise BadInput(
                f"version {policy.version} of {policy.name} has {len(decided)} decided posts, and guidance takes at "
                f"least {FEWEST_DECISIONS} to write and test: send reviews, or use `patmd kb import`"
            )
        count = min(MOST_TESTED, round(TESTED_SHARE * len(decided)))
        newest, older = decided[:count], decided[count:]
        current = await self.database.read(guidance.in_force, policy.name, policy.version)
        view = LIVE.hiding(case.id for case in newest)

        answers = await self._answers("Finding mistakes", policy, older[:_MOST_JUDGED], current, view)
        clarifications = await self._write(policy, await self._lessons(older, answers), current)
        written = Guidance(policy.name, policy.version, clarifications, await self.teacher.name())

        before = await self._answers("Judging without it", policy, newest, current, view)
        after = await self._answers("Judging with it", policy, newest, written, view)
        pairs = [(answer, after[case_id]) for case_id, answer in reversed(before.items()) if case_id in after]
        moved = by_threshold(list(before.values()), best_threshold(list(answers.values())))
        trial = await self._trial(await self.refitter.standing(policy), written, pairs)
        return replace(written, trial=trial | {"threshold_alone": moved})

    async def _trial(self, now: Standing, written: Guidance, pairs: list[tuple[Answered, Answered]]) -> dict[str, Any]:
        """With the calibration that would follow it, if one is in force."""
        for side in (0, 1):  # Both saw the same patterns, which an answer from the time of the post didn't.
            await self.database.write(scores.put, {pair[side].case.id: pair[side].opinion for pair in pairs})
        found = await following(self.refitter, now, written, {before.case.id for before, _ in pairs})
        if found:
            return await asyncio.to_thread(summed_up, found.contest) | {"calibrated": True}
        thresholds = self.detector.thresholds_of(now.policy)
        trial = summed_up(by_judge_alone(pairs, now.policy, ThresholdSettings() if now.status else thresholds))
        if now.calibration:
            doubt = "the calibration would lapse, as too few flags and audits have been reviewed to refit it"
            trial |= {"recommended": False, "doubt": doubt}
        return trial | {"calibrated": False}

    async def draft_if_due(self, corrections: int) -> None:
        """Drafts for each enabled policy that has that many corrections since its last draft. One worker does it."""
        for policy in self.detector.policies.enabled:
            drafts = await self.database.read(guidance.drafts, policy.name)
            last = max((each.drafted_at for each in drafts if each.policy_version == policy.version), default=None)
            if await self.database.read(cases.corrections_since, policy, last) < corrections:
                continue
            if task := await tasks.claim(self.database, "guidance", policy.name):
                with slots.at(slots.Urgency.BACKGROUND):
                    pause = await tasks.while_leased(self.database, task, self._draft_unasked(policy))
                await self.database.write(tasks.postpone, task, datetime.now(UTC) + pause)

    async def _draft_unasked(self, policy: Policy) -> timedelta:
        """Returns how long to wait before the next."""
        try:
            written = await self.draft(policy)
        except Exception as error:  # A draft is never worth a worker.
            cause = str(error) if isinstance(error, BadInput | Unavailable) else type(error).__name__
            log.warning("no guidance was drafted", policy=policy.name, cause=cause)
            return _AFTER_FAILURE
        log.info("guidance awaits approval: see `patmd policy show`", policy=policy.name, guidance_id=written.id)
        return _BETWEEN_DRAFTS

    async def _answers(
        self, what: str, policy: Policy, decided: Sequence[Case], given: Guidance | None, view: View
    ) -> dict[str, Answered]:
        """By case id, the judge's answer under that guidance. It sees no pattern of the hidden cases or of its own."""
        detector = replace(self.detector, guidebook=FixedGuidebook(given))

        async def answer(case: Case) -> Answered | None:
            content = await self.database.read(contents.load, case.content_hash)
            if not (content and content.is_whole):  # The moderator may have seen more than the judge can.
                return None
            post = Post(id=case.post_id, text="", author=case.author)
            current_usage.set(Usage(post))
            twins = await self.database.read(cases.twins, case)
            [verdict] = await detector.verdicts(post, content, [policy.name], view.hiding(twins))
            return Answered(case, verdict.judge) if verdict.judge else None

        return {each.case.id: each for each in await with_progress(what, answer, decided, self.at_once) if each}

    async def _lessons(self, older: list[Case], answers: dict[str, Answered]) -> list[_Lesson]:
        """The judge's mistakes, misses and false alarms in turn, and then other decisions that have a note."""
        wrong = {case.id: case.wrong_rationale for case in older if case.wrong_rationale}
        wrong |= {case_id: each.opinion.analysis for case_id, each in answers.items() if not each.is_right}
        by_label = ([case for case in older if case.id in wrong and case.label == label] for label in LABELS)
        mistakes = [case for case in chain(*zip_longest(*by_label)) if case]
        noted = [case for case in older if case.id not in wrong and case.remark]
        chosen = [*mistakes, *noted][:_MOST_LESSONS]
        if not chosen:
            raise BadInput(
                "the judge agrees with every older decision and none has a note, so there is nothing to teach"
            )
        texts = await self.database.read(contents.words, {case.content_hash for case in chosen})
        return [
            _Lesson(
                case,
                texts.get(case.content_hash, "")[:_POST_CHARS],
                wrong.get(case.id, "")[:_REMARK_CHARS],
                (case.remark or "")[:_REMARK_CHARS],
            )
            for case in chosen
        ]

    async def _write(self, policy: Policy, lessons: list[_Lesson], current: Guidance | None) -> list[str]:
        """Guidance outlives erasures, so a clarification that quotes a post is dropped, as is a garbled one."""
        known = current.clarifications if current else []
        prompt = prompts.render("guidance", policy=policy, clarifications=known, lessons=lessons, most=MOST)
        listed = {"type": "array", "items": words(LONGEST, shortest=20), "minItems": 1, "maxItems": MOST}
        schema = record(clarifications=listed)
        question = Question((), prompt, schema, _Written, token_limit(MOST * LONGEST))
        try:
            answer = await self.teacher.ask(question)
        except Unjudgeable as error:
            if isinstance(error, TooLong) and len(lessons) > 1:
                return await self._write(policy, lessons[: len(lessons) // 2], current)
            raise BadInput(f"the teacher wrote no guidance ({error.code}): check the `teacher` settings") from None
        written = clarifications_in("\n".join(judge.tidy(each, LONGEST) for each in answer.fields["clarifications"]))
        usable = [each for each in written if len(each) <= LONGEST and not pattern.has_stray_syntax(each)]
        usable = [each for each in usable if not any(_quotes(each, lesson.text) for lesson in lessons)]
        if not usable:
            raise BadInput("all that the teacher wrote was garbled or quoted a post: name a stronger `teacher`")
        return usable[:MOST]


def _quotes(clarification: str, post: str) -> bool:
    """A short post counts if it is there whole. One of a word or two is just a term."""
    length = len(pattern.WORD.findall(post))
    return length > 3 and pattern.repeats_any(clarification, [post], min(length, _QUOTATION))


def _distinct(decided: list[Case], field: str) -> list[Case]:
    first: dict[object, Case] = {}
    for case in decided:
        first.setdefault(getattr(case, field), case)
    return list(first.values())
