"""Reads labels as benign or harmful, and never guesses."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from detector.errors import BadInput
from detector.messages import Label, Review
from kb_sync.files.cells import read_id
from kb_sync.files.columns import POLICY_WORDS, column_key, names_for
from kb_sync.files.options import FileOptions, Reject
from kb_sync.files.records import Records

_HARMFUL = ("1", "true", "yes", "somewhat harmful", "very harmful", "partially harmful")
_BENIGN = ("0", "false", "no", "benign", "harmless")
# HarMeme lists whom a meme targets after its label.
_TARGETS = ("individual", "organization", "community", "society")


def read_labels(path: Path, options: FileOptions) -> Iterator[tuple[str, Label] | Reject]:
    """Each post id with its label, but for other policies. Raises BadInput for a missing column."""
    records = Records(path, options, [names_for(options, "id"), names_for(options, "label")])
    # Where a row has both, as a review or a case does, `id` is the row's own.
    id_column = records.columns.require("id", "post_id")
    label_column = records.columns.require("label")
    policy_column = {column_key(name): name for name in records.columns.names}.get("policy")
    meanings = label_meanings(options)
    are_votes = records.columns.is_expression(label_column)

    def read(number: int, raw: dict[str, Any]) -> tuple[str, Label] | None:
        policy = str(raw.get(policy_column or "policy") or "").strip().casefold()
        if is_ignored(raw) or (policy and options.policy and policy != options.policy.casefold()):
            return None
        found = records.columns.value(raw, id_column)
        post_id = read_id(raw.get("id") if found is None else found, in_table=bool(records.header))
        label = read_label(records.columns.value(raw, label_column), meanings, are_votes=are_votes)
        label = as_answered(label, raw)
        return Review.parse({"post_id": post_id, "label": label}).post_id, label

    return filter(None, records.each(read))


def label_meanings(options: FileOptions, file_policy: str = "harmful") -> dict[str, Label]:
    """A policy's words count only under it: `offensive` doesn't say whether a post is hateful."""
    policies = [options.policy, file_policy, "harmful"] if options.policy else list(POLICY_WORDS)
    words = [word for policy in policies for word in POLICY_WORDS.get(policy, [policy])]
    negated = [prefix + word for word in words for prefix in ("not ", "non ", "non", "no ")]
    meanings: dict[str, Label] = {_key(word): "harmful" for word in (*_HARMFUL, *words)}
    meanings.update({_key(word): "benign" for word in (*_BENIGN, *negated)})
    return meanings | {_key(word): label for word, label in options.labels.items()}


def read_label(value: object, meanings: dict[str, Label], *, are_votes: bool = False) -> Label:
    """With `are_votes`, a list holds one label for each person who was asked, and the majority counts.

    Raises BadInput naming the value and the flag that would give it a meaning.
    """
    if are_votes and isinstance(value, list) and value:
        if label := majority(read_label(vote, meanings) for vote in value):
            return label
        raise BadInput(f"as many of the labels {str(value)[:80]} say harmful as benign. Add or remove one")
    if isinstance(value, list):
        labels = {read_label(item, meanings) for item in value if item not in _TARGETS}
        if len(labels) > 1:
            raise BadInput(f"the labels {str(value)[:80]} disagree. Keep one, or use --label")
        return labels.pop() if labels else read_label(None, meanings)
    word = "" if value is None else str(value).strip()
    if _key(word) in meanings:
        return meanings[_key(word)]
    fault = f"unknown label {word[:80]!r}" if word else "it has no label"
    flag = "--label " + (shlex.quote(repr(word[:80])[1:-1]) if word else "")
    raise BadInput(f"{fault}. Say what that means with {flag}=harmful or {flag}=benign")


def is_ignored(raw: dict[str, Any]) -> bool:
    """Annotation tools such as Prodigy ask whether a label fits, and keep the `answer`: accept, reject or ignore."""
    return _answer(raw) == "ignore"


def as_answered(label: Label, raw: dict[str, Any]) -> Label:
    if _answer(raw) != "reject":
        return label
    return "benign" if label == "harmful" else "harmful"


def _answer(raw: dict[str, Any]) -> str:
    """Without a `label` beside it, an `answer` is itself the label, or something else altogether."""
    cells = {name.strip().casefold(): cell for name, cell in raw.items()}
    return str(cells.get("answer")).strip().casefold() if "label" in cells else ""


def majority(votes: Iterable[Label | None]) -> Label | None:
    """The label with more votes, or None for a tie."""
    counts = Counter(votes)
    if counts["harmful"] == counts["benign"]:
        return None
    return "harmful" if counts["harmful"] > counts["benign"] else "benign"


def _key(word: str) -> str:
    plain = unicodedata.normalize("NFKC", word).casefold().strip().removesuffix(".")
    spaced = re.sub(r"(?<=\w)[\s_\-\u2010-\u2015]+", " ", plain)
    return re.sub(r"(?<=\d)([.,]0+)?(e\+00)?$", "", spaced)
