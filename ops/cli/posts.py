"""The commands on posts: `patmd judge`, `rejudge`, `decode`, `explain` and `erase`."""

import base64
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from detector.errors import BadInput
from detector.jsontext import printable
from ops.cli import shell, terminal
from ops.words import counted

if TYPE_CHECKING:
    from ops.api import Erased
    from ops.settings import Settings
    from ops.wiring import Parts

app = typer.Typer()


@shell.with_store(app)
async def judge(
    parts: "Parts",
    file: Annotated[Path, typer.Argument(help="A file of posts; - is standard input.")],
    policy: Annotated[list[str] | None, typer.Option(help="A policy's name or .toml file. May be repeated.")] = None,
    maps: shell.Maps = None,
    images: shell.Images = None,
    encoding: shell.Encoding = None,
    rejects: shell.Rejects = None,
    dry_run: shell.DryRun = False,
    as_json: Annotated[bool, typer.Option("--json", help="Verdicts are always JSON; this is for --dry-run.")] = False,
) -> bool:
    """Judge a file of posts afresh, and print a verdict a line."""
    from detector.concurrency import in_order, off_loop
    from detector.messages import Verdict
    from detector.models.endpoint import Overloaded
    from kb_sync.files.options import FileOptions, Reject
    from kb_sync.files.posts import Row, read_posts
    from ops.cli import inputs
    from stream.lifetime import Retrier

    chosen = [parts.policies.choose(choice).name for choice in policy or ()]
    log = inputs.RejectLog(file, rejects)
    posts = read_posts(file, FileOptions.from_flags(maps or [], [], images, None, encoding), labelled=False)

    patience = Retrier(only=Overloaded, most_seconds=parts.settings.judge.timeout_seconds)

    async def verdicts(row: Row | Reject) -> tuple[Row | Reject, list[Verdict]]:
        if isinstance(row, Reject) or row.post.deleted:
            return row, []
        post = row.post.model_copy(update={"policies": chosen}) if chosen else row.post
        judged = await patience.retry(partial(shell.moderator(parts).judge, post, record=False, folder=posts.folder))
        return row, [*judged, *judged.shadow]

    with log:
        if dry_run:
            return inputs.dry_run(posts, log, as_json)
        width = parts.settings.judge.posts_at_once
        async for row, found in in_order(verdicts, off_loop(posts), width):
            for verdict in found:
                terminal.emit(verdict.model_dump())
            if isinstance(row, Reject):
                log.add(row)
            elif problems := dict.fromkeys(verdict.error.message for verdict in found if verdict.error):
                log.add(Reject(row.number, f"sent to review: {'; '.join(problems)}", row.raw))
    return not log.count


@shell.with_store(app)
async def rejudge(
    parts: "Parts",
    error: Annotated[list[str] | None, typer.Option(help="Only verdicts with this error code. Repeatable.")] = None,
    policy: Annotated[str | None, typer.Option(help="Only this policy.")] = None,
    since: Annotated[str | None, typer.Option(help=f"Only verdicts from then on: {shell.WHEN}.")] = None,
    until: Annotated[str | None, typer.Option(help="Only verdicts from before then.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the posts.")] = False,
    as_json: shell.Json = False,
) -> None:
    """Judge posts of the ledger again, and fetch what went unseen. The sync role publishes the new verdicts."""
    from detector.concurrency import with_progress
    from detector.errors import UsageError
    from detector.store import refetch

    if not (error or policy or since or until):
        raise UsageError("choose the posts with --error, --policy, --since or --until")
    codes = tuple(code.strip().lower() for each in error or () for code in each.split(","))
    name = policy and parts.policies.choose(policy).name
    choice = refetch.VerdictFilter(codes, name, *shell.range_given(since, until))
    chosen = await parts.database.read(refetch.chosen, parts.ledger.name, choice)
    if dry_run:
        return terminal.report({"posts": len(chosen)}, as_json)
    at_once = parts.settings.judge.posts_at_once
    done = await with_progress("Judging", lambda each: parts.rejudger.again(*each), list(chosen.items()), at_once)
    pairs = [pair for pairs in done for pair in pairs]
    changes = Counter(f"{old.action}_to_{new.action}" for old, new in pairs if old.action != new.action)
    counts = {
        "posts": len(chosen),
        "new_verdicts": len(pairs),
        "with_an_error": sum(bool(new.error) for _, new in pairs),
    }
    terminal.report(counts | changes, as_json)


@shell.with_settings(app)
async def decode(
    settings: "Settings",
    file: Annotated[Path, typer.Argument(help="One event a line; - is standard input.")],
    format: Annotated[str | None, typer.Option(help="Overrides input.format, or reviews.format.")] = None,
    reviews: Annotated[bool, typer.Option("--reviews", help="The events are reviews.")] = False,
    details: Annotated[bool, typer.Option("--details", help="Add unseen parts, authors and more.")] = False,
    in_base64: Annotated[bool, typer.Option("--base64", help="Lines are in base64, for Avro or Protobuf.")] = False,
    encoding: shell.Encoding = None,
) -> bool:
    """Show what each of a platform's events maps to. Loads no model."""
    from contextlib import aclosing

    from detector import bytetext
    from ops.settings import load
    from stream.formats.decoders import PostDecoder, ReviewDecoder
    from stream.formats.draft import outcome
    from stream.records import Payload

    if format:
        settings = load(shell.config_file, [f"{'reviews' if reviews else 'input'}.format={format}"])
    data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
    try:
        lines = bytetext.decode(data, encoding).encode().splitlines()
    except BadInput as error:
        raise BadInput(f"can't read {file}: {error}. Name its encoding with --encoding") from None
    decoder = ReviewDecoder(settings.reviews, settings.input) if reviews else PostDecoder(settings.input)
    all_read = True
    async with aclosing(decoder):
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    record = Payload(_from_base64(line) if in_base64 else line)
                    terminal.emit(outcome(await decoder.decode(record), details=details))
            except BadInput as error:
                terminal.emit({"outcome": "dead_letter", "cause": str(error)})
                terminal.note(f"{file}, line {number}: {error}")
                all_read = False
    return all_read


def _from_base64(line: bytes) -> bytes:
    try:
        return base64.b64decode(line.strip(), validate=True)
    except ValueError:
        raise BadInput("the line is not base64") from None


@shell.with_store(app)
async def explain(
    parts: "Parts",
    post: Annotated[str, typer.Argument(metavar="POST", help="A post's id.")],
    statement: Annotated[
        bool, typer.Option("--statement", help="Only the reasons, fit to send to its author.")
    ] = False,
    as_json: shell.Json = False,
) -> None:
    """Tell who decided what on a post, when and why."""
    if statement:
        found = await shell.moderator(parts).statement(post)
        return terminal.emit(found.model_dump()) if as_json else terminal.say(found.text)
    story = await shell.moderator(parts).explain(post)
    terminal.emit(story) if as_json else _print(story)


def _print(story: dict[str, Any]) -> None:
    content, copies = story["content"], story["copies"]
    actions = {each["policy"]: each["action"] for each in story["verdicts"]}
    named = ", ".join(each["id"] for each in copies["posts"][:5])
    facts = {
        "post": story["id"] + (" (deleted)" if story["deleted"] else ""),
        "author": story["author"],
        **{
            f"context {number} ({each['relation']})": each["content"]["text"] if each["content"] else "(not known)"
            for number, each in enumerate(content["context"], 1)
        },
        "text": content["text"],
        "pictures": len(content["pictures"]),
        "speech": content["speech"],
        "lettering": content["lettering"],
        "now": ", ".join(f"{action} under {name}" for name, action in actions.items()) or "its verdicts have expired",
        "copies": copies["total"] and f"{copies['total']}: {named}{', …' if copies['total'] > 5 else ''}",
    }
    terminal.report({name: _one_line(value) for name, value in facts.items() if value}, False)
    terminal.say()
    for event in story["events"]:
        under = f" [{event['policy']}]" if event["policy"] else ""
        terminal.say(f"{printable(event['time'])}  " + _one_line(f"{event['who']} {event['what']}{under}"))
        if event["why"]:
            terminal.say(f"    {_one_line(event['why'])}")
        for lesson in event["lessons"]:
            source = f"the {'correction' if lesson['corrected'] else 'label'} of post {_one_line(lesson['post_id'])}"
            terminal.say(f"    It was shown {source} ({lesson['label']}): patmd kb show {lesson['case_id']}")


def _one_line(value: object) -> str:
    """So that nothing a user wrote can pass for an event."""
    return " ".join(str(value).split())


@shell.with_store(app)
async def erase(
    parts: "Parts",
    post: Annotated[list[str] | None, typer.Option(help="A post's id. May be repeated.")] = None,
    author: Annotated[list[str] | None, typer.Option(help="An author's id. May be repeated.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: shell.Json = False,
) -> None:
    """Remove a post, or all of an author's, from the ledger, the cases, the index and its replies, for good."""
    if not (post or author):
        raise typer.BadParameter("give --post ID or --author ID")
    erased = await shell.moderator(parts).erase(posts=post or [], authors=author or [], dry_run=dry_run)
    if as_json:
        return terminal.emit(vars(erased))
    if erased.found:
        _say_what_goes(erased)
    else:
        terminal.say(
            f"Found nothing under {', '.join(erased.not_found)}. Check the id, and `data_dir` or `database_url`."
        )
    if erased.not_found and not dry_run:
        terminal.say("An id is marked as erased even so, in case its posts are still on their way.")
    for line in erased.pending:
        terminal.say(line)
    if erased.found:
        _say_what_remains(erased)
    if dry_run:
        terminal.say("This was a dry run: nothing was changed.")


def _say_what_goes(erased: "Erased") -> None:
    verb = "Would erase" if erased.dry_run else "Erased"
    terminal.say(
        f"{verb} {counted(erased.cases, 'case')}, {counted(erased.verdicts, 'verdict')}, "
        f"{counted(erased.reviews, 'review')} and {counted(erased.cached_answers, 'cached answer')}."
    )
    if erased.replies:
        terminal.say(f"{verb} its copy, and what a model wrote, in these replies: {', '.join(erased.replies)}")
    if erased.reports:
        terminal.say(f"{verb} the author's name and reason in {counted(erased.reports, 'report')}.")
    if shared := erased.contents_shared_with_other_posts:
        terminal.say(
            f"{shared} of the contents stay, because other posts have the very same. Erase those too if need be."
        )
    if erased.not_found:
        terminal.say(f"The store has nothing under {', '.join(erased.not_found)}.")


def _say_what_remains(erased: "Erased") -> None:
    kafka = erased.remains_in_kafka
    verdicts = kafka["verdicts"]
    terminal.say("What remains in Kafka, until the topics' retention removes it:")
    for source in kafka["posts"]:
        terminal.say("  the post, in {topic}, partition {partition}, offset {offset}".format(**source))
    terminal.say("  any of its records from before the ledger's retention")
    if verdicts["keys"]:
        terminal.say(f"  its verdicts, in {verdicts['topic']}, with the keys {', '.join(verdicts['keys'])}")
    if quoting := verdicts["keys_quoting_a_pattern"]:
        terminal.say(f"  verdicts that quote its pattern, in {verdicts['topic']}, with the keys {', '.join(quoting)}")
    if erased.replies:
        terminal.say("  its replies and their verdicts, which may carry or retell it")
    terminal.say(f"  any records about it in {' and '.join(kafka['other_topics'])}")
