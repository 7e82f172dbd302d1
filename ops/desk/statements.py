"""The statement of reasons: why a post is treated as it is, in words that are fit to send to its author."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from pathlib import Path

import jinja2

from detector.errors import NotFound
from detector.evidence import authority
from detector.live import rulings
from detector.messages import BY_STRICTNESS, Verdict
from detector.policies import Policies
from detector.store import actions, policy_versions
from detector.store.database import Connection
from detector.store.ledger import Ledger
from ops.desk.stories import PostRecord, record
from ops.results import Ground, Statement

_WORDING = jinja2.Template(
    Path(__file__).with_name("statement.j2").read_text("utf-8"), undefined=jinja2.StrictUndefined, trim_blocks=True
)


def statement(connection: Connection, ledger: Ledger, policies: Policies, post_id: str) -> Statement:
    """On the post's latest edit, by its strictest verdicts. Raises NotFound."""
    post = record(connection, ledger, post_id)
    acted = [each for each in post.verdicts if not each.shadow]
    if post.verdicts and not acted:
        raise NotFound(f"post {post_id[:100]!r} was judged only in the shadow, so nothing was done to it")
    post = post.model_copy(update={"verdicts": acted})
    if post.deleted:
        post = post.model_copy(update={"verdicts": [*acted, *_unsent(connection, post)]})
    verdicts = [each for each in post.verdicts if each.content_hash == post.content_hash]
    if not verdicts:
        raise NotFound(f"the verdicts on post {post_id[:100]!r} have expired: see ledger.retention_days")
    latest = {each.policy: each for each in post.verdicts}.values()
    action = max((each.action for each in latest), key=BY_STRICTNESS.index)
    deciding = [each for each in latest if each.action == action]
    names = {each.policy for each in deciding}
    label = {"allow": "benign", "block": "harmful"}.get(action)
    standing = [each for each in post.reviews if each.stands and each.label == label]
    by_people = [each for each in standing if each.policy in names and each.content_hash == post.content_hash]
    if not by_people and any(each.decided_by == "moderator" for each in deciding):
        by_people = standing  # A removal of another edit, or of the post as a whole.
    # A copy that is blocked because of another post was found, and decided, by a machine.
    flags = [each for each in verdicts if each.action != "allow" and each.decided_by != "moderator"]
    accusing = [each for each in deciding if action != "allow" and each.label == "harmful"]
    facts = {
        "post_id": post_id,
        "action": action,
        "decided_at": (max if action == "allow" else min)(_since(post, each) for each in deciding),
        "grounds": [_ground(connection, policies, each) for each in accusing],
        "automated_detection": any(each.policy in names for each in flags),
        "automated_decision": not by_people,
    }
    circumstances = {
        "was_blocked": any(each.action == "block" for each in post.verdicts),
        "is_copy": all(each.decided_by == "precedent" for each in deciding),
        "is_unseen": any(each.error for each in deciding),
        "is_deleted": post.deleted,
    }
    return Statement(**facts, text=_WORDING.render(facts | circumstances).strip())


def _unsent(connection: Connection, post: PostRecord) -> Iterator[Verdict]:
    """A deleted post gets no new verdict but a block. These are what an approval or an undo would have given it."""
    said = rulings.of_post(connection, post.id)
    for name, last in {each.policy: each for each in post.verdicts}.items():
        own = said.ruling(name, last.content_hash, last.policy_version)
        ours = [each for each in post.verdicts if each.policy == name and each.decided_by != "moderator"]
        if own and not own.is_removal and last.action != "allow":
            approval = {"action": "allow", "label": "benign", "decided_by": "moderator"}
            yield last.model_copy(update=approval | {"judged_at": own.review.reviewed_at})
        elif not own and ours and last.decided_by == "moderator":
            undone_at = max((each.reviewed_at for each in post.reviews), default=last.judged_at)
            yield ours[-1].model_copy(update={"judged_at": undone_at})


def _since(post: PostRecord, last: Verdict) -> datetime:
    """Since when the post has had that action under that policy. A withdrawn approval is no break in a block."""
    by_case = groupby(sorted(post.reviews, key=lambda each: each.case_id), key=lambda each: each.case_id)
    upheld = {review.label for _, own in by_case for review in authority.upheld(own)}
    since = last.judged_at
    for each in reversed([each for each in post.verdicts if each.policy == last.policy]):
        if each.action == last.action:
            since = each.judged_at
        elif last.action == "allow" or each.decided_by != "moderator" or each.label in upheld:
            break
    return since


def _ground(connection: Connection, policies: Policies, verdict: Verdict) -> Ground:
    """A file can be edited with no new version, so the time of the verdict tells which wording applied."""
    name, version = verdict.policy, verdict.policy_version
    stored = [(each, seen) for each, seen in policy_versions.history(connection, name) if each.version == version]
    in_use = [each for each, seen in stored if seen <= verdict.judged_at]
    policy = in_use[-1] if in_use else stored[0][0] if stored else policies.find(name)
    if not policy or policy.version != version:
        raise NotFound(f"the wording of version {version!r} of {name!r} isn't stored, so it can't be quoted")
    rule = policy.rule(actions.cited_rule(connection, verdict))
    return Ground(
        policy=name,
        policy_version=version,
        definition=policy.definition.strip(),
        rule=rule.text if rule else None,
        exceptions=rule.exceptions if rule else [],
    )
