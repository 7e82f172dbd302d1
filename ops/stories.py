"""A post's story: who decided what, when and why. The console and `patmd explain` tell the same one."""

from typing import Any

from detector.messages import Verdict
from detector.policies import Policies
from detector.store import cases, decisions, histories
from detector.store.database import Connection
from detector.store.ledger import Ledger
from kb_sync.reviews.reach import reach
from ops.desk import LEAD_AUTHORITY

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
            settled[name] = decisions.resting_on(connection, cases.case_id(name, post_id, verdict.content_hash))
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
