"""The workflows behind `import patmd`, the commands and the routes. They print nothing, and raise PatmdError."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from detector.errors import BadInput, Unavailable, UsageError
from detector.live.recorder import Delivery
from detector.messages import LABELS, MAX_NOTE_CHARS, Label, Post, Review
from detector.store import answers, reports
from detector.store.cases import Case
from detector.store.ledger import Arrival
from kb_sync.calibration.targets import Targets
from kb_sync.cases import erasure
from kb_sync.files import decisions
from kb_sync.files.decisions import DecisionFile
from kb_sync.files.options import FileOptions, Reject, usable
from kb_sync.files.posts import Row, read_posts
from kb_sync.reviews import settling
from kb_sync.reviews.sender_check import EDITED
from kb_sync.reviews.undo import Selection
from ops.desk import statements, stories
from ops.monitoring import status
from ops.monitoring.status import Status
from ops.results import Calibrated, Imported, Reported, Reviewed, Statement, Verdicts, Withdrawn
from ops.settings import Settings, resolve
from ops.wiring import Parts, open_parts

LabelledPosts = str | Path | Iterable[tuple[Post, Label]]
"""A labelled file's path, or posts with their labels."""
OnReject = Callable[[Reject], None]
LONGEST_REPORTER = 200


@dataclass(frozen=True, kw_only=True)
class Erased:
    """What was removed, or in a dry run would be, and what is beyond our reach."""

    dry_run: bool
    found: bool
    """False if nothing at all was kept of the posts and authors that were named."""
    not_found: list[str]
    """Those of the named ids under which the store has nothing."""
    posts: list[str]
    cases: int
    verdicts: int
    reviews: int
    cached_answers: int
    reports: int
    """Those that the authors made. They still count, with no name and no reason."""
    replies: list[str]
    """Other posts, which lose their copy of an erased one and what a model wrote about them."""
    contents_shared_with_other_posts: int
    pending: list[str]
    """What couldn't be finished yet, and what finishes it."""
    remains_in_kafka: dict[str, Any]


async def erase(parts: Parts, post_ids: list[str], author_ids: list[str], dry_run: bool = False) -> Erased:
    topics, folder = parts.settings.kafka.topics, parts.settings.data_dir
    gone = await (erasure.preview if dry_run else erasure.erase)(parts.database, post_ids, author_ids)
    subjects = [*gone.post_ids, *gone.replies]
    cached = await asyncio.to_thread(answers.about, folder, subjects, author_ids, gone.originals, bool(gone.notes))
    pending = []
    if not dry_run:
        await asyncio.to_thread(answers.forget, folder, cached)
        pending = await _clear_remains(parts)
    in_store = len(gone.unknown) < len(post_ids) + len(author_ids)
    return Erased(
        dry_run=dry_run,
        found=bool(in_store or gone.replies or cached),
        not_found=gone.unknown,
        posts=gone.post_ids,
        cases=gone.cases,
        verdicts=gone.verdicts,
        reviews=gone.reviews,
        cached_answers=len(cached),
        reports=gone.reports,
        replies=sorted(gone.replies),
        contents_shared_with_other_posts=gone.shared_contents,
        pending=pending,
        remains_in_kafka={
            "posts": [source.model_dump() for source in gone.sources],
            "verdicts": {
                "topic": topics.verdicts,
                "keys": gone.post_ids,
                "keys_quoting_a_pattern": sorted(gone.quoted_by),
            },
            "other_topics": [topics.reviews, topics.dead_letters],
        },
    )


async def _clear_remains(parts: Parts) -> list[str]:
    """Empties the write-ahead log and updates the index. Returns what couldn't be done yet."""
    pending = []
    if not await parts.database.forget_deleted():
        pending.append("SQLite's write-ahead log is held by a long reader: run this again to empty it.")
    try:
        await parts.index().catch_up()
        await parts.indexer.finder.index.catch_up(adding=False)
    except Unavailable as error:
        pending.append(f"The index drops the vectors when it is next used, as it can't be now: {error}")
    return pending


@asynccontextmanager
async def open(settings: Settings | str | Path | None = None, **overrides: Any) -> AsyncIterator["Moderator"]:
    """Opens the store, and closes it and the models afterwards.

    `settings` is a settings file, by default the one that the commands read, or a whole `Settings`. Keyword arguments
    override single settings, as in `open(policies=["hateful"], judge={"url": url})`.
    """
    async with open_parts(resolve(settings, overrides)) as parts:
        yield Moderator(parts)


class Moderator:
    """Judges posts and learns from reviews. Get one from `open`. Its methods may run concurrently on one event loop.

    Each raises Unavailable while the store, the index or a model is down, and can then be called again.
    """

    def __init__(self, parts: Parts, has_chores: bool = False) -> None:
        """With `has_chores`, a running sidecar does what follows from a review, and no call waits for that."""
        self._parts, self._has_chores = parts, has_chores

    async def judge(self, post: Post, *, record: bool = True, folder: Path | None = None) -> Verdicts:
        """Gives a verdict for each policy, and keeps it in the ledger unless `record` is false.

        An image may be a path only if `folder` says where paths start. What can't be seen gets at least `review`.
        """
        parts = self._parts
        if not record:
            return Verdicts(await parts.recorder.preview(post, await parts.threads.load(post, folder)))
        outcome = await parts.recorder.judge(Delivery(post, Arrival.now(), folder=folder))
        if self._has_chores or not outcome.verdicts:
            return Verdicts(outcome.verdicts, outcome.skipped)
        for reply in outcome.replies:
            await parts.rejudger.if_more_is_seen(reply)
        reviewed = await parts.inbox.retry()
        if reviewed:
            await self._follow_reviews()
        if reviewed or outcome.replies:
            return Verdicts(await parts.database.read(parts.ledger.latest, outcome.verdicts))
        return Verdicts(outcome.verdicts)

    async def review(self, review: Review) -> Reviewed:
        """Stores a moderator's decision, settles the post's copies, and has a pattern written if we were wrong.

        A review of a post that isn't known yet waits for it. Raises BadInput if the policy is unknown.
        """
        taken = await self._parts.inbox.submit(review, Arrival.now())
        if not self._has_chores:
            await self._follow_reviews()
        is_silent = review.label == "benign" and not (taken.verdict or taken.reason)
        if is_silent and taken.case and await self._is_outdated(taken.case):
            taken = replace(taken, reason=f"{EDITED}, so this decides only the earlier edit")
        return Reviewed.of(taken)

    async def undo_reviews(
        self, reviewer: str, *, since: datetime | None = None, until: datetime | None = None, dry_run: bool = False
    ) -> list[Withdrawn]:
        """Withdraws the reviewer's decisions in that range, as `patmd reviews undo` does. The newest comes first."""
        since, until = (time and time.replace(tzinfo=time.tzinfo or UTC) for time in (since, until))
        undone = await self._parts.undoer.undo(Selection(reviewer, since, until), None, dry_run)
        if undone and not (dry_run or self._has_chores):
            await self._follow_reviews()
        return [*map(Withdrawn.of, undone)]

    async def report(self, post_id: str, *, reporter: str | None = None, reason: str | None = None) -> Reported:
        """Puts the post in the review queue, whatever its verdict. A report that comes before its post waits for it."""
        if len(reporter or "") > LONGEST_REPORTER or len(reason or "") > MAX_NOTE_CHARS:
            raise BadInput(f"a reporter has at most {LONGEST_REPORTER} characters, and a reason {MAX_NOTE_CHARS:,}")
        parts = self._parts
        why_not = await parts.database.write(reports.add, parts.ledger, post_id, "report", reporter or "", reason)
        return Reported(queued=why_not is None, reason=why_not)

    async def explain(self, post_id: str) -> dict[str, Any]:
        """The post's story, as `patmd explain --json` prints it. Raises BadInput if the store lacks the post."""
        story = await self._parts.database.read(stories.story, self._parts.ledger, post_id)
        return story.model_dump()

    async def statement(self, post_id: str) -> Statement:
        """Why the post is treated as it is, fit to send to its author. Raises BadInput if the ledger lacks it."""
        parts = self._parts
        return await parts.database.read(statements.statement, parts.ledger, parts.policies, post_id)

    async def import_cases(
        self,
        source: LabelledPosts,
        *,
        policy: str | None = None,
        patterns: bool = True,
        precedent: bool = False,
        limit: int | None = None,
        options: FileOptions | None = None,
        on_reject: OnReject | None = None,
    ) -> Imported:
        """Makes cases of labelled posts, as `patmd kb import` does. Repeated, it goes on from where it stopped."""
        policies, rejects, options = self._parts.policies, _Rejects(on_reject), options or FileOptions()
        rows: Iterable[Row | Reject]
        if isinstance(source, str | Path):
            rows = file = DecisionFile(Path(source), options, policies, policy)
            folder: Path | None = file.folder
        else:
            rows, folder = decisions.settle(_rows(source, policies.one(policy).name)), options.images
        chosen = list(islice(usable(rows, rejects.add), limit))
        stored = await self._parts.importer.add_rows(chosen, policies, folder, precedent)
        results = list(usable(stored, rejects.add))
        unwritten = [each.case.id for each in results if patterns and each.case and each.case.lacks_pattern]
        written, failed = await self._parts.pattern_writer.write_all(unwritten)
        counts = Counter[str](each.outcome for each in results)
        return Imported(**counts, rejected=rejects, patterns_written=written, patterns_failed=failed)

    async def calibrate(
        self,
        sample: LabelledPosts | None = None,
        *,
        policy: str | None = None,
        limit: int = 300,
        options: FileOptions | None = None,
        on_reject: OnReject | None = None,
        screen: float | None = None,
        quick: float | None = None,
        precision: float | None = None,
        prevalence: float | None = None,
        reviews_per_day: int | None = None,
        posts_per_day: int | None = None,
        dry_run: bool = False,
        force: bool = False,
    ) -> Calibrated:
        """Learns how to weigh the cases and the judge, as `patmd calibrate` does with the flags of these names.

        From `screen` to `posts_per_day`, None keeps the last calibration's choice, and 0 turns it off. The default
        sample is the imported cases and the reviewed flags and audits. Raises BadInput if it has too few of a label.
        The result's `passes` says whether it goes live, which takes a test against what is in force, or `force`.
        """
        targets = Targets(
            screen=screen,
            quick=quick,
            precision=precision,
            prevalence=prevalence,
            reviews_per_day=reviews_per_day,
            posts_per_day=posts_per_day,
        )
        chosen, calibrator, rejects = self._parts.policies.one(policy), self._parts.calibrator(), _Rejects(on_reject)
        given, options = None, replace(options or FileOptions(), policy=chosen.name)
        if isinstance(sample, str | Path):
            file = read_posts(Path(sample), options, labelled=True)
            given = await calibrator.embed(list(usable(file, rejects.add)), file.folder)
        elif sample is not None:
            given = await calibrator.embed(list(usable(_rows(sample, chosen.name), rejects.add)), options.images)
        labelled = None if given is None else list(usable(given, rejects.add))
        figures = await self._parts.refitter().calibrate(chosen, targets, limit, labelled, dry_run, force)
        return Calibrated(**figures, rejected=rejects)

    async def status(self) -> Status:
        """How each enabled policy is doing, and what to do next, as `patmd status` tells it."""
        return await status.gather(self._parts)

    async def erase(self, *, posts: Iterable[str] = (), authors: Iterable[str] = (), dry_run: bool = False) -> Erased:
        """Removes the posts, and all of the authors', from the store, the index and the answer cache, for good.

        With `dry_run` it says what would go, and changes nothing. The result's `found` is false if nothing was kept.
        """
        post_ids, author_ids = ([ids] if isinstance(ids, str) else [*map(str, ids)] for ids in (posts, authors))
        if not (post_ids or author_ids):
            raise UsageError("name the posts or the authors to erase")
        return await erase(self._parts, post_ids, author_ids, dry_run)

    async def _is_outdated(self, case: Case) -> bool:
        parts = self._parts
        verdicts = await parts.database.read(settling.verdicts_under, parts.ledger, case.post_id, case.policy)
        return bool(verdicts) and verdicts[-1].content_hash != case.content_hash

    async def _follow_reviews(self) -> None:
        """The review is stored by now. What an outage keeps from being done stays queued, for a later call."""
        for work in (
            self._parts.settler.settle_next,
            self._parts.pattern_writer.write_queued,
            self._parts.sweeper.sweep_next,
        ):
            with suppress(Unavailable):
                while await work():
                    pass


class _Rejects(list[Reject]):
    def __init__(self, tell: OnReject | None) -> None:
        self._tell = tell

    def add(self, reject: Reject) -> None:
        self.append(reject)
        if self._tell:
            self._tell(reject)


def _rows(labelled: Iterable[tuple[Post, Label]], policy: str) -> Iterator[Row | Reject]:
    for number, (post, label) in enumerate(labelled, 1):
        if label in LABELS:
            yield Row(number, post, label, post.model_dump(), policy)
        else:
            yield Reject(number, f"the label {label!r} is neither 'benign' nor 'harmful'", post.model_dump())
