"""A post as people are shown it: its content, and its story for moderators."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from detector import jsontext, telemetry
from detector.content import Content
from detector.errors import BadInput, NotFound
from detector.messages import Label, Message, Problem, Relation, Verdict
from detector.policies import Policies
from detector.store import cases, contents, histories, reviews, tasks
from detector.store.database import Connection
from detector.store.histories import SomePosts, StoredReport, StoredVerdict
from detector.store.ledger import Ledger, read_body
from detector.store.reviews import StoredReview
from detector.waiting import LEAD_AUTHORITY
from kb_sync.reviews.lookup import reach

log = telemetry.logger(__name__)

REPORTS_SHOWN = 10
_COPIES_SHOWN = 50
_DID = {"allow": "allowed it", "review": "sent it to review", "block": "blocked it"}
_UNREADABLE = Problem(code="unreadable", message="this verdict is damaged, or its `meta` is too deep to be sent")


class OwnContent(Message):
    text: str
    speech: str
    lettering: str
    pictures: list[str]
    """Their routes."""
    seconds: list[float | None]
    """For each, how far into its video or animation it appears. None for a still."""


class ShownContext(Message):
    relation: Relation
    post_id: str | None
    content: OwnContent | None
    """None if it isn't known."""


class ShownContent(OwnContent):
    context: list[ShownContext]


@dataclass(frozen=True, kw_only=True)
class ShownReview(StoredReview):
    stands: bool
    content_hash: str | None


class Lesson(Message):
    case_id: str
    post_id: str
    label: Label
    corrected: bool
    """Whether a moderator's review gave it that label, and not a file."""


class PostRecord(Message):
    """Once its verdicts have expired, a reviewed post still has its content and reviews."""

    id: str
    author: str | None
    deleted: bool
    content_hash: str | None
    content: ShownContent
    verdicts: list[Verdict]
    reviews: list[ShownReview]
    precedents: dict[str, StoredReview]
    """By a verdict's id, the review of another post that it follows."""
    lessons: dict[str, list[Lesson]]
    """By a verdict's id, the cases that its judge was shown, as they were then. Erased ones are left out."""
    reports: list[StoredReport]
    copies: SomePosts


class Event(Message):
    time: datetime
    who: str
    policy: str | None
    what: str
    why: str | None
    source_post: str | None = None
    lessons: list[Lesson] = []
    """The cases whose patterns or notes the judge was shown."""


class Story(PostRecord):
    events: list[Event]
    """The oldest first."""


class Appeal(Story):
    settles: dict[str, dict[Label, int]]
    """By policy and label, how many posts a lead's review would decide."""
    settled: dict[str, int]
    """By policy, how many posts have their verdict from this one."""
    settling: bool
    """Whether its copies have yet to follow a decision."""


def shown_content(connection: Connection, content_hash: str | None) -> ShownContent:
    context = [
        ShownContext(**vars(link), content=own_content(connection, link.shown) if link.shown else None)
        for link in contents.links(connection, content_hash)
    ]
    return ShownContent(**dict(own_content(connection, content_hash)), context=context)


def sendable(stored: StoredVerdict) -> Verdict:
    """One verdict that can't be read, or written as JSON, must not hide the others. Its columns then stand in."""
    try:
        verdict = read_body(stored.body)
        jsontext.loads(jsontext.dumps({"items": [{"verdicts": [verdict.model_dump()]}]}))
    except (BadInput, ValueError, TypeError, RecursionError) as error:
        verdict = stored.by_columns
        log.warning("a stored verdict can't be shown whole", verdict_id=verdict.id, cause=type(error).__name__)
        holds = [Problem(code=hold.code, message=_UNREADABLE.message) for hold in verdict.holds]
        return verdict.model_copy(update={"holds": holds, "error": _UNREADABLE})
    return verdict


def record(connection: Connection, ledger: Ledger, post_id: str) -> PostRecord:
    """Raises NotFound, as the functions below do."""
    verdicts = [sendable(each) for each in histories.verdicts(connection, ledger.name, post_id)]
    own = cases.of_posts(connection, [post_id])
    if not (verdicts or own):
        raise NotFound(f"the ledger has no post {post_id[:100]!r}: it may have expired or been erased")
    state = ledger.states(connection, [post_id])[post_id]
    standing = {case.review_id for case in own}
    edits = {case.id: case.content_hash for case in own}
    content_hash = verdicts[-1].content_hash if verdicts else own[-1].content_hash
    cited = [each for each in verdicts if each.precedent_case_id]
    precedents = {each.id: reviews.behind(connection, each.precedent_case_id, each.kb_revision) for each in cited}
    return PostRecord(
        id=post_id,
        author=state.author or next((case.author for case in own), None),
        deleted=state.deleted,
        content_hash=content_hash,
        content=shown_content(connection, content_hash),
        verdicts=verdicts,
        reviews=[
            ShownReview(**vars(each), stands=each.id in standing, content_hash=edits.get(each.case_id))
            for each in reviews.of_post(connection, post_id)
        ],
        precedents={key: review for key, review in precedents.items() if review},
        lessons={each.id: _lessons(connection, each) for each in verdicts if each.patterns},
        reports=histories.reports(connection, ledger.name, post_id, REPORTS_SHOWN),
        copies=histories.copies(connection, ledger, post_id, content_hash, _COPIES_SHOWN),
    )


def story(connection: Connection, ledger: Ledger, post_id: str) -> Story:
    post = record(connection, ledger, post_id)
    events = [*_judgments(post), *map(_review, post.reviews), *map(_report, post.reports)]
    return Story(**dict(post), events=sorted(events, key=lambda event: event.time))


def for_an_appeal(connection: Connection, ledger: Ledger, policies: Policies, post_id: str) -> Appeal:
    found = story(connection, ledger, post_id)
    settles, settled = {}, {}
    for name, verdict in {each.policy: each for each in found.verdicts}.items():
        if policy := policies.find(name):
            settles[name] = reach(connection, ledger, policy, verdict, LEAD_AUTHORITY)
            settled[name] = reviews.resting_on(connection, cases.case_id(name, post_id, verdict.content_hash))
    fingerprints = contents.fingerprints(connection, filter(None, [found.content_hash])).values()
    settling = any(tasks.copies_are_settling(connection, each) for each in fingerprints)
    return Appeal(**dict(found), settles=settles, settled=settled, settling=settling)


def _judgments(post: PostRecord) -> Iterator[Event]:
    shown = None
    for verdict in post.verdicts:
        if shown not in (None, verdict.content_hash):
            what = "edited it, or more of it could be seen"
            yield Event(time=verdict.judged_at, who="its author", policy=None, what=what, why=None)
        shown = verdict.content_hash
        yield _judgment(verdict, post.precedents.get(verdict.id), post.lessons.get(verdict.id, []))


def _judgment(verdict: Verdict, ruling: StoredReview | None, lessons: list[Lesson]) -> Event:
    event = partial(Event, time=verdict.judged_at, policy=verdict.policy)
    did = f"would have {_DID[verdict.action]}, but for the shadow" if verdict.shadow else _DID[verdict.action]
    if verdict.decided_by == "moderator":
        waits = " ".join(_sentence(hold.message) for hold in verdict.holds)
        return event(who="patmd", what=f"{did}, following the review", why=waits or None)
    why = " ".join([verdict.rationale, *map(_sentence, verdict.warnings)])
    if ruling:
        did += f", as a copy of post {ruling.post_id}, which {ruling.reviewer or 'a moderator'} marked {ruling.label}"
        return event(who="patmd", what=did, why=why, source_post=ruling.post_id)
    did += f" under the rule {verdict.rule}" if verdict.rule else ""
    return event(who=f"patmd ({verdict.decided_by})", what=did, why=why, lessons=lessons)


def _lessons(connection: Connection, verdict: Verdict) -> list[Lesson]:
    shown = cases.with_ids(connection, [each.case_id for each in verdict.patterns], verdict.kb_revision)
    return [
        Lesson(case_id=case.id, post_id=case.post_id, label=case.label, corrected=bool(case.review_id))
        for case in shown
        if case.status != "erased"
    ]


def _review(review: ShownReview) -> Event:
    did = "had their decision withdrawn"
    if review.label:
        did = f"marked it {review.label}"
        did += f" under the rule {review.rule}" if review.rule else ""
        did += f", with authority {review.authority}" if review.authority else ""
        did += "" if review.stands else " (this doesn't stand)"
    policy = None if review.policy == cases.WHOLE_POST else review.policy
    return Event(
        time=review.reviewed_at, who=review.reviewer or "a moderator", policy=policy, what=did, why=review.note
    )


def _report(report: StoredReport) -> Event:
    did = "reported it" if report.kind == "report" else "passed it to a lead"
    return Event(time=report.reported_at, who=report.reporter or "someone", policy=None, what=did, why=report.reason)


def _sentence(warning: str) -> str:
    return f"{warning[:1].upper()}{warning[1:]}."


def own_content(connection: Connection, content_hash: str | None) -> OwnContent:
    content = contents.without_pictures(connection, [content_hash]).get(content_hash, Content())
    seconds = contents.picture_times(connection, content_hash)
    routes = [contents.picture_route(content_hash, position) for position in range(len(seconds))]
    return OwnContent(
        text=content.text, speech=content.speech, lettering=content.lettering, pictures=routes, seconds=seconds
    )
