"""`patmd erase`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ops.cli import shell, terminal
from ops.words import counted

if TYPE_CHECKING:
    from ops.erasure import Erased


async def erase(
    moderator: "shell.Moderator",
    /,
    post: Annotated[list[str] | None, typer.Option(help="A post's id. May be repeated.")] = None,
    author: Annotated[list[str] | None, typer.Option(help="An author's id. May be repeated.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: shell.Json = False,
) -> None:
    """Remove a post, or all of an author's, from the ledger, the cases, the index and its replies, for good."""
    if not (post or author):
        raise typer.BadParameter("give --post ID or --author ID")
    erased = await moderator.erase(posts=post or [], authors=author or [], dry_run=dry_run)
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
