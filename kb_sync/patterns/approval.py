"""A person approves guidance, as drafted or edited, or takes it back. Each function is one transaction.

`by` is who does it. With `seen`, the id of the guidance that they saw in force or "" for none, it raises Conflict if
that has changed since.
"""

import re

from detector.errors import BadInput, Conflict, NotFound
from detector.policies import Policies, Policy
from detector.store import guidance, revisions
from detector.store.database import Connection
from detector.store.guidance import Guidance
from kb_sync.patterns.writer import BY_PERSON

MOST, LONGEST = 10, 400
"""Clarifications in one guidance, and characters in each. Every judgment pays for them."""


def clarifications_in(text: str) -> list[str]:
    """One for each line, without its number or bullet."""
    lines = (re.sub(r"^\s*(\d+[.)]|[-*•])\s+", "", line).strip() for line in text.splitlines())
    return list(dict.fromkeys(line for line in lines if line))


def as_text(written: Guidance) -> str:
    return "\n".join(f"{number}. {each}" for number, each in enumerate(written.clarifications, 1))


def find(connection: Connection, guidance_id: str) -> Guidance:
    found = guidance.get(connection, guidance_id) if guidance_id.isalnum() else None
    if not found:
        raise NotFound(f"no guidance has the id {guidance_id[:100]!r}: see `patmd policy show`")
    return found


def approve(
    connection: Connection,
    policies: Policies,
    guidance_id: str,
    edited: str | None = None,
    by: str | None = None,
    seen: str | None = None,
) -> tuple[Guidance, int]:
    """Returns the guidance in force and the revision. An edit gets an id of its own, and the draft stays as it was."""
    revision = revisions.lock(connection).revision
    chosen = find(connection, guidance_id)
    policy = policies.find(chosen.policy)
    if policy and policy in policies.enabled and policy.version != chosen.policy_version:
        raise BadInput(
            f"guidance {chosen.id} is for version {chosen.policy_version} of {policy.name}, and version "
            f"{policy.version} is in use: run `patmd policy suggest` again"
        )
    if edited is not None and (lines := clarifications_in(edited)) != chosen.clarifications:
        if not 1 <= len(lines) <= MOST or max(map(len, lines)) > LONGEST:
            raise BadInput(f"guidance is 1 to {MOST} lines of at most {LONGEST} characters each: nothing was approved")
        chosen = Guidance(chosen.policy, chosen.policy_version, lines, BY_PERSON)
        guidance.add(connection, chosen)
    current = guidance.in_force(connection, chosen.policy, chosen.policy_version)
    if not (current and current.id == chosen.id):
        _require(current, seen)
        revision = guidance.put_approval(connection, chosen.policy, chosen.policy_version, chosen.id)
        revisions.sign(connection, revision, by)
    return chosen, revision


def roll_back(
    connection: Connection, policy: Policy, by: str | None = None, seen: str | None = None
) -> tuple[Guidance | None, int]:
    """Takes the last approval back. Returns the guidance that is then in force, and the revision."""
    revisions.lock(connection)
    current = guidance.in_force(connection, policy.name, policy.version)
    _require(current, seen)
    if not current:
        raise BadInput(
            f"version {policy.version} of {policy.name} has no guidance to roll back. To go back to an earlier "
            f"wording, restore its file: `patmd policy show {policy.name} --version V` prints it"
        )
    revision = guidance.put_approval(connection, policy.name, policy.version, None)
    revisions.sign(connection, revision, by)
    return guidance.in_force(connection, policy.name, policy.version), revision


def _require(current: Guidance | None, seen: str | None) -> None:
    if seen not in (None, current.id if current else ""):
        raise Conflict("changed", "someone has approved or rolled back this policy's guidance since you opened it")
