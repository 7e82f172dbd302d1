"""What a reader sees of a body written in HTML or Markdown."""

import re
import uuid
from functools import cache
from typing import Any
from urllib.parse import unquote

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from detector.field_names import kind_of_file
from detector.jsontext import well_formed
from stream.formats.draft import PostDraft, plain_form

# The parsers run on the event loop. HTML5's takes time by the square of the nesting, and of one tag's attributes.
MAX_TAGS = 10_000
MAX_WORDS = 30_000
MAX_MARKDOWN_CHARS = 50_000
_MAX_MARKDOWN_LINK_CHARS = 10 * MAX_MARKDOWN_CHARS

# HTML5 has rules of its own for these elements. It copies an unclosed one of the first line into each later
# paragraph, which turns 40 kB into 60 MB. It drops or hides those of the second when they are out of place, which
# runs words together. So they are parsed under a name that has no rules.
_SPECIAL_TAG = re.compile(
    r"<(/?)(?=(?:a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u"
    r"|table|caption|thead|tbody|tfoot|tr|td|th|template|body|frame)[\t\n\f\r />])",
    re.IGNORECASE | re.ASCII,
)
# Random, so that no author can write them.
_PREFIX = f"z{uuid.uuid4().hex}-"
_END = f"z{uuid.uuid4().hex}"
_INLINE_FILE = re.compile(r";base64,[A-Za-z0-9+/]+")
_WORD_BREAK = re.compile(r"""[\s/"']+""")

# The line breaks around each block, whose words would otherwise run together.
_PARAGRAPHS = "p blockquote pre ul ol dl table hr figure details h1 h2 h3 h4 h5 h6"
_LINES = "li dt dd div tr td th caption figcaption summary section article aside header footer"
_BREAKS = dict.fromkeys(_PARAGRAPHS.split(), 2) | dict.fromkeys(_LINES.split(), 1)
_UNSEEN = {
    "audio": "audio",
    "track": "a video's subtitles",
    "canvas": "a drawing",
    **dict.fromkeys(("iframe", "frame", "embed", "object"), "an embedded page or player"),
}
_AMBIGUOUS = "HTML that browsers read in another way"
_MAX_QUOTE_MARKS = 5
_CSS_PICTURE = re.compile(r"url\(|image-set\(", re.IGNORECASE)
_PROFILE_OR_TAG = re.compile(r"https?://[^/]+/(?:@|users/|u/|tags?/)([^/]+)/?")


def read_html(markup: str) -> PostDraft:
    """Takes any string, as a browser does. Past a limit, the source is the text, and counts as unseen."""
    if markup.count("<") > MAX_TAGS:
        return PostDraft([markup], unseen=[f"HTML of over {MAX_TAGS:,} tags"])
    # A slash may start an attribute. Written as an entity it can't, so an inline picture counts as one word.
    source = _INLINE_FILE.sub(lambda file: file[0].replace("/", "&#47;"), well_formed(markup))
    if len(_WORD_BREAK.split(source, MAX_WORDS)) > MAX_WORDS:
        return PostDraft([markup], unseen=[f"HTML of over {MAX_WORDS:,} words and attributes"])
    # The parser would drop a tag that is never closed, such as the end of `x <y and so on`.
    closed, bracket, rest = source.rpartition(">")
    source = _SPECIAL_TAG.sub(rf"<\1{_PREFIX}", closed + bracket) + rest.replace("<", "&lt;") + _END
    # selectolax has a fragment's first node stand for all of it, so that is a comment.
    fragment = LexborHTMLParser(f"<!---->{source}", is_fragment=True, options=LexborDocumentOptions.WO_EVENTS)
    reader = _Reader()
    parts = reader.read(fragment.root)
    if not reader.reached_end:
        # What a reader sees of it depends on the page around it.
        parts.texts = [markup]
        parts.unseen.append("HTML with a comment or an attribute that is never closed")
    return parts


def read_markdown(source: str) -> PostDraft:
    """Some platforms obey HTML inside Markdown and some print it, so it stays in the text and its media count too."""
    if len(source) > MAX_MARKDOWN_CHARS:
        return PostDraft([source], unseen=[f"Markdown of over {MAX_MARKDOWN_CHARS:,} characters"])
    printed = _render(source, obeys_html=False)
    if "<" in source:
        obeyed = _render(source, obeys_html=True)
        printed.images = list(dict.fromkeys(printed.images + obeyed.images))
        printed.videos += obeyed.videos
        printed.unseen += obeyed.unseen
    return printed


def _render(source: str, *, obeys_html: bool) -> PostDraft:
    parser = _markdown_parser(obeys_html)
    tokens = parser.parse(source)
    # markdown-it drops, without a word, whatever lies deeper than this.
    if any(token.level >= parser.options["maxNesting"] - 1 for token in tokens):
        return PostDraft([source], unseen=["Markdown that is nested too deep"])
    # A reference repeats its address at each use.
    links = (child.attrs.values() for token in tokens for child in token.children or ())
    if sum(len(str(value)) for values in links for value in values) > _MAX_MARKDOWN_LINK_CHARS:
        return PostDraft([source], unseen=["Markdown whose links are too long"])
    return read_html(parser.renderer.render(tokens, parser.options, {}))


@cache
def _markdown_parser(obeys_html: bool) -> Any:
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark", {"html": obeys_html})


class _Reader:
    def __init__(self) -> None:
        self.reached_end = False
        self._parts = PostDraft()
        self._pieces: list[str] = []
        self._breaks_due = 0
        self._at_line_start = True
        self._quote_depth = 0
        self._math_depth = 0
        self._link: tuple[str, int] | None = None
        """The open link's address, and the piece at which its label starts."""
        self._player = ""
        """`video` or `audio`, while inside one."""
        self._has_source = False

    def read(self, node: LexborNode | None) -> PostDraft:
        """Reads a node and those after it. Elements may nest deeper than Python's calls can."""
        open_elements: list[LexborNode] = []
        while node is not None or open_elements:
            if node is None:
                element = open_elements.pop()
                self._end(_tag(element))
                node = element.next
            elif node.is_element_node:
                self._start(node)
                open_elements.append(node)
                node = node.first_child
            else:
                text = node.text_content or ""
                self._check_noscript(text or node.comment_content or "")
                self.reached_end |= _END in text
                self._add_text(_unmarked(text))
                node = node.next
        self._parts.texts.insert(0, "".join(self._pieces))
        self._parts.images = list(dict.fromkeys(self._parts.images))
        return self._parts

    def _start(self, element: LexborNode) -> None:
        tag = _tag(element)
        values = {name: _unmarked(value or "").strip() for name, value in element.attributes.items()}
        self._check_noscript(" ".join([*values, *values.values()]))
        self._math_depth += tag == "math"
        if self._math_depth and tag != element.tag:  # Under its own name, it would end the formula.
            self._parts.unseen.append(_AMBIGUOUS)
        self._breaks_due = max(self._breaks_due, _BREAKS.get(tag, 0))
        self._parts.texts += [values.get("alt", ""), values.get("title", "")]
        if tag in _UNSEEN:
            self._parts.unseen.append(_UNSEEN[tag])
        if tag == "svg" and _draws(element):
            self._parts.unseen.append("a drawing")
        style = element.text(deep=False) if tag == "style" else values.get("style", "")
        if values.get("background") or _CSS_PICTURE.search(style):
            self._parts.unseen.append("a background picture")
        match tag:
            case "br":
                self._pieces.append("\n")
                self._at_line_start = True
            case "blockquote":
                self._quote_depth += 1
            case "a":
                self._close_link()
                self._link = (values.get("href", ""), len(self._pieces))
            case "video" | "audio":
                self._close_player()
                self._player = tag
                self._add_picture(values.get("poster", ""))
                self._add_source(values.get("src", ""))
            case "source" if self._player:
                self._add_source(values.get("src", ""))
            case "img" | "image" | "source" | "input":
                self._add_picture(values.get("src") or values.get("data-src", ""))
                for candidate in re.split(r",\s+|(?<=\d[wx]),", values.get("srcset", "")):
                    self._add_picture(next(iter(candidate.split()), ""))

    def _end(self, tag: str) -> None:
        self._breaks_due = max(self._breaks_due, _BREAKS.get(tag, 0))
        if tag == "blockquote":
            self._quote_depth -= 1
        elif tag == "math":
            self._math_depth -= 1
        elif tag == "a":
            self._close_link()
        elif tag == self._player:
            self._close_player()

    def _check_noscript(self, source: str) -> None:
        """A browser that runs scripts ends a `noscript` even inside a comment or an attribute, and shows the rest."""
        if "</noscript" in source.lower():
            self._parts.unseen.append(_AMBIGUOUS)

    def _add_text(self, data: str) -> None:
        if not data or (self._breaks_due and data.isspace()):
            return
        if self._pieces and self._breaks_due:
            self._pieces.append("\n" * self._breaks_due)
            self._at_line_start = True
        self._breaks_due = 0
        if marks := "> " * min(self._quote_depth, _MAX_QUOTE_MARKS):
            data = (marks if self._at_line_start else "") + re.sub(r"\n(?=.)", f"\n{marks}", data)
        self._pieces.append(data)
        self._at_line_start = data.endswith("\n")

    def _close_link(self) -> None:
        if self._link:
            address, start = self._link
            label = "".join(self._pieces[start:]).strip("> \n")
            if address and not _is_spelled_out(address, label):
                self._pieces.append(f" ({address})")
        self._link = None

    def _add_picture(self, address: str) -> None:
        # Markdown has no syntax for a video, so forums use a picture's.
        if kind_of_file(address) == "video":
            self._parts.add_video(_with_scheme(address))
        elif address:
            self._parts.images.append(_with_scheme(address))

    def _add_source(self, address: str) -> None:
        if address and self._player == "video":
            self._parts.add_video(_with_scheme(address))
            self._has_source = True

    def _close_player(self) -> None:
        if self._player == "video" and not self._has_source:
            self._parts.unseen.append("a video")
        self._player, self._has_source = "", False


def _tag(element: LexborNode) -> str:
    return (element.tag or "").removeprefix(_PREFIX)


def _unmarked(text: str) -> str:
    return text.replace(_PREFIX, "").replace(_END, "")


def _draws(svg: LexborNode) -> bool:
    """Whether an SVG does more than show one icon from the page's own sprite. Several could make a picture."""
    children = [child for child in svg.iter() if child.is_element_node]
    if any(grandchild.is_element_node for child in children for grandchild in child.iter()):
        return True
    shapes = [child for child in children if child.tag not in ("title", "desc")]
    if len(shapes) != 1:
        return bool(shapes)
    addresses = [value or "" for name, value in shapes[0].attributes.items() if name.endswith("href")]
    return shapes[0].tag != "use" or not all(address.startswith("#") for address in addresses)


def _with_scheme(address: str) -> str:
    return f"https:{address}" if address.startswith("//") else address


def _is_spelled_out(address: str, label: str) -> bool:
    """Whether the label says where the link leads: it is the address, or the mention or hashtag whose page that is."""
    page = _PROFILE_OR_TAG.fullmatch(unquote(address))
    if page and label.startswith(("@", "#")):
        return page[1].casefold() == label[1:].partition("@")[0].casefold()
    return plain_form(unquote(address)) == plain_form(unquote(label))
