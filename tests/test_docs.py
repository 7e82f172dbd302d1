"""The manual says what the code does."""

import json
import re
import shlex

import jsonschema
import pytest
import typer

from detector.messages import Post, Review, Verdict
from docs import generate
from ops import settings
from ops.cli import app
from tests.support.platform import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def check_command(words):
    """Raises unless the command line parses. Nothing is run."""
    command, words = typer.main.get_command(app), list(words)
    if "--config" in words:
        del words[words.index("--config") : words.index("--config") + 2]
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("patmd", words)


def test_the_generated_pages_are_current():
    stale = [path.name for path, text in generate.pages().items() if path.read_text() != text]
    assert not stale, "run `python docs/generate.py`"


def test_the_example_messages_fit_their_schemas_and_models():
    examples = blocks(ROOT / "docs/messages.md", "json")
    for model, text in zip((Post, Verdict, Review), examples, strict=True):
        schema = json.loads((ROOT / f"docs/schemas/{model.__name__.lower()}.json").read_text())
        jsonschema.validate(json.loads(text), schema)
        model.parse(json.loads(text))
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"id": "1", "post_id": "1"}, schema)


@each_page
def test_commands_settings_and_links_exist(page, tmp_path):
    for block in blocks(page, "sh"):
        for line in re.findall(r"(?:^|\| |^ +|^(?:\w+=\S+ )+)patmd (.*)", block.replace("\\\n", " "), re.MULTILINE):
            check_command(shlex.split(re.split(r" [>|&]", line)[0], comments=True))
    for block in blocks(page, "toml"):
        if "definition =" not in block and "prompt =" not in block:
            (tmp_path / "patmd.toml").write_text(block)
            settings.load(tmp_path / "patmd.toml")
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


@each_page
def test_links_to_sections_find_their_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
        assert anchor in anchors(page.parent / target if target else page), f"{target}#{anchor}"


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


@each_page
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`((?:detector|kb_sync|stream|ops|tests|benchmarks)/[\w/.]*)`", page.read_text())
    assert [path for path in named if not (ROOT / path).exists()] == []
