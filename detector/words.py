"""The words of a text that set it apart, such as a code word, as terms that survive inflection and the usual dodges."""

import threading
from dataclasses import dataclass
from functools import cache, lru_cache

import regex
from cachetools import LRUCache, cached

from detector.content import digest
from detector.letters import folded, skeleton

# Zipf frequencies: 5 is ten times in 100,000 words, as for "street", and 4 a tenth of that, as for "candle".
_EVERYDAY, _COMMON = 5.0, 4.0
_GRAMMAR = 6.0  # A sign as frequent as 的 or 是 stands between words.

_IDEOGRAPHIC = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー"  # Korean has spaces, but joins particles to its words.
_UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_RUNS = regex.compile(
    rf"(?V1)(?P<pairs>[{_IDEOGRAPHIC}]+)|(?P<triples>[{_UNSPACED}]+)"
    rf"|(?P<word>[\p{{L}}\p{{M}}\p{{N}}--[{_IDEOGRAPHIC}{_UNSPACED}]]{{2,}}+)(?:['’]\p{{L}}{{1,2}}\b)?"
    r"|(?P<emoji>\p{Emoji_Presentation})"
)
_CYRILLIC_ENDING = regex.compile(r"(?<=...)(?:[ао]ми|[аеиоуыюя]+[вмхй]?|ь)$")
_ENGLISH_ENDING = regex.compile(r"(?<=....)(?:ings?|ed|es|e)$|(?<=...)s$")
_STEM_LETTERS = 7  # Other languages' endings mostly come after these.


@dataclass(frozen=True)
class Terms:
    rare: frozenset[str]
    """Those that are seldom used in any language."""
    uncommon: frozenset[str]
    """All but the everyday ones. A code word is often one of these, but sharing one means little by itself."""


# Each hit's text is read again for each post that finds it. The size is in terms, as one text may have thousands.
@cached(LRUCache(200_000, getsizeof=lambda found: 1 + len(found.uncommon)), key=digest, lock=threading.Lock())
def terms(text: str) -> Terms:
    """The first call reads the lists of frequent words, which takes a second: make it off the event loop."""
    frequencies = {word: _frequency(word) for word in _words(text)}
    uncommon = {word: _term(word) for word, zipf in frequencies.items() if zipf < _EVERYDAY}
    rare = {term for word, term in uncommon.items() if frequencies[word] < _COMMON}
    return Terms(frozenset(rare), frozenset(uncommon.values()))


def every(text: str) -> frozenset[str]:
    """The terms of all its words, for a search."""
    return frozenset(map(_term, _words(text)))


def is_common(word: str) -> bool:
    """In some language, in lower case."""
    return word in _frequent_words()


@dataclass(frozen=True)
class Telling:
    """The terms by which a labelled post is found again."""

    named: frozenset[str]
    """Those that its note has too. A moderator who explains a code word names it."""
    rare: frozenset[str]

    @property
    def all(self) -> frozenset[str]:
        return self.named | self.rare


def telling(text: str, note: str | None) -> Telling:
    if not text:
        return Telling(frozenset(), frozenset())
    return Telling(terms(text).uncommon & terms(note or "").uncommon, terms(text).rare)


def _words(text: str) -> set[str]:
    """Where a script has no spaces, every few letters in a row count as a word."""
    found = set[str]()
    for run in _RUNS.finditer(folded(text).casefold()):
        if run["pairs"] or run["triples"]:
            letters, length = regex.findall(r"\X", run[0]), 2 if run["pairs"] else 3
            found.update("".join(letters[at : at + length]) for at in range(max(1, len(letters) - length + 1)))
        else:
            found.add(run["word"] or run["emoji"])
    return found


def _frequency(word: str) -> float:
    known = _frequent_words()
    if word in known:
        return known[word]
    if regex.match(rf"[{_IDEOGRAPHIC}]", word) and any(known.get(sign, 0) >= _GRAMMAR for sign in word):
        return _GRAMMAR
    return known.get(word.removesuffix("s"), 0) if word.isalpha() else 0


@lru_cache(50_000)
def _term(word: str) -> str:
    if not regex.search(rf"(?V1)[\p{{L}}--[{_IDEOGRAPHIC}{_UNSPACED}]]", word):
        return word  # A number, an emoji or a few signs in a row stand for themselves.
    plain = skeleton(_CYRILLIC_ENDING.sub("", word))
    return _ENGLISH_ENDING.sub("", plain)[:_STEM_LETTERS]


@cache
def _frequent_words() -> dict[str, float]:
    """Each common word's Zipf frequency, in the language that uses it most. A post's language is never guessed."""
    import wordfreq

    found: dict[str, float] = {}
    for file in wordfreq.available_languages("small").values():
        # The list at place n holds the words whose Zipf frequency is 9 - n / 100.
        bands = wordfreq.read_cBpack(file)[: round((9 - _COMMON) * 100) + 1]
        for place, band in enumerate(bands):
            for word in band:
                found[word] = max(9 - place / 100, found.get(word, 0))
    return found
