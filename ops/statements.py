"""The statement of reasons for a post's author, in the policy's words and ours: never a model's, or a note."""

from pathlib import Path
from typing import Any

import jinja2

from detector.errors import NotFound
from detector.messages import BY_STRICTNESS
from detector.policies import Policies
from detector.store import histories, policy_versions
from detector.store.database import Connection
from detector.store.ledger import Ledger
from ops.results import Ground, Statement

_WORDING = jinja2.Template(
    Path(__file__).with_name("statement.j2").read_text("utf-8"), undefined=jinja2.StrictUndefined, trim_blocks=True
)


def statement(connection: Connection, ledger: Ledger, policies: Policies, post_id: str) -> Statement:
    """On the post's latest edit, by its strictest verdicts."""
    post = histories.post(connection, ledger, post_id)
    verdicts = [each for each in post["verdicts"] if each["content_hash"] == post["content_hash"]]
    if not verdicts:
        raise NotFound(f"the verdicts on post {post_id[:100]!r} have expired: see ledger.retention_days")
    latest = {each["policy"]: each for each in post["verdicts"]}.values()
    action = max((each["action"] for each in latest), key=BY_STRICTNESS.index)
    deciding = [each for each in latest if each["action"] == action]
    names = {each["policy"] for each in deciding}
    label = {"allow": "benign", "block": "harmful"}.get(action)
    standing = [each for each in post["reviews"] if each["stands"] and each["label"] == label]
    by_people = [each for each in standing if each["policy"] in names and each["content_hash"] == post["content_hash"]]
    if not by_people and any(each["decided_by"] == "moderator" for each in deciding):
        by_people = standing  # A removal of another edit, or of the post as a whole.
    # A copy that is blocked because of another post was found, and decided, by a machine.
    flags = [each for each in verdicts if each["action"] != "allow" and each["decided_by"] != "moderator"]
    facts = {
        "post_id": post_id,
        "action": action,
        "decided_at": max([each["reviewed_at"] for each in by_people] or [each["judged_at"] for each in deciding]),
        "grounds": [_ground(connection, policies, each) for each in deciding if _accuses(each)],
        "automated_detection": any(each["policy"] in names for each in flags),
        "automated_decision": not by_people,
    }
    was_blocked = any(each["action"] == "block" for each in verdicts)
    is_copy = all(each["decided_by"] == "precedent" for each in deciding)
    return Statement(**facts, text=_WORDING.render(facts, was_blocked=was_blocked, is_copy=is_copy).strip())


def _accuses(verdict: dict[str, Any]) -> bool:
    return bool(verdict["action"] != "allow" and verdict["label"] == "harmful")


def _ground(connection: Connection, policies: Policies, verdict: dict[str, Any]) -> Ground:
    """A file can be edited with no new version, so the time of the verdict tells which wording applied."""
    name, version = verdict["policy"], verdict["policy_version"]
    stored = [(each, seen) for each, seen in policy_versions.history(connection, name) if each.version == version]
    in_use = [each for each, seen in stored if seen <= verdict["judged_at"]]
    policy = in_use[-1] if in_use else stored[0][0] if stored else policies.find(name)
    if not policy or policy.version != version:
        raise NotFound(f"the wording of version {version!r} of {name!r} isn't stored, so it can't be quoted")
    rule = policy.rule(verdict["rule"])
    return Ground(
        policy=name,
        policy_version=version,
        definition=policy.definition.strip(),
        rule=rule.text if rule else None,
        exceptions=rule.exceptions if rule else [],
    )
