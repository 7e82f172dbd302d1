"""`patmd search`, and `patmd watch add`, `list` and `remove`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ops.cli import shell, terminal
from ops.words import counted

if TYPE_CHECKING:
    from ops.wiring import Parts

app = typer.Typer()
watch_app = typer.Typer(help="Hold new posts that have a word, a phrase or a link's domain.", no_args_is_help=True)

OnePolicy = Annotated[str | None, typer.Option("--policy", help="Only under this policy.")]


@shell.with_store(app)
async def search(
    parts: "Parts",
    words: Annotated[list[str] | None, typer.Argument(help="Words, or a description.")] = None,
    like: Annotated[str | None, typer.Option(metavar="POST", help="Find those like the post with this id.")] = None,
    picture: Annotated[Path | None, typer.Option(help="Find those like the picture in this file.")] = None,
    by: Annotated[Literal["words", "meaning"] | None, typer.Option(help="Only in this way. Default: both.")] = None,
    since: Annotated[str | None, typer.Option(help=f"Only posts from then on: {shell.WHEN}.")] = None,
    until: Annotated[str | None, typer.Option(help="Only posts from before then.")] = None,
    author: Annotated[str | None, typer.Option(help="Only this author's.")] = None,
    policy: OnePolicy = None,
    action: Annotated[
        Literal["allow", "review", "block"] | None, typer.Option(help="Only those that have it now.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most posts.")] = 50,
    queue: Annotated[bool, typer.Option("--queue", help="Also send them to the review queue, on one card.")] = False,
    as_json: shell.Json = False,
) -> None:
    """Find recent posts, allowed ones too, by words, by meaning, or by likeness to a post or a picture."""
    from detector.errors import BadInput
    from detector.messages import Post
    from ops.desk.incidents import Wanted

    if like and picture:
        raise typer.BadParameter("give --like or --picture, not both")
    content = await parts.media.load(Post(id="search", images=[picture.name]), picture.parent) if picture else None
    if content and not content.pictures:
        raise BadInput(f"{picture} can't be read: {content.flaw}")
    start, end = shell.range_given(since, until)
    name = policy and parts.policies.choose(policy).name
    wanted = Wanted(since=start, until=end, author=author, policy=name, action=action, limit=limit)
    incidents = parts.incidents()
    found = await incidents.search(wanted, " ".join(words or []), like or content, by)
    if as_json:
        terminal.emit(*(each.model_dump() for each in found))
    elif found:
        rows = [
            [each.post_id, each.author, each.action, each.matched_by, terminal.shortened(each.text, 90) or "(no text)"]
            for each in found
        ]
        terminal.table(["post", "author", "action", "by", "text"], rows)
    else:
        terminal.note(f"No post of the last {parts.settings.search.days:g} days is found.")
    if queue and found:
        sent = await incidents.send_to_queue([each.post_id for each in found], None, "Found by a search.")
        terminal.note(f"Sent {counted(len(sent.queued), 'post')} to the queue.")
        for post_id, why_not in sent.refused.items():
            terminal.note(f"Not {post_id}, as {why_not}.")


@shell.with_store(watch_app)
async def add(
    parts: "Parts",
    term: Annotated[str, typer.Argument(help="A word, a phrase in quotes, or a domain such as spam.example.")],
    policy: shell.Policy = None,
    expires: Annotated[
        str | None, typer.Option(help="When it ends: a time (2027-01-31T12:00Z), or a span (6h, 7d).")
    ] = None,
    by: shell.By = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the recent posts that have it.")] = False,
    as_json: shell.Json = False,
) -> None:
    """Hold every new post that has the term for review. Workers take it up at once."""
    chosen, incidents = parts.policies.one(policy), parts.incidents()
    expires_at = _time_to_come(expires) if expires else None
    preview = await incidents.preview(term, chosen)
    if not as_json:
        terminal.say(
            f"“{preview.term}” would have held {preview.held} of the last {counted(preview.of_posts, 'post')}."
        )
        for example in preview.examples:
            terminal.say(f"  {terminal.shortened(example, 110)}")
    added = None if dry_run else await incidents.watch(term, chosen, by, expires_at)
    if as_json:
        terminal.emit(preview.model_dump() | {"id": added.id if added else None, "expires_at": expires_at})
    elif added:
        until = f" until {expires_at:%Y-%m-%d %H:%M}Z" if expires_at else ""
        terminal.say(f"New posts that have it are held under {chosen.name}{until}.")


@shell.with_store(watch_app, "list")
async def list_terms(parts: "Parts", policy: OnePolicy = None, as_json: shell.Json = False) -> None:
    """List the watched terms, with their hits and how many of those moderators upheld."""
    from detector.store import watch_terms

    found = await parts.database.read(
        watch_terms.listed, parts.ledger.name, policy and parts.policies.choose(policy).name
    )
    if as_json:
        return terminal.emit(*(each.model_dump() for each in found))
    if not found:
        return terminal.note("No term is watched.")
    ends = ["expired" if each.expired else each.expires_at or "never" for each in found]
    rows = [[t.term, t.policy, t.hits, t.reviewed, t.upheld, end] for t, end in zip(found, ends, strict=True)]
    terminal.table(["term", "policy", "hits", "reviewed", "upheld", "expires"], rows)


@shell.with_store(watch_app)
async def remove(
    parts: "Parts", term: Annotated[str, typer.Argument(help="The term, or its id.")], policy: OnePolicy = None
) -> None:
    """Stop watching for a term. The posts that it has held wait on."""
    for each in await parts.incidents().unwatch(term, policy and parts.policies.choose(policy).name):
        terminal.say(f"“{each.term}” is no longer watched under {each.policy}.")


def _time_to_come(text: str) -> datetime:
    """A span counts forward from now, where the other flags' ages count back."""
    given, now = shell.time_given("--expires", text), datetime.now(UTC)
    return given if "-" in text else now + (now - given)
