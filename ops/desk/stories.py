"""A post's story for moderators, and the statement of reasons for its author."""

from pathlib import Path
from typing import Any

import jinja2

from detector.errors import NotFound
from detector.messages import BY_STRICTNESS, Verdict
from detector.policies import Policies
from detector.store import cases, histories, policy_versions, reviews
from detector.store.database import Connection
from detector.store.ledger import Ledger
from kb_sync.reviews.lookup import reach
from ops.desk.queue import LEAD_AUTHORITY
from ops.results import Ground, Statement

_DID = {"allow": "allowed it", "review": "sent it to review", "block": "blocked it"}


def story(connection: Connection, ledger: Ledger, post_id: str) -> dict[str, Any]:
    """The post's record, with `events`, the oldest first."""
    post = histories.post(connection, ledger, post_id)
    events = [*_judgments(post), *map(_review, post["reviews"]), *map(_report, post["reports"])]
    return post | {"events": sorted(events, key=lambda event: event["time"])}


def for_an_appeal(connection: Connection, ledger: Ledger, policies: Policies, post_id: str) -> dict[str, Any]:
    """The story, and under each policy the posts that overturning it `settles`, and those that it has `settled`."""
    found = story(connection, ledger, post_id)
    latest = {each["policy"]: Verdict.model_validate(each) for each in found["verdicts"]}
    settles, settled = {}, {}
    for name, verdict in latest.items():
        if policy := policies.find(name):
            settles[name] = reach(connection, ledger, policy, verdict, LEAD_AUTHORITY)
            settled[name] = reviews.resting_on(connection, cases.case_id(name, post_id, verdict.content_hash))
    return found | {"settles": settles, "settled": settled}


def _judgments(post: dict[str, Any]) -> list[dict[str, Any]]:
    events, shown = [], None
    for verdict in post["verdicts"]:
        time, did = verdict["judged_at"], _DID[verdict["action"]]
        if shown not in (None, verdict["content_hash"]):
            events.append(_event(time, "its author", None, "edited it, or more of it could be seen", None))
        shown, why = verdict["content_hash"], " ".join([verdict["rationale"], *map(_sentence, verdict["warnings"])])
        if verdict["decided_by"] == "moderator":
            waits = " ".join(_sentence(hold["message"]) for hold in verdict["holds"])
            events.append(_event(time, "patmd", verdict["policy"], f"{did}, following the review", waits or None))
        elif ruling := post["precedents"].get(verdict["id"]):
            reviewer = ruling["reviewer"] or "a moderator"
            did += f", as a copy of post {ruling['post_id']}, which {reviewer} marked {ruling['label']}"
            events.append(_event(time, "patmd", verdict["policy"], did, why) | {"source_post": ruling["post_id"]})
        else:
            did += f" under the rule {verdict['rule']}" if verdict["rule"] else ""
            events.append(_event(time, f"patmd ({verdict['decided_by']})", verdict["policy"], did, why))
    return events


def _review(review: dict[str, Any]) -> dict[str, Any]:
    did = "had their decision withdrawn"
    if review["label"]:
        did = f"marked it {review['label']}"
        did += f", with authority {review['authority']}" if review["authority"] else ""
        did += "" if review["stands"] else " (this doesn't stand)"
    policy = None if review["policy"] == cases.WHOLE_POST else review["policy"]
    return _event(review["reviewed_at"], review["reviewer"] or "a moderator", policy, did, review["note"])


def _report(report: dict[str, Any]) -> dict[str, Any]:
    did = "reported it" if report["kind"] == "report" else "passed it to a lead"
    return _event(report["reported_at"], report["reporter"] or "someone", None, did, report["reason"])


def _event(time: object, who: str, policy: str | None, what: str, why: str | None) -> dict[str, Any]:
    return {"time": time, "who": who, "policy": policy, "what": what, "why": why, "source_post": None}


def _sentence(warning: str) -> str:
    return f"{warning[:1].upper()}{warning[1:]}."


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
