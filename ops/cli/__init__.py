"""The `patmd` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ops.cli import calibrate, evaluate, figures, incidents, kb, policy, posts, run, shell, team

app = typer.Typer(
    help="A content-moderation sidecar for Kafka that learns from moderators' corrections.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _commands in (run, figures, posts, incidents, evaluate, calibrate):
    app.add_typer(_commands.app)
app.add_typer(kb.app, name="kb")
app.add_typer(policy.app, name="policy")
app.add_typer(incidents.watch_app, name="watch")
app.add_typer(team.users_app, name="users")
app.add_typer(team.reviews_app, name="reviews")
app.add_typer(run.dlq_app, name="dlq")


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
