"""Reads a label as benign or harmful, and never guesses."""

import re
import shlex
import unicodedata

from detector.errors import BadInput
from detector.messages import Label
from kb_sync.files.options import FileOptions

POLICY_WORDS = {
    "hateful": ("hateful", "hate", "hate speech"),
    "misogynistic": ("misogynistic", "misogynous", "misogyny"),
    "offensive": ("offensive", "offensiv"),
    "sarcastic": ("sarcastic", "sarcasm"),
    "harmful": ("harmful",),
}
_HARMFUL = ("1", "true", "yes", "harmful", "somewhat harmful", "very harmful", "partially harmful")
_BENIGN = ("0", "false", "no", "benign", "harmless")
# HarMeme lists whom a meme targets after its label.
_TARGETS = ("individual", "organization", "community", "society")
_JOINERS = re.compile(r"(?<=\w)[\s_\-\u2010-\u2015]+")
_ZERO_FRACTION = re.compile(r"(?<=\d)[.,]0+$")


def policy_words(policy: str) -> tuple[str, ...]:
    """The words that say that a post breaks this policy."""
    return POLICY_WORDS.get(policy, (policy,))


class LabelReader:
    """`offensive` says nothing on whether a post is hateful, so a policy's words count only under that policy."""

    def __init__(self, options: FileOptions, file_policy: str | None = None) -> None:
        policies = [options.policy, file_policy or "harmful", "harmful"] if options.policy else list(POLICY_WORDS)
        words = [word for policy in policies for word in policy_words(policy)]
        negated = [prefix + word for word in words for prefix in ("not ", "non ", "non", "no ")]
        self._meanings: dict[str, Label] = {}
        self._meanings.update((_key(word), "harmful") for word in (*_HARMFUL, *words))
        self._meanings.update((_key(word), "benign") for word in (*_BENIGN, *negated))
        self._meanings.update((_key(word), label) for word, label in options.labels.items())

    def read(self, value: object) -> Label:
        """Raises BadInput naming the value and the flag that would give it a meaning."""
        values = [item for item in value if item not in _TARGETS] if isinstance(value, list) else [value]
        labels = {self._one(item) for item in values or [None]}
        if len(labels) > 1:
            raise BadInput(f"the labels {str(value)[:80]} disagree. Keep one, or change a meaning with --label")
        return labels.pop()

    def knows(self, word: str) -> bool:
        return _key(word) in self._meanings

    def _one(self, value: object) -> Label:
        word = "" if value is None else str(value).strip()
        if label := self._meanings.get(_key(word)):
            return label
        if not word:
            raise BadInput("it has no label. Fill it in, or give an empty one a meaning with --label =benign")
        word = word[:80]
        flags = (shlex.quote(f"{repr(word)[1:-1]}={label}") for label in ("harmful", "benign"))
        raise BadInput(f"unknown label {word!r}. Say what it means with --label {' or --label '.join(flags)}")


def _key(word: str) -> str:
    plain = unicodedata.normalize("NFKC", word).casefold().strip().removesuffix(".")
    return _ZERO_FRACTION.sub("", _JOINERS.sub(" ", plain))


is_label = LabelReader(FileOptions()).knows
