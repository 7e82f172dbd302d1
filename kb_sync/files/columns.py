"""Works out which of a file's columns holds each field: by `--map`, by a benchmark's layout, or by its name."""

import json
import os
import re
import shlex
import unicodedata
from collections import Counter
from contextlib import suppress
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jmespath
from jmespath.exceptions import JMESPathError

from detector.errors import BadInput
from kb_sync.files.options import FileOptions

POLICY_WORDS = {
    "hateful": ["hateful", "hate", "hate speech"],
    "misogynistic": ["misogynistic", "misogynous", "misogyny"],
    "offensive": ["offensive", "offensiv"],
    "sarcastic": ["sarcastic", "sarcasm"],
    "harmful": ["harmful"],
}
_TEXT = """body content message comment caption sentence tweet post post_text comment_text
    tweet_text message_text full_text text_transcription transcription test_case"""
_IMAGE = """img image_name image_file image_path image_url image_urls img_path img_url
    file_name picture photo"""
# An earlier group of names wins. Two names of one group are a question for the user.
_NAMES = {
    "id": ["id", "post_id", "comment_id tweet_id message_id item_id case_id uuid"],
    "text": ["text", _TEXT],
    "images": ["images", "image", _IMAGE],
    "videos": ["videos", "video", "video_url video_urls video_path video_file"],
    # Not `parent` or `reply_to`, which more often hold an id.
    "context": ["context", "parent_text parent_body parent_comment parent_content reply_to_text in_reply_to_text"],
    "author": ["author", "author_id", "user_id", "user_name", "user"],
    "label": ["labels class gold_label label_gold ground_truth decision verdict"],
    "policy": ["policy", "policy_name"],
    "rule": ["rule", "rule_id"],
    "note": ["note", "notes", "moderator_note", "reviewer_note"],
    "reviewer": ["reviewer", "reviewed_by", "moderator", "reviewer_id", "moderator_id", "annotator"],
    "time": ["reviewed_at", "decided_at", "review_date", "decision_date", "time"],
}


class Layout(NamedTuple):
    """How a public benchmark or a labelling tool arranges its files."""

    name: str = ""
    columns: dict[str, str] = {}
    folders: tuple[str, ...] = ()
    policy: str = "harmful"
    label: str = ""
    unread: tuple[str, ...] = ()
    """Fields that are named like content, and are none."""

    def folder(self, base: Path, images: list[str]) -> Path:
        """Of the benchmark's usual folders, the one that holds most of these images."""
        folders = [(base / name).resolve() for name in self.folders if (base / name).is_dir()]
        return max([*folders, base], key=lambda folder: sum(os.path.isfile(folder / each) for each in images))


_MEMES = {"id": "id", "images": "img", "text": "text"}
_MULTIOFF = {"images": "image_name", "text": "sentence"}
_MAMI = {"images": "file_name", "text": "Text Transcription"}
_MMSD = {"id": "image_id", "images": "image_id", "text": "text"}
MMSD = Layout("MMSD2.0", _MMSD, ("dataset_image", "../dataset_image"))
_BENCHMARKS = (
    Layout("GOAT-Bench", _MEMES, ("images",)),
    Layout("HarMeme", _MEMES | {"images": "image", "label": "labels"}, ("../images", "images"), label="labels"),
    Layout("MultiOFF", _MULTIOFF, ("../Labelled Images", "Labelled Images"), "offensive"),
    Layout("MAMI", _MAMI, (".", "images"), "misogynistic", "misogynous"),
)
# For each of Label Studio's annotations that wasn't skipped, the list of its choices.
_CHOICES = "annotations[?!was_cancelled].[result[].value.choices[]][] | [?@]"


def column_key(name: str) -> str:
    """The name without its case, spaces, punctuation and copy number."""
    plain = unicodedata.normalize("NFKC", re.sub(r" \(\d+\)$", "", name[:200])).casefold()
    return "".join(filter(str.isalnum, plain)) or plain.strip()


def names_for(options: FileOptions, *fields: str) -> frozenset[str]:
    """The keys of the columns that could hold these fields."""
    return frozenset(key for field in fields for keys in _groups(field, options) for key in keys)


def finds(expression: str, fields: dict[str, Any]) -> bool:
    """Whether this is a JMESPath expression that finds something in these fields."""
    with suppress(BadInput):
        return _search(expression, fields) not in (None, [])
    return False


class Columns:
    """The columns of a table's header, or else of a sample of JSON objects."""

    def __init__(self, file: str, header: list[str], sample: list[Any], options: FileOptions) -> None:
        counts = Counter(name for fields in sample for name in fields)
        self.file, self.options, self._sample = file, options, sample
        self.names = header or list(counts)
        self._objects = [] if header else sample
        self._expressions: set[str] = set()
        # Looked at first, so that one odd object doesn't decide how the others are read.
        self.usual = header or [name for name in counts if 2 * counts[name] > len(sample)]

    def find(self, field: str, preferred: str = "") -> str | None:
        """The column given by `--map`, else `preferred`, else by name. Raises BadInput on a tie.

        In JSON, either of the first two may be a JMESPath expression. Read the result with `value`.
        """
        mapped = self.options.columns
        if mapped.get(field) in self.names:
            return mapped[field]
        wanted = mapped.get(field, preferred)
        if wanted not in self.names and any(finds(wanted, fields) for fields in self._objects):
            self._expressions.add(wanted)
            return wanted
        taken = {column_key(mapped[other]) for other in mapped if other != "label"}
        taken |= set(map(column_key, self.options.ignored))
        groups = _groups(field, self.options, preferred)
        for names, keys in product((self.usual, self.names), groups):
            free = keys if field in mapped else keys - taken
            found = [name for name in names if column_key(name) in free]
            if len(found) > 1:
                fault = f"the {field} could be in {' or '.join(map(repr, found))}"
                raise BadInput(f"{self.file}: {fault}. Add --map {field}={shlex.quote(found[0])}.")
            if found:
                return found[0]
        return self.missing(f"column {mapped[field]!r}", field) if field in mapped else None

    def value(self, raw: dict[str, Any], column: str | None) -> Any:
        """What a row has in a column that `find` gave."""
        if column is None:
            return None
        return _search(column, raw) if column in self._expressions else raw.get(column)

    def is_expression(self, column: str | None) -> bool:
        return column in self._expressions

    def require(self, field: str, preferred: str = "") -> str:
        return self.find(field, preferred) or self.missing(f"{field} column", field)

    def missing(self, what: str, field: str) -> NoReturn:
        shown = ", ".join(repr(name[:60]) for name in self.names[:30])
        is_nested = any(isinstance(value, dict) for fields in self._objects for value in fields.values())
        advice = f"Add --map {field}=COLUMN" + (", or a JMESPath expression such as data.text" if is_nested else "")
        raise BadInput(f"{self.file} has no {what}, only {shown}. {advice}.")

    def layout(self) -> Layout:
        """The benchmark that the file comes from, or a layout with no name."""
        names = {column_key(name): name for name in self.usual}
        if self._objects and names.keys() >= {"data", "annotations"}:
            return self._label_studio()
        images = (str(raw.get(names["img"])) for raw in self._sample)
        if names.keys() >= {"id", "img", "text"} and any(image.startswith("img/") for image in images):
            return Layout("Hateful Memes", _MEMES, (".",))
        # `image_id` beside an id or an image of its own is somebody else's column.
        layouts = _BENCHMARKS if names.keys() & {"id", "image", "images"} else (*_BENCHMARKS, MMSD)
        fitting = (each for each in layouts if names.keys() >= set(map(column_key, each.columns.values())))
        return next(fitting, Layout())

    def _label_studio(self) -> Layout:
        """A task keeps the post under `data`, by whatever names it had when it was uploaded."""
        posts = [task["data"] for task in self._sample if isinstance(task.get("data"), dict)]
        inside = Columns(f"{self.file}, under `data`", [], posts, FileOptions())
        columns = {}
        for field in {"id", "text", "images", "videos", "context"} - self.options.columns.keys():
            if name := inside.find(field):
                columns[field] = "data." + (name if name.isascii() and name.isidentifier() else json.dumps(name))
        return Layout("Label Studio", columns, label=_CHOICES, unread=("file_upload",))


def _groups(field: str, options: FileOptions, preferred: str = "") -> list[set[str]]:
    if field in options.columns:
        return [{column_key(options.columns[field])}]
    groups = [group.split() for group in _NAMES[field]]
    if field == "label":
        own = POLICY_WORDS.get(options.policy, [options.policy]) if options.policy else []
        # With no policy given, a column named for any of them will do.
        other = ["harmful"] if own else list(chain(*POLICY_WORDS.values()))
        groups = [["label", *own, *(f"is {word}" for word in own)], *groups, other]
    return [{column_key(name) for name in group if name} for group in [[preferred], *groups]]


def _search(expression: str, fields: dict[str, Any]) -> Any:
    try:
        return jmespath.search(expression, fields)
    except (JMESPathError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise BadInput(f"{expression!r} fails as a JMESPath expression ({type(error).__name__})") from None
