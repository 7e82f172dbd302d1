"""`patmd users` and `patmd reviews`."""

from typing import Annotated, Literal

import typer

from ops.cli import shell, terminal

Name = Annotated[str, typer.Argument(metavar="NAME", help="The name that signs their reviews.")]


async def add(
    database: "shell.Database",
    settings: "shell.Settings",
    /,
    name: Name,
    role: Annotated[
        Literal["moderator", "lead"], typer.Option(help="A lead also overturns, curates and undoes others' work.")
    ] = "moderator",
    as_json: shell.Json = False,
) -> None:
    """Add a user, and print their token. It is stored hashed, so it can't be shown again."""
    from detector.store import users

    is_first = not await database.read(users.any_ever)
    terminal.report({"name": name, "role": role, "token": await database.write(users.add, name, role)}, as_json)
    if is_first and not settings.http.secret:
        terminal.note("From now on the API needs a token, also on loopback. Set http.token for your own services.")


async def list_users(database: "shell.Database", /, as_json: shell.Json = False) -> None:
    """List the users."""
    from detector.store import users

    found = [
        {"name": each.name, "role": each.role, "added_at": each.added_at} for each in await database.read(users.current)
    ]
    if as_json:
        for each in found:
            terminal.emit(each)
    elif found:
        terminal.table(["name", "role", "added"], (list(each.values()) for each in found))
    else:
        terminal.note("There are no users. Add one with `patmd users add NAME`.")


async def remove(database: "shell.Database", settings: "shell.Settings", /, name: Name) -> None:
    """Remove a user. Their token is refused at once, and their reviews stay."""
    from detector.store import users

    await database.write(users.remove, name)
    terminal.say(f"Removed {name}. Their reviews stay: `patmd reviews undo` withdraws them.")
    any_left = await database.read(users.any_current)
    if not (any_left or settings.http.secret):
        terminal.note(
            "No user is left and http.token isn't set, so no one can sign in. "
            "To get in, run `patmd users add NAME --role lead`, or set http.token."
        )


async def undo(
    moderator: "shell.Moderator",
    /,
    reviewer: Annotated[str, typer.Option(help="Whose decisions, spelt as in their reviews.")],
    since: Annotated[str | None, typer.Option(help="A time (2026-01-31T12:00Z) or an age (1h). Default: ever.")] = None,
    until: Annotated[str | None, typer.Option(help="The same. Default: now.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list them.")] = False,
    as_json: shell.Json = False,
) -> None:
    """Withdraw one reviewer's decisions in a range. Their posts, and the copies, go back to how they were."""
    start, end = shell.range_given(since, until)
    undone = [
        each.model_dump() for each in await moderator.undo_reviews(reviewer, since=start, until=end, dry_run=dry_run)
    ]
    if as_json:
        return terminal.emit({"withdrawn": undone, "dry_run": dry_run})
    if not undone:
        return terminal.say(f"{reviewer} has no decision in that range that could be withdrawn.")
    terminal.table(["post", "policy", "label", "reviewed"], (list(each.values()) for each in undone))
    count = f"{len(undone)} decision{'s' * (len(undone) > 1)} of {reviewer}"
    terminal.say(f"Without --dry-run, this withdraws {count}." if dry_run else f"Withdrew {count}.")
