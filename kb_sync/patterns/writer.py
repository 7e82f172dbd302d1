"""The teacher writes cases' trees and patterns, and each new pattern is tried on nearby cases."""

from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass, replace

from detector import telemetry
from detector.concurrency import together, with_progress
from detector.content import Content
from detector.errors import Unavailable, Unjudgeable
from detector.evidence.nearest import NearestCases
from detector.messages import LABELS, TreePath
from detector.method.judge import GuidedPolicy, Judge, ModelJudge
from detector.method.pattern import flaw_of, write_pattern
from detector.method.rerank import cite
from detector.method.retrieval import LIVE, PreparedPost
from detector.models import slots
from detector.models.encoders import Encoders
from detector.models.protocol import Model
from detector.policies import Policies, Policy
from detector.settings import CheckSettings, MethodSettings
from detector.store import cases, contents, revisions, statistics, tasks
from detector.store.cases import Case
from detector.store.database import Connection, Database
from detector.telemetry import logger

log = logger(__name__)

_NEARBY = 0.4  # Further off, a post is seldom shown this pattern.
_CLEARLY_HURTS = 3  # Broken less fixed.

BY_PERSON = "person"


@dataclass(frozen=True)
class PatternChecker:
    nearest: NearestCases
    encoders: Encoders
    judge: Judge
    settings: CheckSettings

    async def checked(self, case: Case, content: Content, policy: Policy) -> Case:
        """The case with its counts, held if its pattern clearly hurts. Raises Unavailable."""
        if not (self.settings.cases and (case.review_id or self.settings.imports)):
            return case
        trials = await together(self._try(case, other, policy) for other in await self._nearby(case, content, policy))
        tried = [trial for trial in trials if trial]
        fixed, broken = tried.count((False, True)), tried.count((True, False))
        counts = {"tried": len(tried), "fixed": fixed, "broken": broken}
        return replace(case, checked=counts, held=broken - fixed >= _CLEARLY_HURTS)

    async def _nearby(self, case: Case, content: Content, policy: Policy) -> list[Case]:
        """Never the case itself or a duplicate, on which its own pattern would look too good."""
        hidden = await self.nearest.database.read(cases.twins, case)
        prepared = PreparedPost(content, self.encoders, self.judge, LIVE.hiding(hidden))
        async with aclosing(prepared):
            neighbours = await self.nearest.find(prepared, policy)
        near = [each.case for each in neighbours if each.closeness >= _NEARBY]
        by_label = ([each for each in near if each.label == label] for label in LABELS)
        return [each for some in by_label for each in some[: self.settings.cases]]

    async def _try(self, case: Case, other: Case, policy: Policy) -> tuple[bool, bool] | None:
        """Whether the judge is right about the other case without the pattern, and with it."""
        content = await self.nearest.database.read(contents.load, other.content_hash)
        if not content or (content.pictures and not await self.judge.sees_pictures()):
            return None
        without, with_pattern = GuidedPolicy(policy), GuidedPolicy(policy, patterns=[cite(case)])
        try:
            [bare], [shown] = await together(self.judge.score(content, [each]) for each in (without, with_pattern))
        except Unjudgeable:
            return None
        return bare.opinion.label == other.label, shown.opinion.label == other.label


@dataclass(frozen=True)
class PatternWriter:
    database: Database
    teacher: Model
    policies: Policies
    settings: MethodSettings
    checker: PatternChecker | None
    ledger: str
    """The one that its model calls are counted in."""
    at_once: int
    """How many patterns the teacher is asked for together."""

    async def write(self, case_id: str, rewrite: bool = False) -> Case | None:
        """Gives the case its tree and pattern, and returns it as it then is. Raises Unjudgeable or Unavailable."""
        case = await self.database.read(cases.get, case_id)
        content = await self.database.read(contents.load, case.content_hash) if case else None
        if not (case and content and (case.lacks_pattern or rewrite)):
            return await self.database.write(_finish, case_id, None, None)
        if not (policy := self.policies.find(case.policy)):
            raise Unjudgeable("unknown_policy", self.policies.describe_unknown(case.policy))
        with telemetry.collected() as calls, telemetry.step("pattern", [policy.name]):
            written = await self._written(case, content, policy, rewrite)
        await self.database.write(statistics.add, self.ledger, calls)
        return await self.database.write(_finish, case_id, case, written)

    async def _written(self, case: Case, content: Content, policy: Policy, rewrite: bool) -> Case:
        categories = self.policies.categories([policy.name], self.settings.categories)
        tree = () if rewrite else await self.database.read(_known_tree, case, categories)
        tree = tree or tuple(await ModelJudge(self.teacher, self.settings).tree(content, categories))
        pattern = await write_pattern(
            self.teacher, content, tree, policy, case.label, self.settings, case.wrong_rationale, case.remark
        )
        written = replace(case.with_pattern(pattern, await self.teacher.name()), tree=tree)
        if flaw := flaw_of(pattern, policy):
            log.warning("a pattern is held for a person to edit", case_id=case.id, cause=flaw)
            return replace(written, held=True)
        with telemetry.step("check", [policy.name]):
            return await self.checker.checked(written, content, policy) if self.checker else written

    async def write_all(self, case_ids: Iterable[str], rewrite: bool = False) -> tuple[int, dict[str, str]]:
        """Returns how many patterns were written, and by case id why the others weren't. Raises Unavailable."""
        failures = {}

        async def written(case_id: str) -> bool:
            try:
                case = await self.write(case_id, rewrite)
            except Unjudgeable as error:
                failures[case_id] = str(error)
                return False
            return bool(case and case.pattern)

        results = await with_progress("Writing patterns", written, list(dict.fromkeys(case_ids)), 2 * self.at_once)
        return sum(results), failures

    async def write_queued(self) -> int:
        """Writes the patterns of some queued corrections, and returns how many there were. Raises Unavailable."""
        leased = await self.database.write(tasks.lease_patterns, self.policies.names, self.at_once)
        with slots.at(slots.Urgency.BACKGROUND):
            await together(map(self._write_leased, leased))
        return len(leased)

    async def _write_leased(self, task: tasks.Task) -> None:
        case_id = task.key
        try:
            case = await tasks.while_leased(self.database, task, self.write(case_id))
            log.info("pattern written", case_id=case_id, checked=case and case.checked, held=bool(case and case.held))
        except Unavailable:
            raise
        except Exception as error:  # Left in the queue, the case would fail every worker in turn.
            cause = error.code if isinstance(error, Unjudgeable) else type(error).__name__
            log.warning("no pattern was written; `patmd kb elicit` tries again", case_id=case_id, cause=cause)
            await self.database.write(tasks.remove, "pattern", case_id)


def _known_tree(connection: Connection, case: Case, categories: list[str]) -> tuple[TreePath, ...]:
    """One tree a post, shared by all the policies that have its categories."""
    same = cases.with_content(connection, case.content_hash, limit=50)
    fitting = (each for each in same if all(path.category in categories for path in each.tree))
    return next((each.tree for each in (case, *fitting) if each.tree), ())


def _finish(connection: Connection, case_id: str, before: Case | None, written: Case | None) -> Case | None:
    """Stores the pattern, unless the case was relabelled, edited or retired while the model wrote."""
    revisions.lock(connection)
    case = cases.get(connection, case_id)
    unchanged = case and before and (case.label, case.pattern, case.status) == (before.label, before.pattern, "active")
    # An erasure of its parent calls the pattern off, as the model may have retold that post.
    called_off = case and before and before.wants_pattern and not case.wants_pattern
    if case and written and unchanged and not called_off:
        case = case.with_pattern(written.pattern, written.written_by)
        case = cases.put(connection, replace(case, tree=written.tree, checked=written.checked, held=written.held))
    if not (case and case.lacks_pattern):
        tasks.remove(connection, "pattern", case_id)
    return case
