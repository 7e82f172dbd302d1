"""`patmd status` and `report`."""

from typing import TYPE_CHECKING, Annotated

import typer

from detector.jsontext import printable
from ops import words
from ops.cli import shell, terminal
from ops.words import counted

if TYPE_CHECKING:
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
    }
