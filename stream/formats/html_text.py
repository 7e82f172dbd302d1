"""The text that a reader sees in a status's HTML."""

from html import unescape
from html.parser import HTMLParser

from detector.errors import BadInput

# Posts from other servers may hold lists and quotes, whose words would otherwise run together.
_BREAKS = {"p": 2, "blockquote": 2, "pre": 2, "ul": 2, "ol": 2, "li": 1}


def html_to_text(markup: str) -> str:
    reader = _Reader()
    try:
        reader.feed(markup)
        # What is left unparsed starts at an unclosed tag, and is kept as text. close() would take quadratic time
        # over it (CVE-2025-6069) or, where that is fixed, drop it.
        reader.handle_data(unescape(reader.rawdata))
    except (AssertionError, ValueError):  # How html.parser refuses `<![x`, and an entity of thousands of digits.
        raise BadInput("content: not HTML") from None
    return "".join(reader.pieces)


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__(convert_charrefs=True)
        self.pieces: list[str] = []
        self._breaks_due = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "br":
            self.pieces.append("\n")
        self.handle_endtag(tag)

    def handle_endtag(self, tag: str) -> None:
        self._breaks_due = max(self._breaks_due, _BREAKS.get(tag, 0))

    def handle_data(self, data: str) -> None:
        if not data or (self._breaks_due and data.isspace()):
            return
        if self.pieces:
            self.pieces.append("\n" * self._breaks_due)
        self.pieces.append(data)
        self._breaks_due = 0
