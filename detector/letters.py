"""Text as a reader takes it in, whatever characters spell it.

Three forms, each looser than the last. `normalised` is equal only for the same text, so it may allow a post. `folded`
reads through look-alike letters, so it may block one. `skeleton` is equal for texts that may be the same, so it may
only hold one. The store keeps digests of them: after a change here, add a migration, so that they are made anew.
"""

import unicodedata
from itertools import permutations

import decancer_py
import regex

_INVISIBLE = r"\p{Default_Ignorable_Code_Point}"
# These are invisible themselves, but choose which flag or emoji is drawn.
_REGION_FLAG = r"\U0001f3f4[\U000e0030-\U000e007a]{2,7}\U000e007f"
_EMOJI_JOINER = r"(?<=\p{Extended_Pictographic}[\ufe0f\p{Emoji_Modifier}]?)\u200d(?=\p{Extended_Pictographic})"
_DRAWS = f"{_REGION_FLAG}|{_EMOJI_JOINER}"
# Marks of direction set the order of reading, but only in a text that has something from right to left.
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}\u202b\u202e\u2067]")
_UNSEEN_OR_DRAWS = regex.compile(f"({_DRAWS})|{_INVISIBLE}")
_UNSEEN_OR_ORDERS = regex.compile(rf"({_DRAWS}|\p{{Bidi_Control}})|{_INVISIBLE}")
# Unicode's limit for stream-safe text (UAX #15). Normalising a longer run of marks takes quadratic time.
_TOO_MANY_MARKS = regex.compile(r"([\p{Mark}\p{Grapheme_Extend}]{30})[\p{Mark}\p{Grapheme_Extend}]+")

# NFKC would make 106 of 10⁶.
_RAISED = regex.compile(r"[⁰¹²³⁴-⁹]+")
_LOWERED = regex.compile(r"[₀-₉]+")

_TURKISH_LETTER = regex.compile("[çğıöşüÇĞİÖŞÜ]")
_ONLY_IN_TURKISH = regex.compile("[ğıĞİ]")
_NOT_IN_TURKISH = regex.compile(r"(?V1i)[\p{Latin}--[a-pr-vyzçğıöşüâîûİ]]")

_WORD = regex.compile(r"(?V1)[\p{Alphabetic}\p{Mark}]+")
# Cherokee is left out, as nearly all of it on the web is Latin in disguise.
_OF_ANOTHER_SCRIPT = regex.compile(r"(?V1)[\p{Letter}--\p{Latin}--\p{Common}--\p{Cherokee}]")
_LETTER = regex.compile(r"\p{Alphabetic}")
_HANDLE_OR_LINK = regex.compile(r"(?:[@#]|https?://)[!-~]+")  # Latin in a text of any script.
_ACCENTED_LATIN = regex.compile(r"[A-Za-z\xc0-\u024f\u1e00-\u1eff]+")
# Accents and stacked marks are of no one script. The two that are kept voice a Japanese syllable.
# Arabic's tatweel only stretches a word, and Hebrew is mostly written without its points.
_ACCENT = regex.compile(r"(?V1)[[\p{Inherited}--[\u3099\u309a]]||\u0640||[\p{Hebrew}&&\p{Mark}]]")
# No language mixes two of these scripts in a word, but lettering styles do.
_SCRIPTS = ("Cyrillic", "Greek", "Armenian", "Hebrew", "Georgian", "Thai", "Tibetan", "Canadian_Aboriginal", "Bopomofo")
_MIXES = (rf"\p{{{one}}}\p{{{other}}}" for one, other in permutations(_SCRIPTS, 2))
# Nor does any spell words with currency signs, or with Canadian syllables among Latin letters.
_ODD_LETTERS = (r"[\u20a0-\u20ab\u20ad-\u20bf][\p{Latin}\p{Sc}]", r"\p{Canadian_Aboriginal}\p{Latin}", r"\p{Lisu}")
_STYLED = regex.compile("|".join([*_MIXES, *_ODD_LETTERS]))
# Their words often run into Latin ones.
_UNSPACED_SCRIPTS = dict.fromkeys(("retain_chinese", "retain_japanese", "retain_korean", "retain_thai"), True)
# Cyrillic, then Greek letters that are drawn as Latin ones are. No two of a script give the same letter.
_TWINS = str.maketrans(
    "авекмнорстухіѕјԁԛԝАВЕКМНОРСТУХІЅЈ" + "αικνορτυχΑΒΕΖΗΙΚΜΝΟΡΤΥΧ",
    "abekmhopctyxisjdqwABEKMHOPCTYXISJ" + "aikvoptuxABEZHIKMNOPTYX",
)

_FLAG = regex.compile(rf"{_REGION_FLAG}|\p{{Regional_Indicator}}{{2}}")
_BOXED_LETTERS = {0x1F1E6 + place: ord("a") + place for place in range(26)}
_STANDS_FOR_I = regex.compile(r"(?<=\p{Letter})[!|](?=\p{Letter})")
_STANDS_FOR_A_LETTER = regex.compile(r"(?<=\p{Letter})[@$€]{1,3}|[@$€]{1,3}(?=\p{Letter})")
_SIGNS = str.maketrans("@$€", "ase")
_ALIKE = str.maketrans("013457lıøđłзбکیى", "oieastiiodie6كيي") | {ord("ß"): "ss"}
_KANA = {code: code - 0x60 for code in range(0x30A1, 0x30F7)}  # Katakana, as hiragana.
# Emoji that NFKC or folding would turn into letters or digits. Beside a letter, some stand for one.
_LETTERED_EMOJI = regex.compile(r"™|(?<!\w)(?:[ℹⓂ🅰🅱🅾🅿]\ufe0f?|\d\ufe0f?\u20e3)(?!\w)")
_PLAIN_LETTER = regex.compile(r"[A-Za-z\p{Cyrillic}\p{Greek}\p{Arabic}\p{Han}]")
_TURNED_ROUND = regex.compile(r"\u202e([^\u202c\n]*)")
# The German words that are another word with ss: Maße, Buße, Floß, Schoß and Ruß.
_NEEDS_ITS_SHARP_S = regex.compile(r"(?i)\b(?:ma|bu|flo|scho|ru)ß")
_NO_PART_OF_A_WORD = regex.compile(r"[^\p{Letter}\p{Number}\p{Mark}]")
_REPEATED = regex.compile(r"(\p{Letter})\1+")

_FEW_WORDS, _FEW_CHARACTERS = 4, 30
_UNSPACED_LETTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_LETTERS_IN_AN_UNSPACED_WORD = 2


def visible(text: str) -> str:
    """In its plainest Unicode form, without the characters that make no difference to what is drawn."""
    if text.isascii():
        return text
    unseen = _UNSEEN_OR_ORDERS if _RIGHT_TO_LEFT.search(text) else _UNSEEN_OR_DRAWS
    shown = _LOWERED.sub(r"_\g<0>", _RAISED.sub(r"^\g<0>", unseen.sub(r"\1", text)))
    return unicodedata.normalize("NFKC", _TOO_MANY_MARKS.sub(r"\1", shown))


def normalised(text: str) -> str:
    """Equal for texts that differ only in case, spacing, Unicode form and characters that can't be seen."""
    return " ".join(_lower(visible(text)).split())


def folded(text: str) -> str:
    """With plain letters for look-alike and decorated ones. Accents stay, and so do the words of another script."""
    if text.isascii():
        return text
    text = visible(text)
    if _is_mostly_another_script(_HANDLE_OR_LINK.sub("", text)):
        return text
    return _WORD.sub(lambda match: _plain(match[0]), text)


def skeleton(text: str) -> str:
    """Only the letters and digits, read through accents, digits and signs for letters, spacing and repetition."""
    if _PLAIN_LETTER.search(text):
        text = _LETTERED_EMOJI.sub("", text)
    text = _TURNED_ROUND.sub(lambda match: match[1][::-1], text)
    plain = normalised(_guessed(visible(text), anything=True) if _STYLED.search(text) else folded(text))
    # Boxed letters spell words, but beside other letters a pair of them is a flag.
    letters = (_FLAG.sub("", plain) if _LETTER.search(plain) else plain).translate(_BOXED_LETTERS)
    letters = _without_accents(letters).translate(_TWINS)
    letters = _STANDS_FOR_I.sub("i", letters)
    letters = _STANDS_FOR_A_LETTER.sub(lambda match: match[0].translate(_SIGNS), letters)
    letters = _NO_PART_OF_A_WORD.sub("", letters.translate(_ALIKE).translate(_KANA))
    return _REPEATED.sub(r"\1", letters) or "".join(plain.split())


def are_other_words(one: str, other: str) -> bool:
    """For two texts with the same skeleton: whether they differ in something that it drops, and that has a meaning."""
    one, other = visible(one), visible(other)
    flags, other_flags = set(_FLAG.findall(one)), set(_FLAG.findall(other))
    if flags - other_flags and other_flags - flags:
        return True
    in_capitals = one.isupper() or other.isupper()  # There, ß is written SS.
    if len(_NEEDS_ITS_SHARP_S.findall(one)) != len(_NEEDS_ITS_SHARP_S.findall(other)) and not in_capitals:
        return True
    return _is_turkish(one) and _is_turkish(other) and _lower(one).count("ı") != _lower(other).count("ı")


def is_a_few_words(text: str) -> bool:
    text = normalised(text)
    words = len(text.split()) + len(_UNSPACED_LETTER.findall(text)) // _LETTERS_IN_AN_UNSPACED_WORD
    return words <= _FEW_WORDS and len(text) <= _FEW_CHARACTERS


def _lower(text: str) -> str:
    """Not `casefold`, which makes one word of "Maßen" and "Massen". In Turkish, I is the capital of ı, and İ of i."""
    if _is_turkish(text):
        text = text.replace("I", "ı").replace("İ", "i")
    return text.lower().replace("ς", "σ")


def _is_turkish(text: str) -> bool:
    if not _TURKISH_LETTER.search(text):
        return False
    return bool(_ONLY_IN_TURKISH.search(text)) or not _NOT_IN_TURKISH.search(text)


def _is_mostly_another_script(text: str) -> bool:
    return 2 * len(_OF_ANOTHER_SCRIPT.findall(text)) > len(_LETTER.findall(text))


def _plain(word: str) -> str:
    """The library would turn a Russian word into Latin nonsense, and different words into the same."""
    if _ACCENTED_LATIN.fullmatch(word):
        return word
    as_latin = word.translate(_TWINS)
    if as_latin.isascii():
        return as_latin
    return word if _is_mostly_another_script(word) else _guessed(word)


def _guessed(text: str, anything: bool = False) -> str:
    """Accents go first, as the library takes some accented letters for others."""
    kept = {} if anything else _UNSPACED_SCRIPTS
    return str(decancer_py.parse(_without_accents(text), disable_bidi=True, **kept))


def _without_accents(text: str) -> str:
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text)))
