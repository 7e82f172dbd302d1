"""`patmd status`, `report` and `decisions`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from detector.jsontext import printable
from ops import words
from ops.cli import shell, terminal
from ops.words import counted

if TYPE_CHECKING:
    from detector.store.actions import Transparency
    from detector.store.statistics import PolicyReport, Report
    from ops.wiring import Parts

app = typer.Typer()


@shell.with_store(app)
async def status(parts: "Parts", as_json: shell.Json = False) -> bool:
    """Is it working, and what should I do? Exits with 1 on an alarm."""
    found = await shell.moderator(parts).status()
    if as_json:
        terminal.emit(found.model_dump())
        return found.ok
    for problem in found.problems:
        terminal.say(f"ALARM  {problem}")
    for alarm in found.alarms:
        terminal.say(f"ALARM  {alarm.policy}: {alarm.message}. {alarm.advice}")
    if found.ok:
        terminal.say(f"No alarm. The judge is {found.judge}.")
    for each in found.policies:
        terminal.say(f"\n{each.policy}, version {each.version}")
        terminal.report(each.lines, as_json=False)
    return found.ok


@shell.with_store(app)
async def report(
    parts: "Parts",
    since: Annotated[str, typer.Option(help="A time (2026-01-31T12:00Z) or an age (6h, 7d).")] = "7d",
    policy: Annotated[str | None, typer.Option(help="Only this policy.")] = None,
    as_json: shell.Json = False,
) -> None:
    """Volume by action, precision of flags, misses estimated from audits, patterns, model calls and lag."""
    from detector.store import statistics

    start = shell.time_given("--since", since)
    name = policy and parts.policies.choose(policy).name
    found = await parts.database.read(statistics.gather, parts.ledger.name, start, name)
    terminal.emit(found.model_dump()) if as_json else print_report(found)


@shell.with_store(app)
async def decisions(
    parts: "Parts",
    since: Annotated[str, typer.Option(help="A time (2026-01-31T12:00Z) or an age (6h, 7d).")] = "7d",
    until: Annotated[str | None, typer.Option(help="Only those from before then.")] = None,
    policy: Annotated[str | None, typer.Option(help="Only this policy.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, in place of JSON Lines.")] = False,
) -> None:
    """Print every action in the ledger, with its policy, rule, times, who or what decided, and any overturn."""
    from detector.store import actions
    from detector.store.database import Connection
    from kb_sync.files.options import write_table

    start, end = shell.time_given("--since", since), shell.range_given(since, until)[1]
    name = policy and parts.policies.choose(policy).name

    def stream(connection: Connection) -> None:
        rows = (each.model_dump() for each in actions.between(connection, parts.ledger.name, start, end, name))
        if as_csv:
            return write_table(sys.stdout.buffer, list(actions.Decision.model_fields), rows)
        for row in rows:
            terminal.emit(row)

    await parts.database.read(stream)


def print_report(found: "Report") -> None:
    since = printable(found.since)
    if not any(any(each.actions_now.values()) for each in found.policies.values()):
        return terminal.say(f"The ledger has no verdicts since {since}.")
    for policy, each in found.policies.items():
        terminal.say(f"{policy}: {counted(each.verdicts, 'verdict')} since {since}")
        terminal.report(_lines(each), as_json=False)
        for title, uses in (("most used", each.most_used), ("most overturned", each.most_overturned)):
            if uses:
                terminal.say(f"\nPatterns {title}")
                rows = [(use.model_dump() | {"pattern": terminal.shortened(use.pattern, 90)}).values() for use in uses]
                terminal.table(["case", "uses", "reviewed", "overturned", "pattern"], map(list, rows))
        terminal.say()
    if calls := [each.model_dump() for each in found.model_calls]:
        terminal.table([name.replace("_", " ") for name in calls[0]], (list(each.values()) for each in calls))
    if lag := found.lag_seconds:
        terminal.say(
            "\nFrom post to verdict: {p50:.1f} s at the median, {p95:.1f} s at p95, {max:.1f} s at most.".format(**lag)
        )


def _lines(found: "PolicyReport") -> dict[str, str]:
    flags, misses = found.flags, found.misses
    deciders = (f"{count} {step} ({found.decided_share[step]:.0%})" for step, count in found.decided_by.items())
    return {
        "actions now": ", ".join(f"{count} {action}" for action, count in found.actions_now.items()),
        "at first": ", ".join(f"{count} {action}" for action, count in found.actions.items() if count) or "none",
        "decided by": ", ".join(deciders) or "moderators alone",
        "flags": f"{flags.flagged}; precision {words.precision(flags)}; {flags.harmful} of {flags.reviewed} upheld",
        "misses": f"{words.misses(misses)}; {misses.harmful} harmful of {misses.reviewed}, and {misses.audited} drawn",
        "blocked": _blocks(found.transparency),
        "reports": str(found.transparency.reports),
    }


def _blocks(found: "Transparency") -> str:
    if not found.blocked:
        return "none"
    rules = ", ".join(f"{count} {rule}" for rule, count in found.by_rule.items())
    automatic = f"{found.flagged_automatically} flagged and {found.decided_automatically} decided automatically"
    hours = found.median_hours_to_block
    took = "" if hours is None else f"; {hours:.1f} h after posting at the median"
    return f"{found.blocked} (by rule: {rules}); {automatic}; {found.restored} restored{took}"
