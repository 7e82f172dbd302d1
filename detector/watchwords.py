"""Finding watched words, phrases and link domains in a text: as whole words, and through the usual dodges."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import regex
from ahocorasick_rs import AhoCorasick

from detector import letters, words
from detector.errors import BadInput
from detector.jsontext import well_formed

LONGEST = 200

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_HAS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_LETTER = rf"[\p{{L}}\p{{M}}\p{{N}}--[{_UNSPACED}]]"
# Inside a word, or before one, a sign may stand for a letter.
_WORD = regex.compile(rf"(?V1)[@$€]*{_LETTER}+(?:[@$€!|]+{_LETTER}+)*[$€]*|\p{{Extended_Pictographic}}")
_PLAIN_WORD = regex.compile(rf"(?V1){_LETTER}+|\p{{Extended_Pictographic}}")
_SOMETHING = regex.compile(r"[\p{L}\p{N}\p{Extended_Pictographic}]")
_DISGUISED_DOT = regex.compile(r"\s?[\[({](?:\.|dot)[\])}]\s?|[。｡]")
_HOST = regex.compile(r"(?<![\w-])(?:[\w-]{1,63}\.){1,8}\p{L}[\w-]{1,62}")
_LINK = regex.compile(rf"(?:https?://)?(?:www\.)?({_HOST.pattern})/?")
_FEWEST_SPELLED = 3


def tidied(term: str) -> str:
    """As it is stored. Raises BadInput if nothing could match it."""
    term = letters.normalised(letters.folded(well_formed(term)))
    if len(term) > LONGEST:
        raise BadInput(f"a watched term has at most {LONGEST} characters, and this has {len(term):,}")
    if not _SOMETHING.search(term):
        raise BadInput("a watched term needs a letter, a digit or an emoji")
    link = _LINK.fullmatch(term)
    return link[1] if link else term


@dataclass(frozen=True)
class _Entry:
    term: str
    words: Sequence[str] = ()


class _Table:
    """Terms under the strings that stand for them, all searched for in one pass."""

    def __init__(self, entries: Iterable[tuple[str, _Entry]]) -> None:
        by_key = defaultdict(list)
        for key, entry in entries:
            by_key[key].append(entry)
        self._entries, self._automaton = list(by_key.values()), AhoCorasick(list(by_key)) if by_key else None

    def within(self, line: str) -> list[tuple[_Entry, int]]:
        """Each with where it starts."""
        matches = self._automaton.find_matches_as_indexes(line, overlapping=True) if self._automaton else []
        return [(entry, start) for place, start, _ in matches for entry in self._entries[place]]


class Matcher:
    """Build it off the event loop, as that reads the lists of common words. Matching takes well under a millisecond."""

    def __init__(self, terms: Collection[str]) -> None:
        self._domains = {term for term in terms if _HOST.fullmatch(term)}
        unspaced = {term for term in terms if _HAS_UNSPACED.search(term)} - self._domains
        spaced = [_Entry(term, _WORD.findall(term)) for term in set(terms) - unspaced - self._domains]
        joined = [_Entry(each.term, ["".join(each.words)]) for each in spaced]  # As in a hashtag.
        self._words = _Table((_line(each.words), each) for each in [*spaced, *joined])
        self._spelled = _Table(
            (_skeleton(each.words[0]), each) for each in joined if len(each.words[0]) >= _FEWEST_SPELLED
        )
        self._unspaced = _Table((letters.skeleton(term), _Entry(term)) for term in unspaced)
        words.is_common("")

    def find(self, text: str) -> set[str]:
        """The terms that the text has."""
        text = letters.normalised(letters.folded(well_formed(text)))
        found = set(self._in_links(text)) if self._domains else set()
        if _HAS_UNSPACED.search(text):
            found.update(entry.term for entry, _ in self._unspaced.within(letters.skeleton(text)))
        signed = _WORD.findall(text)
        unpunctuated = filter(None, ("".join(_WORD.findall(chunk)) for chunk in text.split()))
        for reading in {tuple(signed), tuple(_PLAIN_WORD.findall(text)), tuple(unpunctuated)}:
            found.update(self._in_words(reading))
        for run in _spelled_out(signed):
            found.update(entry.term for entry, _ in self._spelled.within(letters.skeleton(run)))
        return found

    def _in_words(self, theirs: Sequence[str]) -> Iterator[str]:
        line, first, counted_to = _line(theirs), 0, 0
        for entry, start in sorted(self._words.within(line), key=lambda match: match[1]):
            first, counted_to = first + line.count(" ", counted_to, start), start
            if all(map(_may_stand_for, theirs[first : first + len(entry.words)], entry.words)):
                yield entry.term

    def _in_links(self, text: str) -> Iterator[str]:
        for host in _HOST.findall(_DISGUISED_DOT.sub(".", text)):
            labels = host.split(".")
            yield from self._domains.intersection(".".join(labels[start:]) for start in range(len(labels)))


@lru_cache(100_000)
def _skeleton(word: str) -> str:
    return letters.skeleton(word)


def _line(some: Sequence[str]) -> str:
    return f" {' '.join(map(_skeleton, some))} "


def _may_stand_for(theirs: str, ours: str) -> bool:
    """Of two words with one skeleton. A common word or a number is just itself, as "good" is no disguise of "god"."""
    return theirs == ours or not (theirs.isdigit() or words.is_common(theirs))


def _spelled_out(some: Sequence[str]) -> Iterator[str]:
    """Each run of single letters, joined."""
    run = ""
    for word in (*some, ""):
        if len(word) == 1:
            run += word
            continue
        if len(run) >= _FEWEST_SPELLED:
            yield run
        run = ""
