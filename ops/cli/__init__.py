"""The `patmd` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from ops.cli import calibrate, evaluate, kb, policy, posts, run, shell, team

app = typer.Typer(
    help="A content-moderation sidecar for Kafka that learns from moderators' corrections.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(shell.command(run.demo))
for _service in (run.run, run.broker):
    app.command()(shell.command(_service, service=True))
app.command("eval")(shell.command(evaluate.evaluate))
for _work in (
    posts.judge,
    posts.rejudge,
    posts.decode,
    evaluate.replay,
    calibrate.calibrate,
    evaluate.report,
    posts.explain,
    posts.erase,
    run.doctor,
):
    app.command()(shell.command(_work))


def _group(name: str, summary: str, *works: Callable[..., Any]) -> None:
    """A subcommand is named by its function's first word."""
    app.add_typer(group := typer.Typer(help=summary, no_args_is_help=True), name=name)
    for work in works:
        group.command(work.__name__.partition("_")[0])(shell.command(work))


_group(
    "kb",
    "Teach, look into and curate the knowledge base.",
    *(kb.import_file, kb.learn, kb.elicit),
    *(kb.list_cases, kb.show, kb.edit, kb.approve, kb.retire, kb.stats, kb.reindex),
    *(kb.export, kb.restore),
)
_group(
    "policy",
    "Look at policies, and draft, approve and roll back their guidance.",
    *(policy.list_policies, policy.show, policy.suggest, policy.approve, policy.rollback),
)
_group("users", "Add, list and remove the people who may sign in.", team.add, team.list_users, team.remove)
_group("reviews", "Take moderators' decisions back.", team.undo)
_group("dlq", "Look at dead letters, and send them again.", run.list_letters, run.redrive)


@app.callback()
def _options(
    config: Annotated[
        Path | None, typer.Option(help="The settings file; default patmd.toml. It may also follow the command.")
    ] = None,
) -> None:
    shell.config_file = config


def _config_first(arguments: list[str]) -> list[str]:
    for place, argument in enumerate(arguments):
        if argument == "--":
            break
        if argument.partition("=")[0] == "--config":
            end = place + (1 if "=" in argument else 2)
            return [*arguments[place:end], *arguments[:place], *arguments[end:]]
    return arguments


def main() -> None:
    shell.tune()
    try:
        app(args=_config_first(sys.argv[1:]), prog_name="patmd")
    except SystemExit as done:
        # Everything is closed by now. A normal exit would still wait for a thread that is downloading a model.
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError):
                stream.flush()
        os._exit(done.code if isinstance(done.code, int) else int(bool(done.code)))
