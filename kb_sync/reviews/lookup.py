"""What a review is about: the post, the edit and the policies, and how many posts it settles."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from detector import letters
from detector.content import Content
from detector.decision import decide
from detector.errors import BadInput
from detector.evidence import authority
from detector.evidence.authority import Ruling
from detector.holds import waits
from detector.letters import normalised
from detector.live import rulings
from detector.messages import LABELS, Label, Post, Review, Verdict
from detector.policies import Policies, Policy
from detector.store import cards, cases, contents, precedents, reports, reviews, revisions
from detector.store.cases import WHOLE_POST
from detector.store.database import Connection
from detector.store.ledger import Arrival, Entry, Ledger, PostState
from detector.store.precedents import RankedCase
from detector.store.reviews import StoredReview
from detector.store.tombstones import EARLIEST_TRUE_TIME
from kb_sync.reviews import settling

_CLOCK_SLACK = timedelta(seconds=2)
_HAS_STOOD = timedelta(days=1)


class PostNotFound(BadInput):
    """The review's post may yet arrive."""

    def __init__(self, review: Review) -> None:
        what = f"verdict {review.verdict_id[:100]!r} of post" if review.verdict_id else "post"
        super().__init__(f"the ledger has no {what} {review.post_id!r}: send its content in the review's `post`")


@dataclass(frozen=True)
class Found:
    content: Content
    author: str | None


def time_of(review: Review, arrival: Arrival) -> tuple[datetime, bool]:
    """When it was made, and whether its clock can be believed. One from the future would outrank every correction."""
    latest = datetime.now(UTC)
    if arrival.time > EARLIEST_TRUE_TIME:
        latest = min(latest, arrival.time)
    claimed = review.reviewed_at or arrival.time
    return min(claimed, latest), claimed <= latest + _CLOCK_SLACK


def find_policy(review: Review, entries: list[Entry], policies: Policies) -> Policy | None:
    """None for a review of the post as a whole. Raises BadInput, or PostNotFound."""
    named = next((entry.verdict.policy for entry in entries if entry.verdict.id == review.verdict_id), None)
    if name := review.policy or (None if review.reason else named):
        if policy := policies.find(name):
            return policy
        raise BadInput(policies.describe_unknown(name))
    if review.rule and len(having := [each for each in policies.enabled if each.has_rule(review.rule)]) == 1:
        return having[0]
    if policies.only and review.label and not review.reason:
        return policies.only
    if review.verdict_id and not (named or review.post):
        raise PostNotFound(review)
    return None


def rule_of(review: Review, policy: Policy | None) -> str | None:
    """Raises BadInput. Tools also send the rule that a post was suspected of, so an approval's is passed over."""
    if not (review.rule and review.label == "harmful"):
        return None
    if policy is None:
        raise BadInput(f"the review names the rule {review.rule[:100]!r}, but not its policy: add `policy`")
    return policy.require_rule(review.rule)


def find_post(connection: Connection, ledger: Ledger, review: Review, policy: str, at: datetime | None) -> Found | None:
    """From the ledger or, once that has let go of the post, from its case. `at` is None if the clock is wrong."""
    entries = ledger.entries(connection, review.post_id)
    known = ledger.states(connection, [review.post_id])[review.post_id]
    content_hash = None
    if review.verdict_id:
        content_hash = next((e.verdict.content_hash for e in entries if e.verdict.id == review.verdict_id), None)
    elif review.retract:
        content_hash = _last_reviewed(connection, review, policy)
    if entries and not (content_hash or review.verdict_id):
        if review.post and _is_ahead(review.post, known):
            return None
        content_hash = _edit_seen(connection, review, entries, at)
    if review.label == "harmful":
        content_hash = _as_last_fetched(entries, content_hash)
    if content := contents.load(connection, content_hash):
        return Found(content, known.author)
    if review.post or entries:
        return None
    own = cases.of_posts(connection, [review.post_id])
    case = max(own, key=lambda each: (each.policy == policy, each.revision), default=None)
    content = contents.load(connection, case.content_hash) if case else None
    return Found(content, case.author) if case and content else None


def _edit_seen(connection: Connection, review: Review, entries: list[Entry], at: datetime | None) -> str:
    """The hash of the edit that a review with no `verdict_id` is about."""
    entries = sorted(entries, key=lambda entry: entry.verdict.judged_at)
    if review.post:
        texts = contents.texts(connection, {entry.verdict.content_hash for entry in entries})
        carried = normalised(review.post.text)
        entries = [e for e in entries if normalised(texts.get(e.verdict.content_hash, "")) == carried] or entries
    seen, newest = None, None
    for entry in entries:
        if entry.posted_at is None:
            continue
        # An edit that seems no newer than the one before it has a wrong clock, or was judged again.
        shown_from = entry.posted_at if newest is None or entry.posted_at > newest else entry.verdict.judged_at
        newest = max(newest or entry.posted_at, entry.posted_at)
        if at and shown_from <= at:
            seen = entry
    # With a wrong clock, nothing says which edit was seen. Only the first is sure to be no newer than the review.
    fallback = entries[0] if review.label == "benign" else entries[-1]
    return (seen or fallback).verdict.content_hash


def _as_last_fetched(entries: list[Entry], content_hash: str | None) -> str | None:
    """An edit that was judged again, once its picture could be had, has a second hash."""
    times = {entry.posted_at for entry in entries if entry.verdict.content_hash == content_hash} - {None}
    same = [entry.verdict for entry in entries if entry.posted_at in times]
    return max(same, key=lambda each: each.judged_at).content_hash if same else content_hash


def _is_ahead(post: Post, known: PostState) -> bool:
    """Whether it is an edit that has yet to reach the ledger."""
    return post.version is not None and known.version is not None and post.version > known.version


def _last_reviewed(connection: Connection, review: Review, policy: str) -> str | None:
    """The edit that a retraction is about: the last on which its reviewer has a decision, if there is one."""
    said = rulings.of_post(connection, review.post_id)
    edits = {case.id: case.content_hash for case in said.cases if policy in (case.policy, WHOLE_POST)}
    earlier = [each for each in said.reviews if each.case_id in edits]
    upheld = [each for each in earlier if each in authority.upheld(said.of_case(each.case_id))]
    theirs = [each for each in upheld if review.reviewer in (None, each.reviewer)]
    chosen = theirs or [each for each in earlier if each.reviewer == review.reviewer] or earlier
    return edits[chosen[-1].case_id] if chosen else None


def policies_answered(
    connection: Connection, ledgers: list[Ledger], review: StoredReview, content_hash: str, has_reason: bool
) -> set[str]:
    """The policies under which a review that names none is stored. It counts for every ledger that has the post."""
    said = rulings.of_post(connection, review.post_id)
    if review.label is None:
        return {each.policy for each in said.reviews if review.reviewer in (None, each.reviewer)}
    verdicts = [
        (ledger.name, each)
        for ledger in ledgers
        for each in settling.verdicts_under(connection, ledger, review.post_id, WHOLE_POST)
        if each.content_hash == content_hash
    ]
    if review.label == "benign":
        latest = {(ledger, each.policy): each for ledger, each in verdicts}.values()
        on_a_card = {each.policy for each in latest if cards.place(connection, each.id) is not None}
        answered = on_a_card | {each.policy for each in latest if each.action != "allow"}
        if has_reason:  # A ground of the platform's own says nothing of harm that was found under a policy.
            answered -= {each.policy for each in latest if each.action == "block" and each.label}
        else:
            answered.update(said.removed_under(content_hash))
        return answered | {WHOLE_POST}

    ours = {(ledger, each.policy): each for ledger, each in verdicts if each.decided_by != "moderator"}.values()
    live = [each for each in ours if not each.shadow] or ours  # Under a shadow policy alone, it would remove nothing.
    flagged = {each.policy for each in live if each.label == "harmful"}
    if has_reason or len(flagged) != 1:
        return {WHOLE_POST}
    others_wait = any(waits(each) or each.audit for each in ours if each.policy not in flagged)
    return flagged | {WHOLE_POST} if others_wait else flagged


@dataclass(frozen=True)
class EverydayText:
    """A few words that many have posted, such as "ok". Removing one such post says nothing of the others."""

    ledger: Ledger
    copy: str
    """The id of another author's post, which has stood for over a day."""
    lead_was_asked: bool


def everyday_text(
    connection: Connection, ledger: Ledger, policy: str, post_id: str, content: Content, rank: int
) -> EverydayText | None:
    """None if a removal of that authority settles the post's copies, as usual. So does the answer of the asked lead."""
    if content.sources or not letters.is_a_few_words(content.text):
        return None
    verdicts = settling.verdicts_under(connection, ledger, post_id, policy)
    # The edit of a removed post has only a moderator's verdict, which waits if it was found benign.
    ours = [each for each in verdicts if each.content_hash == content.hash]
    ours = [each for each in ours if each.decided_by != "moderator" or waits(each)]
    if not ours or not (ours[-1].label == "benign" or ours[-1].decided_by == "moderator"):
        return None
    questions = reports.questions_about(connection, ledger.name, content.wording)
    if any(each.is_open and (each.post_id == post_id or rank > 0) for each in questions):
        return None
    since = datetime.now(UTC) - _HAS_STOOD
    copy = precedents.allowed_copy(connection, ledger.name, policy, content, (post_id, ours[-1].author), since)
    return EverydayText(ledger, copy, lead_was_asked=bool(questions)) if copy else None


def ask_a_lead(connection: Connection, policy: str, everyday: EverydayText) -> None:
    """One copy gets a card for the leads. Whatever they decide on it settles the rest."""
    if not everyday.lead_was_asked:
        reason = (
            f"A moderator removed a post with these words under {policy}, but other authors' copies have stood for "
            "over a day. Harmful blocks every copy, and benign lets them stay."
        )
        reports.add(connection, everyday.ledger, everyday.copy, "escalation", reports.PATMD, reason)


def reach(connection: Connection, ledger: Ledger, policy: Policy, verdict: Verdict, rank: int) -> dict[Label, int]:
    """For each label: how many posts a review of that authority would decide, the verdict's own included."""
    content = contents.load(connection, verdict.content_hash)
    counts = dict.fromkeys(LABELS, 1)
    if not (content and content.is_whole):
        return counts
    head = revisions.head(connection).revision
    own = cases.case_id(policy.name, verdict.post_id, content.hash)
    others = [
        each for each in precedents.ranked(connection, policy.name, content.fingerprint, head) if each.case_id != own
    ]
    has_ruling = verdict.decided_by == "moderator" or reviews.behind(connection, own) is not None
    for label in LABELS:
        if label == "harmful" and everyday_text(connection, ledger, policy.name, verdict.post_id, content, rank):
            continue
        ours = RankedCase("", label, policy.version, head + 1, rank, datetime.now(UTC))
        if authority.among_copies([*others, ours], policy.version) == (ours, None):
            action = decide(Ruling(label, "content"), None, [])
            about = (ledger.name, policy.name, content.fingerprint, action, None if has_ruling else own)
            changed = precedents.count_changed(connection, *about)
            counts[label] = max(1, changed + (has_ruling or verdict.action == action))  # Else it is among them.
    return counts
