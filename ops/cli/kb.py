"""`patmd kb`: labels in, looking into and curating cases, and backups."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ops.cli import shell, terminal

if TYPE_CHECKING:
    from ops.wiring import Parts

app = typer.Typer(help="Teach, look into and curate the knowledge base.", no_args_is_help=True)
CaseName = Annotated[str, typer.Argument(metavar="CASE", help="A case's id, or its post's.")]


@shell.with_store(app, "import")
async def import_file(
    parts: "Parts",
    file: Annotated[Path, typer.Argument(help="A file of labelled posts; - is standard input.")],
    policy: shell.Policy = None,
    no_patterns: Annotated[bool, typer.Option("--no-patterns", help="Leave them to `patmd kb elicit`.")] = False,
    precedent: Annotated[
        bool, typer.Option("--precedent", help="Let the labels settle reposts, as reviews do.")
    ] = False,
    limit: shell.Limit = None,
    maps: shell.Maps = None,
    labels: shell.Labels = None,
    images: shell.Images = None,
    encoding: shell.Encoding = None,
    rejects: shell.Rejects = None,
    dry_run: shell.DryRun = False,
    as_json: shell.Json = False,
) -> bool:
    """Make cases of labelled posts, and write their patterns. Resumes where it stopped."""
    from kb_sync.files.decisions import DecisionFile
    from kb_sync.files.options import FileOptions
    from ops.cli import inputs

    options = FileOptions.from_flags(maps or [], labels or [], images, None, encoding)
    with inputs.RejectLog(file, rejects) as log:
        if dry_run:
            return inputs.dry_run(DecisionFile(file, options, parts.policies, policy), log, as_json, limit)
        done = await shell.moderator(parts).import_cases(
            file,
            policy=policy,
            patterns=not no_patterns,
            precedent=precedent,
            limit=limit,
            options=options,
            on_reject=log.add,
        )
    if policy and (name := parts.policies.one(policy).name) not in [each.name for each in parts.policies.enabled]:
        terminal.note(f"To judge by {name!r}, add it to the setting `policies`, or pass --policy.")
    return _report(vars(done) | {"rejected": log.count}, done.patterns_written, done.patterns_failed, as_json)


@shell.with_store(app)
async def learn(
    parts: "Parts",
    file: Annotated[Path, typer.Argument(help="Reviews, in JSON Lines; - is standard input.")],
    encoding: shell.Encoding = None,
    rejects: shell.Rejects = None,
    as_json: shell.Json = False,
) -> bool:
    """Take reviews from a file as the sync worker would, patterns included."""
    from datetime import UTC, datetime, timedelta

    from detector import jsontext
    from detector.content import digest
    from detector.errors import BadInput
    from detector.store.ledger import Arrival
    from kb_sync.files.options import Reject
    from kb_sync.files.records import read_objects
    from ops.cli import inputs
    from stream.formats.decoders import ReviewDecoder
    from stream.formats.draft import Skip
    from stream.records import Payload

    decoder = ReviewDecoder(parts.settings.reviews, parts.settings.input)
    counts, unwritten = Counter(dict.fromkeys(("learned", "unchanged", "skipped", "erased"), 0)), []
    # A line is known by all that comes before it, so a file that is read again, or has grown, repeats nothing.
    so_far, start = "", datetime.now(UTC)
    with inputs.RejectLog(file, rejects) as log:
        rows = log.usable(read_objects(file, encoding))
        with terminal.progress("Storing reviews", len(rows)) as step:
            for number, fields in rows:
                line = jsontext.dumps(fields)
                so_far = digest(so_far, line)
                try:
                    review = await decoder.decode(Payload(line))
                    if isinstance(review, Skip):
                        counts["skipped"] += 1
                    else:
                        arrival = Arrival(so_far, start + timedelta(microseconds=number))
                        taken = await parts.intake.take(review, arrival, file.parent)
                        counts[taken.outcome] += 1
                        unwritten += [taken.case.id] if taken.case and taken.case.lacks_pattern else []
                except BadInput as error:
                    log.add(Reject(number, str(error), fields))
                step()
    await decoder.aclose()
    return _report({**counts, "rejected": log.count}, *await parts.pattern_writer.write_all(unwritten), as_json)


@shell.with_store(app)
async def elicit(
    parts: "Parts",
    policy: Annotated[str | None, typer.Option(help="Only this policy's cases.")] = None,
    limit: shell.Limit = None,
    rewrite: Annotated[
        bool, typer.Option("--rewrite", help="Also rewrite what another model wrote. A person's edit is kept.")
    ] = False,
    as_json: shell.Json = False,
) -> bool:
    """Write the trees and patterns that are missing."""
    from detector.store import cases
    from kb_sync.patterns.writer import BY_PERSON

    name = parts.policies.choose(policy).name if policy else None
    kept_writers = [await parts.pattern_writer.teacher.name(), BY_PERSON] if rewrite else []
    case_ids = await parts.database.read(cases.unwritten, name, kept_writers)
    return _report({}, *await parts.pattern_writer.write_all(case_ids[:limit], rewrite), as_json)


def _report(counts: dict[str, object], written: int, failed: dict[str, str], as_json: bool) -> bool:
    """Whether every row was used and every pattern written."""
    for case_id, cause in failed.items():
        terminal.note(f"case {case_id} got no pattern: {cause}")
    terminal.report(counts | {"patterns_written": written, "patterns_failed": len(failed)}, as_json)
    return not (counts.get("rejected") or failed)


@shell.with_store(app, "list")
async def list_cases(
    parts: "Parts",
    policy: Annotated[str | None, typer.Option(help="Only this policy's cases.")] = None,
    label: Annotated[Literal["benign", "harmful"] | None, typer.Option(help="Only cases with this label.")] = None,
    status: Annotated[
        Literal["active", "held", "retired"] | None, typer.Option(help="Only cases in this state.")
    ] = None,
    limit: shell.Limit = None,
    as_json: shell.Json = False,
) -> None:
    """List the cases, the least recently changed first."""
    from detector.store import case_lists

    stored = (await parts.database.read(case_lists.stats)).policies
    name = policy if not policy or policy in stored else parts.policies.choose(policy).name
    wanted = case_lists.CaseFilter(name, label, status)
    after, left, rows = 0, limit or 2**62, []
    while left and (page := await parts.database.read(case_lists.listing, wanted, after, min(left, 500))):
        after, left = page[-1].revision, left - len(page)
        for case in (each.model_dump() for each in page):
            if as_json:
                terminal.emit(case)
            else:
                texts = (terminal.shortened(case[key], width) for key, width in (("text", 50), ("pattern", 70)))
                check = "+{fixed} −{broken} of {tried}".format(**case) if case["tried"] else ""
                rows.append([*(case[key] for key in ("id", "post_id", "policy", "label", "status")), check, *texts])
    if rows:
        terminal.table(["id", "post", "policy", "label", "status", "check", "text", "pattern"], rows)
    elif not after:
        terminal.note("No such cases. Add some with `patmd kb import`, or by sending reviews.")


@shell.with_store(app)
async def show(parts: "Parts", case: CaseName, as_json: shell.Json = False) -> None:
    """Show a case with its tree, reviews and earlier states."""
    from kb_sync.cases import curation

    _print_case((await parts.database.read(curation.show, case)).model_dump(), as_json)


@shell.with_store(app)
async def edit(
    parts: "Parts",
    case: CaseName,
    pattern: Annotated[str, typer.Option(help="The new pattern: one or two general sentences.")],
    by: shell.By = None,
    as_json: shell.Json = False,
) -> None:
    """Replace a case's pattern with your own words."""
    from kb_sync.cases import curation

    _print_case((await parts.database.write(curation.edit, case, pattern, by)).model_dump(), as_json)


@shell.with_store(app)
async def approve(parts: "Parts", case: CaseName, by: shell.By = None, as_json: shell.Json = False) -> None:
    """Release a held pattern, or put a retired case back to use."""
    from kb_sync.cases import curation

    _print_case((await parts.database.write(curation.approve, case, by)).model_dump(), as_json)


@shell.with_store(app)
async def retire(parts: "Parts", case: CaseName, by: shell.By = None, as_json: shell.Json = False) -> None:
    """Stop using a case, at once. Its history is kept. On a terminal, it asks first if copies rest on the case."""
    from kb_sync.cases import curation

    found = await parts.database.read(curation.show, case)
    if found.settled and found.status != "retired":
        state = "blocked" if found.label == "harmful" else "allowed"
        terminal.note(f"Posts that are {state} as copies of this case, and will be judged anew: {found.settled}.")
        if sys.stdin.isatty() and not as_json:
            typer.confirm("Retire it?", abort=True, err=True)
    _print_case((await parts.database.write(curation.retire, case, by)).model_dump(), as_json)


@shell.with_store(app)
async def stats(parts: "Parts", as_json: shell.Json = False) -> None:
    """Count the cases and patterns of each policy."""
    from detector.store import case_lists

    found = (await parts.database.read(case_lists.stats)).model_dump()
    if as_json:
        return terminal.emit(found)
    terminal.report({name: found[name] for name in ("revision", "encoders", "cases", "waiting_reviews")}, False)
    if policies := found["policies"]:
        headings = [name.replace("_", " ") for name in next(iter(policies.values()))]
        terminal.table(["policy", *headings], ([name, *counts.values()] for name, counts in policies.items()))


@shell.with_store(app)
async def reindex(parts: "Parts", as_json: shell.Json = False) -> None:
    """Rebuild the vector index from the store, embedding the cases again if the encoders have changed."""
    from kb_sync.cases.curation import switch_encoders

    embedded = await switch_encoders(parts.database, parts.encoders, parts.media)
    if not (rebuilt := await parts.index().rebuild()):
        terminal.note("A running worker holds the index folder, so that was left alone. Stop it and run this again.")
    terminal.report({"embedded": embedded, "rebuilt": rebuilt, "revision": await parts.index().catch_up()}, as_json)


def _print_case(case: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return terminal.emit(case)
    terminal.report({name: value for name, value in case.items() if not isinstance(value, list)}, False)
    for name, rows in case.items():
        if rows and isinstance(rows, list):
            terminal.say(f"\n{name}")
            terminal.table([heading.replace("_", " ") for heading in rows[0]], (list(row.values()) for row in rows))


@shell.with_store(app)
async def export(
    parts: "Parts",
    file: Annotated[Path, typer.Argument(help="Where to write; - is standard output.")] = Path("-"),
    no_ledger: Annotated[bool, typer.Option("--no-ledger", help="Leave out verdicts and their posts.")] = False,
    as_json: shell.Json = False,
) -> None:
    """Write out the whole store: cases with their history, content, vectors, reviews and the ledger."""
    from kb_sync.cases import backup

    if str(file) == "-":
        await parts.database.read(backup.export, sys.stdout.buffer.write, not no_ledger)
        return
    unfinished = file.with_name(f"{file.name}.partial")  # An earlier export of that name outlives a failure.
    try:
        with unfinished.open("wb") as output:
            counts = await parts.database.read(backup.export, output.write, not no_ledger)
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)
    terminal.report({"file": str(file), **counts}, as_json)


@shell.with_store(app)
async def restore(
    parts: "Parts",
    file: Annotated[Path, typer.Argument(help="A file from `patmd kb export`; - is standard input.")],
    as_json: shell.Json = False,
) -> None:
    """Add what an export has and the store lacks. What was erased stays erased."""
    from kb_sync.cases import backup

    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as lines:
        counts = await parts.database.write(backup.restore, lines)
    await parts.database.forget_deleted()
    terminal.report({"file": str(file), "cases": 0, **counts}, as_json)
