"""`patmd users` and `patmd reviews`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ops.cli import shell, terminal
from ops.words import counted

if TYPE_CHECKING:
    from ops.wiring import Parts

users_app = typer.Typer(help="Add, list and remove the people who may sign in.", no_args_is_help=True)
reviews_app = typer.Typer(help="Take moderators' decisions back.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The name that signs their reviews.")]


@shell.with_store(users_app)
async def add(
    parts: "Parts",
    name: Name,
    role: Annotated[
        Literal["moderator", "lead"], typer.Option(help="A lead also overturns, curates and undoes others' work.")
    ] = "moderator",
    as_json: shell.Json = False,
) -> None:
    """Add a user, and print their token. It is stored hashed, so it can't be shown again."""
    from detector.store import users

    is_first = not await parts.database.read(users.any_ever)
    terminal.report({"name": name, "role": role, "token": await parts.database.write(users.add, name, role)}, as_json)
    if is_first and not parts.settings.http.secret:
        terminal.note("From now on the API needs a token, also on loopback. Set http.token for your own services.")


@shell.with_store(users_app, "list")
async def list_users(parts: "Parts", as_json: shell.Json = False) -> None:
    """List the users."""
    from detector.store import users

    found = [
        {"name": each.name, "role": each.role, "added_at": each.added_at}
        for each in await parts.database.read(users.current)
    ]
    if as_json:
        terminal.emit(*found)
    elif found:
        terminal.table(["name", "role", "added"], (list(each.values()) for each in found))
    else:
        terminal.note("There are no users. Add one with `patmd users add NAME`.")


@shell.with_store(users_app)
async def remove(parts: "Parts", name: Name) -> None:
    """Remove a user. Their token is refused at once, and their reviews stay."""
    from detector.store import users

    await parts.database.write(users.remove, name)
    terminal.say(f"Removed {name}. Their reviews stay: `patmd reviews undo` withdraws them.")
    any_left = await parts.database.read(users.any_current)
    if not (any_left or parts.settings.http.secret):
        terminal.note(
            "No user is left and http.token isn't set, so no one can sign in. "
            "To get in, run `patmd users add NAME --role lead`, or set http.token."
        )


@shell.with_store(reviews_app)
async def undo(
    parts: "Parts",
    reviewer: Annotated[str, typer.Option(help="Whose decisions, spelt as in their reviews.")],
    since: Annotated[str | None, typer.Option(help="A time (2026-01-31T12:00Z) or an age (1h). Default: ever.")] = None,
    until: Annotated[str | None, typer.Option(help="The same. Default: now.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    as_json: shell.Json = False,
) -> None:
    """Withdraw one reviewer's decisions in a range. Their posts, and the copies, go back to how they were."""
    start, end = shell.range_given(since, until)
    undone = [
        each.model_dump()
        for each in await shell.moderator(parts).undo_reviews(reviewer, since=start, until=end, dry_run=dry_run)
    ]
    if as_json:
        return terminal.emit({"withdrawn": undone, "dry_run": dry_run})
    if not undone:
        return terminal.say(f"{reviewer} has no decision in that range that could be withdrawn.")
    terminal.table(["post", "policy", "label", "reviewed"], (list(each.values()) for each in undone))
    count = f"{counted(len(undone), 'decision')} of {reviewer}"
    terminal.say(f"Without --dry-run, this withdraws {count}." if dry_run else f"Withdrew {count}.")
