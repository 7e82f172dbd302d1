"""How far a review reaches: the policies that it is about, and the posts that it settles."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from detector import authority, letters
from detector.content import Content
from detector.decision import Ruling, decide, waits
from detector.messages import LABELS, Label, Verdict
from detector.policies import Policy
from detector.store import cards, cases, contents, decisions, precedents, reports, reviews, revisions
from detector.store.cases import WHOLE_POST
from detector.store.database import Connection
from detector.store.ledger import Ledger
from detector.store.precedents import RankedCase
from detector.store.reviews import StoredReview
from kb_sync.reviews import own_post

_HAS_STOOD = timedelta(days=1)


def policies_answered(
    connection: Connection, ledger: Ledger, review: StoredReview, content_hash: str, has_reason: bool
) -> list[str]:
    """The policies under which a review that names none is stored. WHOLE_POST, if it is among them, comes last."""
    if review.label is None:
        earlier = reviews.of_post(connection, review.post_id)
        theirs = {each.policy for each in earlier if review.reviewer in (None, each.reviewer)}
        return [*sorted(theirs - {WHOLE_POST}), WHOLE_POST]
    verdicts = own_post.verdicts_under(connection, ledger, review.post_id, WHOLE_POST)
    verdicts = [each for each in verdicts if each.content_hash == content_hash]

    if review.label == "benign":
        latest = {each.policy: each for each in verdicts}.values()
        waiting = [each for each in latest if waits(each) or cards.place(connection, each.id) is not None]
        # An approval on a ground of the platform's own says nothing of harm that was found under a policy.
        blocked = [each for each in latest if each.action == "block" and not (has_reason and each.label)]
        return [*sorted({each.policy for each in (*waiting, *blocked)}), WHOLE_POST]

    ours = {each.policy: each for each in verdicts if each.decided_by != "moderator"}.values()
    flags = [each for each in ours if each.label == "harmful"]
    if has_reason or len(flags) != 1:
        return [WHOLE_POST]
    others_wait = any(waits(each) or each.audit for each in ours if each not in flags)
    return [flags[0].policy, WHOLE_POST] if others_wait else [flags[0].policy]


@dataclass(frozen=True)
class EverydayText:
    """A few words that many have posted, such as "ok". Removing one such post says nothing of the others."""

    copy: str
    """The id of another author's post, which has stood for over a day."""
    lead_was_asked: bool


def everyday_text(
    connection: Connection, ledger: Ledger, policy: str, post_id: str, content: Content, rank: int
) -> EverydayText | None:
    """None if a removal of that authority settles the post's copies, as usual. So does the answer of the asked lead."""
    if content.sources or not letters.is_a_few_words(content.text):
        return None
    verdicts = own_post.verdicts_under(connection, ledger, post_id, policy)
    ours = [each for each in verdicts if each.content_hash == content.hash and each.decided_by != "moderator"]
    if not ours or ours[-1].label != "benign":
        return None
    questions = reports.questions_about(connection, ledger.name, content.wording)
    if any(each.is_open and (each.post_id == post_id or rank > 0) for each in questions):
        return None
    since = datetime.now(UTC) - _HAS_STOOD
    copy = precedents.allowed_copy(connection, ledger.name, policy, content, (post_id, ours[-1].author), since)
    return EverydayText(copy, lead_was_asked=bool(questions)) if copy else None


def ask_a_lead(connection: Connection, ledger: Ledger, policy: str, everyday: EverydayText) -> None:
    """One copy gets a card for the leads. Whatever they decide on it settles the rest."""
    if not everyday.lead_was_asked:
        reason = (
            f"A moderator removed a post with these words under {policy}, but other authors' copies have stood for "
            "over a day. Harmful blocks every copy, and benign lets them stay."
        )
        reports.add(connection, ledger, everyday.copy, "escalation", reports.PATMD, reason)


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
    has_ruling = verdict.decided_by == "moderator" or decisions.behind(connection, own) is not None
    for label in LABELS:
        if label == "harmful" and everyday_text(connection, ledger, policy.name, verdict.post_id, content, rank):
            continue
        ours = RankedCase("", label, policy.version, head + 1, rank, datetime.now(UTC))
        if authority.among_copies([*others, ours], policy.version) == (ours, None):
            action = decide(Ruling(label, "content"), None, [])
            changed = precedents.count_changed(connection, ledger.name, policy.name, content.fingerprint, action)
            counts[label] = max(1, changed + (has_ruling or verdict.action == action))  # Else it is among them.
    return counts
