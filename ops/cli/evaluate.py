"""`patmd eval`, `replay` and `report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from detector.jsontext import printable
from ops.cli import shell, terminal
from ops.words import counted

if TYPE_CHECKING:
    from ops.wiring import Parts

app = typer.Typer()

Variants = Annotated[
    list[str] | None,
    typer.Option(
        help="plain, no-patterns, random, no-tree, no-rerank, image-only, text-only, patmd, prior-only, "
        "no-guidance or live (the default). May be repeated; the first is the baseline."
    ),
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", help="Change a setting, or sweep it, as in method.top_k=1,2,4.")
]
Against = Annotated[Path | None, typer.Option(help="A second settings file to compare with.")]
Noise = Annotated[Literal["salt-pepper"] | None, typer.Option(help="Damage each picture first.")]
Learn = Annotated[bool, typer.Option("--learn", help="Feed each label back as a review, into a scratch copy.")]
Out = Annotated[Path | None, typer.Option(help="A folder for the verdicts and the HTML report.")]
Floors = Annotated[list[str] | None, typer.Option(help="Exit 1 if a variant is below this, as in macro_f1=0.7.")]


@shell.with_store(app, "eval")
async def evaluate(
    parts: "Parts",
    file: Annotated[Path, typer.Argument(help="A file of labelled posts.")],
    policy: shell.Policy = None,
    variant: Variants = None,
    assignments: Assignments = None,
    against: Against = None,
    kb: Annotated[str, typer.Option(help="The knowledge base to use: current, or a revision.")] = "current",
    noise: Noise = None,
    learn: Learn = False,
    limit: shell.Limit = None,
    out: Out = None,
    fail_under: Floors = None,
    maps: shell.Maps = None,
    labels: shell.Labels = None,
    images: shell.Images = None,
    encoding: shell.Encoding = None,
    rejects: shell.Rejects = None,
    dry_run: shell.DryRun = False,
    as_json: shell.Json = False,
) -> bool:
    """Measure quality on a labelled file. Changes nothing that is live."""
    revision = _revision(kb, "current")
    from kb_sync.files.options import FileOptions
    from kb_sync.files.posts import read_posts
    from ops.cli import inputs
    from ops.evaluation import arms, runner

    floors = runner.floors(fail_under or [])
    plan = arms.Plan(policy, _names(variant), assignments or [], shell.config_file, against, learn, bool(noise))
    name = parts.policies.one(policy).name
    log = inputs.RejectLog(file, rejects)
    posts = read_posts(file, FileOptions.from_flags(maps or [], labels or [], images, name, encoding), labelled=True)
    with log:
        if dry_run:
            return inputs.dry_run(posts, log, as_json, limit)
        rows = log.usable(posts, limit)
    examples = runner.FileExamples(file.name, rows, posts.folder, log.count)
    return _print(await runner.evaluate(parts, plan, revision, examples, floors, out), out, as_json) and not log.count


@shell.with_store(app)
async def replay(
    parts: "Parts",
    start: Annotated[
        str | None,
        typer.Option("--from", help="A time (2026-01-31T12:00Z), an age (6h, 7d), an offset, or 0:120,1:80."),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", help="The same, and not included. Default: the topic's end.")
    ] = None,
    policy: shell.Policy = None,
    label_file: Annotated[
        Path | None, typer.Option("--labels", help="A file of post ids and labels. Default: the stored reviews.")
    ] = None,
    variant: Variants = None,
    assignments: Assignments = None,
    against: Against = None,
    kb: Annotated[
        str, typer.Option(help="The knowledge base to use: before --from, current, or a revision.")
    ] = "before",
    noise: Noise = None,
    learn: Learn = False,
    limit: shell.Limit = None,
    out: Out = None,
    fail_under: Floors = None,
    maps: shell.Maps = None,
    labels: shell.Labels = None,
    encoding: shell.Encoding = None,
    rejects: shell.Rejects = None,
    as_json: shell.Json = False,
) -> bool:
    """Judge a range of the posts topic again, and report what changed. Changes nothing that is live."""
    revision = _revision(kb, "current", "before")
    from kb_sync.files.labels import read_labels
    from kb_sync.files.options import FileOptions
    from ops.cli import inputs
    from ops.evaluation import arms, runner
    from stream.formats.decoders import PostDecoder
    from stream.ranges import open_range, parse_bound

    floors = runner.floors(fail_under or [])
    plan = arms.Plan(policy, _names(variant), assignments or [], shell.config_file, against, learn, bool(noise))
    name, kafka = parts.policies.one(policy).name, parts.settings.kafka
    bounds, known, rejected = (parse_bound(start), parse_bound(end)), None, 0
    if label_file:
        with inputs.RejectLog(label_file, rejects) as log:
            known = dict(
                log.usable(
                    read_labels(label_file, FileOptions.from_flags(maps or [], labels or [], None, name, encoding))
                )
            )
        rejected = log.count
    async with open_range(kafka, kafka.topics.posts, *bounds) as span:
        decoder = parts.own(PostDecoder(parts.settings.input))
        title = f"topic {kafka.topics.posts}, from {start or 'its start'} to {end or 'its end'}"
        examples = runner.TopicExamples(
            title, min(span.size, limit or span.size), span.records(), decoder, parts.recorder, name, known
        )
        moment = await span.began() if kb == "before" else revision
        report = await runner.evaluate(parts, plan, moment, examples, floors, out)
    return _print(report, out, as_json) and not rejected


def _print(report: dict[str, Any], folder: Path | None, as_json: bool) -> bool:
    """Returns whether every variant reached the floors."""
    from ops.evaluation.tables import tables

    if folder:
        terminal.note(f"Wrote {folder / 'report.html'}")
    if as_json:
        terminal.emit(report)
    else:
        terminal.say(f"{report['source']}: {report['posts']} posts under the policy {report['policy']}")
        for table in tables(report):
            terminal.say(f"\n{table.title}")
            terminal.table(table.headings, table.rows)
        terminal.say()
        for note in report["notes"]:
            terminal.say(f"- {note}")
    for failure in report["under_floor"]:
        terminal.note(failure)
    return not report["under_floor"]


def _names(variants: list[str] | None) -> list[str]:
    return [name.strip().lower() for flag in variants or ["live"] for name in flag.split(",")]


def _revision(kb: str, *words: str) -> int | None:
    if kb not in words and not kb.isdecimal():
        raise typer.BadParameter(f"use {', '.join(words)} or a revision's number", param_hint="--kb")
    return int(kb) if kb.isdecimal() else None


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
    found = (await parts.database.read(statistics.gather, parts.ledger.name, start, name)).model_dump()
    terminal.emit(found) if as_json else _print_report(found)


def _print_report(report: dict[str, Any]) -> None:
    since = printable(report["since"])
    if not any(found["verdicts"] for found in report["policies"].values()):
        return terminal.say(f"The ledger has no verdicts since {since}.")
    for policy, found in report["policies"].items():
        terminal.say(f"{policy}: {counted(found['verdicts'], 'verdict')} since {since}")
        shares = (f"{count} {step} ({found['decided_share'][step]:.0%})" for step, count in found["decided_by"].items())
        counts = {
            "actions": ", ".join(f"{n} {name}" for name, n in found["actions"].items()),
            "decided_by": ", ".join(shares),
        }
        terminal.report(counts | {"flags": _flags(found["flags"]), "misses": _misses(found["misses"])}, False)
        for key in ("most_used", "most_overturned"):
            if rows := found[key]:
                terminal.say(f"\nPatterns {key.replace('_', ' ')}")
                terminal.table(
                    ["case", "uses", "reviewed", "overturned", "pattern"],
                    [list((row | {"pattern": terminal.shortened(row["pattern"], 90)}).values()) for row in rows],
                )
        terminal.say()
    if calls := report["model_calls"]:
        terminal.table([name.replace("_", " ") for name in calls[0]], (list(each.values()) for each in calls))
    if lag := report["lag_seconds"]:
        terminal.say(
            "\nFrom post to verdict: {p50:.1f} s at the median, {p95:.1f} s at p95, {max:.1f} s at most.".format(**lag)
        )


def _flags(flags: dict[str, Any]) -> str:
    if not flags["reviewed"]:
        return "none of {flagged} has been reviewed".format(**flags)
    return "precision {precision:.1%} [{interval[0]:.1%}, {interval[1]:.1%}]; {reviewed} of {flagged} reviewed".format(
        **flags
    )


def _misses(misses: dict[str, Any]) -> str:
    if not misses["reviewed"]:
        return "unknown: none of the {audited} allowed posts drawn for audit has been reviewed".format(**misses)
    return (
        "about {estimate:.0f} [{estimate_interval[0]:.0f}, {estimate_interval[1]:.0f}], as {harmful} of {reviewed} "
        "audited posts that were allowed are harmful ({audited} were drawn)".format(**misses)
    )
