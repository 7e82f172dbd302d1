"""Writes the pages that come from the code: `python docs/generate.py`. A test fails when they are out of date."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import typer
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from detector.messages import Post, Review, Verdict
from detector.settings import ModelSettings
from ops.cli import app
from ops.settings import fields

DOCS = Path(__file__).parent

_SETTINGS_OPENING = """\
# Settings

<!-- Written by docs/generate.py from the settings' docstrings. -->

patmd runs with no settings at all. Most teams set only some of these. The `judge` is the model that reads posts, and
the [glossary](glossary.md) explains the other terms.

{common}
## Where to write them

Write a setting in `patmd.toml` in the current folder, or in a file that you name with `--config` or `PATMD_CONFIG`.
Save the file as UTF-8. Paths in it are relative to the file.

```toml
policies = ["hateful", "policies/spam.toml"]

[judge]
url = "http://localhost:8000/v1"

[kafka]
brokers = ["kafka-1:9092", "kafka-2:9092"]
```

Environment variables override the file. A variable's name is `PATMD_` and the key, with `__` between levels, so
`judge.url` is `PATMD_JUDGE__URL`. In a variable, write a list as JSON or with commas, and a table as JSON. An unknown
key is an error that names the nearest known one.

The `teacher` is the model that writes cases' harm trees and patterns, and `quick` is the [quick look](quick.md)'s.
What they leave unset comes from `judge`. One that names another server in its `url` takes nothing from `judge`, and has
the defaults in the judge's table. The quick look's `entailment` format has a model of its own.
"""


_COMMON_SETTINGS = (
    "policies", "judge.url", "judge.model", "judge.api_key", "kafka.brokers", "input.format", "thresholds.block",
    "database_url", "milvus.uri", "http.host", "http.token", "ledger.retention_days",
)  # fmt: skip
_COMMANDS_OPENING = """\
# Commands

<!-- Written by docs/generate.py from the commands' help. -->

What `--help` prints for each command. The [tutorial](tutorial.md) shows the main ones at work.
"""


def settings_page() -> str:
    settings = dict(fields())
    sections = [_SETTINGS_OPENING.format(common=_table(_COMMON_SETTINGS, settings))]
    for table, keys in groupby(settings, lambda key: key.partition(".")[0] if "." in key else "General"):
        sections.append(f"## {table}\n\n{_table(keys, settings)}")
    return "\n".join(sections)


def commands_page() -> str:
    return "\n".join([_COMMANDS_OPENING, *_help_sections(typer.main.get_command(app), "patmd")])


def schemas() -> dict[str, dict[str, Any]]:
    """Adds the rules that the models check in code, which pydantic can't see."""
    post, review = Post.model_json_schema(), Review.model_json_schema()
    content = [{"required": [name]} for name in ("text", "images", "image")]
    for schema in (post, review["$defs"]["Post"]):
        schema["properties"]["image"] = {"type": "string", "description": "A single image."}
        schema["anyOf"] = [*content, {"required": ["deleted"], "properties": {"deleted": {"const": True}}}]
    del review["$defs"]["Post"]["required"]
    review["oneOf"] = [{"required": ["label"]}, {"required": ["retract"], "properties": {"retract": {"const": True}}}]
    return {"post": post, "review": review, "verdict": Verdict.model_json_schema(mode="serialization")}


def pages() -> dict[Path, str]:
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    written = {f"schemas/{name}.json": json.dumps(draft | each, indent=2) + "\n" for name, each in schemas().items()}
    written |= {"settings.md": settings_page(), "commands.md": commands_page()}
    return {DOCS / name: text for name, text in written.items()}


def _table(keys: Iterable[str], settings: dict[str, FieldInfo]) -> str:
    lines = ["| key | default | meaning |", "|---|---|---|"]
    for key in keys:
        table, _, name = key.partition(".")
        value = to_jsonable_python(settings[key].get_default(call_default_factory=True))
        default = "" if value in (None, [], {}) else f"`{json.dumps(value, ensure_ascii=False)}`"
        meaning = " ".join((settings[key].description or "").split())
        if table in ("teacher", "quick") and name in ModelSettings.model_fields:
            default, meaning = "the judge's", f"As `judge.{name}`."
        cells = (cell.replace("|", "\\|") for cell in (f"`{key}`", default, meaning))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _help_sections(command: Any, name: str, parent: Any = None) -> Iterator[str]:
    """The width is fixed, so that the page doesn't depend on the terminal."""
    context = command.context_class(command, parent, name, terminal_width=110, **command.context_settings)
    level = "###" if parent and parent.parent else "##"
    yield f"{level} {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for inner_name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from _help_sections(inner, inner_name, context)


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
