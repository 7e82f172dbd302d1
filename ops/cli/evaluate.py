"""`patmd eval` and `replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ops.cli import shell, terminal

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
    online: Annotated[
        bool, typer.Option("--online", help="Play it as a stream, learning from flags and audits, and plot the curve.")
    ] = False,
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
    plan = arms.Plan(policy, _names(variant), assignments or [], shell.config_file, against, learn, bool(noise), online)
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
