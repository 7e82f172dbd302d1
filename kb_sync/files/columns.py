"""Works out which of a file's columns holds each field."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from detector.errors import BadInput
from kb_sync.files.labels import POLICY_WORDS, policy_words
from kb_sync.files.options import FileOptions

# For each field, groups of names. An earlier group wins; two names of one group are a question for the user.
_NAMES = {
    "id": ("id", "post_id", "comment_id tweet_id message_id item_id case_id uuid"),
    "text": (
        "text",
        "body content message comment caption sentence tweet post post_text comment_text tweet_text message_text "
        "full_text text_transcription transcription test_case",
    ),
    "images": (
        "images",
        "image",
        "img image_name image_file image_path image_url image_urls img_path img_url file_name picture photo",
    ),
    "author": ("author", "author_id", "user_id", "user_name", "user"),
}
_OTHER_LABEL_NAMES = "labels class gold_label label_gold ground_truth decision verdict"
_COPY_NUMBER = re.compile(r" \(\d+\)$")
_SHOWN = 30


def column_key(name: str) -> str:
    """What is left of a name when case, spaces and punctuation are set aside."""
    plain = unicodedata.normalize("NFKC", _COPY_NUMBER.sub("", name[:200])).casefold()
    return "".join(filter(str.isalnum, plain)) or plain.strip()


def names_for(options: FileOptions, *fields: str) -> frozenset[str]:
    """The keys of the columns that could hold these fields."""
    keys = {key for field in fields for group in _groups(field, options.policy) for key in group}
    return frozenset(keys | {column_key(column) for field, column in mapped(options).items() if field in fields})


def mapped(options: FileOptions) -> dict[str, str]:
    return {"images" if field == "image" else field: column for field, column in options.columns.items()}


@dataclass(frozen=True)
class Columns:
    """The columns of one file."""

    file: str
    names: Sequence[str]
    usual: Sequence[str]
    """Those that most rows have. They are looked at first."""
    options: FileOptions

    def find(self, field: str, preferred: Mapping[str, str]) -> str | None:
        """The column given by `--map`, else by `preferred`, else by its name. Raises BadInput if that's unclear."""
        given = mapped(self.options)
        if field in given:
            return self._given(field, given[field])
        groups = [{column_key(preferred[field])}] if field in preferred else []
        taken = {self._given(other, column) for other, column in given.items() if other != "label"}
        for names in (self.usual, self.names):
            for group in groups + _groups(field, self.options.policy):
                found = [name for name in names if column_key(name) in group and name not in taken]
                if len(found) > 1:
                    raise BadInput(
                        f"{self.file}: the {field} could be in {' or '.join(map(repr, found))}. "
                        f"Choose one, as in --map {_flag(field, found[0])}."
                    )
                if found:
                    return found[0]
        return None

    def missing(self, what: str, *fields: str) -> BadInput:
        flags = " or ".join(f"--map {field}=COLUMN" for field in fields)
        return BadInput(f"{self.file} has no {what} column. {self._listing()} Name it with {flags}.")

    def _given(self, field: str, column: str) -> str:
        if column in self.names:
            return column
        found = [name for name in self.names if column_key(name) == column_key(column)]
        if len(found) != 1:
            raise BadInput(
                f"{self.file} has no column {column!r}. {self._listing()} Correct --map {_flag(field, column)}."
            )
        return found[0]

    def _listing(self) -> str:
        shown = ", ".join(repr(name[:60]) for name in self.names[:_SHOWN])
        return f"Its columns are: {shown or 'none'}{', …' if len(self.names) > _SHOWN else ''}."


def _groups(field: str, policy: str | None) -> list[set[str]]:
    if field != "label":
        return [set(map(column_key, group.split())) for group in _NAMES[field]]
    own = policy_words(policy) if policy else ()
    # With no policy given, a column named for any of them will do.
    other = ["harmful"] if policy else [word for words in POLICY_WORDS.values() for word in words]
    groups = (["label", *own, *(f"is {word}" for word in own)], _OTHER_LABEL_NAMES.split(), other)
    return [set(map(column_key, group)) for group in groups]


def _flag(field: str, column: str) -> str:
    return f"{field}={column}" if column.isidentifier() else repr(f"{field}={column}")
