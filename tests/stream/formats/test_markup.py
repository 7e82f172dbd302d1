import html

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream.formats.markup import MAX_MARKDOWN_CHARS, MAX_TAGS, MAX_WORDS, read_html, read_markdown

A, B, CLIP = "https://m.example/a.png", "https://m.example/b.png", "https://m.example/c.mp4"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<p>a</p>\n<p>b<br>c<br/>d</p>", "a\n\nb\nc\nd"),
        ("<p>a</p><ul><li>b</li><li>c</li></ul>", "a\n\nb\nc"),
        ("fish &amp", "fish &"),
        ("a <!-- never closed", "a <!-- never closed"),
        ("<div><![x y]>a nasty remark</div>", "a nasty remark"),
        ("x <y and so on", "x <y and so on"),
        ("<td>a</td><td>b</td>", "a\nb"),
        ("<template>a</template> <textarea><b>c</b></textarea>", "a <b>c</b>"),
        ("&#" + "9" * 5000 + ";\ud800", "\ufffd\ufffd"),
        ("<script>hidden words", "hidden words"),
        ("<blockquote>a<br>b<blockquote>c</blockquote></blockquote>d", "> a\n> b\n\n> > c\n\nd"),
        ('<a href="https://odd.example/in">soup</a>!', "soup (https://odd.example/in)!"),
        ('<a href="https://odd.example/in">fine.example</a>', "fine.example (https://odd.example/in)"),
        ('<a href="https://odd.example/in"><span>https://</span>odd.example/in</a>', "https://odd.example/in"),
        ('<a href="https://r.example/@ann">@<span>ann</span></a>', "@ann"),
        ('<a href="https://odd.example/in">@ann', "@ann (https://odd.example/in)"),
        (f'a<img src="{A}" alt="b" title="c">', "a\nb\nc"),
    ],
)
def test_html_text(markup, text):
    assert read_html(markup).text == text


@pytest.mark.parametrize(
    ("markup", "images", "videos"),
    [
        (f'<IMG SRC="{A}" src="{B}">', [A], []),
        (f'<img src="{A}" srcset="{A} 1x,{B} 2x">', [A, B], []),
        (f'<picture><source srcset="{B}"><img src="//m.example/a.png"></picture>', [B, A], []),
        (f'<video poster="{A}"><source src="{CLIP}"></video>', [A], [CLIP]),
    ],
)
def test_html_media(markup, images, videos):
    parts = read_html(markup)
    assert (parts.images, parts.videos, parts.unseen) == (images, videos, [])


@pytest.mark.parametrize(
    "markup",
    [
        '<audio src="a.mp3">',
        '<iframe src="https://v.example/1"></iframe>',
        "<svg><path/></svg>",
        '<svg><use href="#a"/><text>words</text></svg>',
        '<svg><use href="#a"/><use href="#a" x="9"/></svg>',
        '<svg><use href="#a"><set attributeName="href" to="b.svg#c"/></use></svg>',
        '<svg><use href="#a" xlink:href="https://m.example/b.svg#c"/></svg>',
        f'<svg><image href="{A}"/></svg>',
        f"<style>p {{background: url({A})}}</style>",
        f'<body background="{A}">',
        f'<img src="{A}" alt="never closed>',
        "<!-- never closed <p>words</p>",
        f'<noscript><!--</noscript><img src="{A}">-->',
        f'<math><b><xmp><!--</xmp><img src="{A}">-->',
        "<video></video>",
        '<video src="https://m.example/live.m3u8">',
        f'<p style="background: URL({A})">',
    ],
)
def test_what_html_shows_and_a_post_cannot_carry_is_unseen(markup):
    assert len(read_html(markup).unseen) == 1


@pytest.mark.parametrize("attribute", ["href", "xlink:href"])
def test_an_icon_from_the_pages_sprite_is_no_unseen_part(attribute):
    icon = f'<svg class="icon icon-expand" aria-hidden="true"><use {attribute}="#expand"></use></svg>'
    parts = read_html(f'<p>My shed</p><a href="{A}"><img src="{A}">{icon}</a>')
    assert (parts.text, parts.images, parts.unseen) == (f"My shed ({A})", [A], [])
    assert read_html(f"{icon}<p>My shed</p>").unseen == []


@pytest.mark.parametrize("before", ["<!-->", "<!-- a --!>", "<template>", "<noscript>", "<table>", "<frameset>"])
def test_nothing_before_a_picture_hides_it(before):
    assert read_html(f'{before}<img src="{A}">-->').images == [A]


def test_an_inline_picture_counts_as_one_word():
    picture = "data:image/png;base64," + "AAA/" * MAX_WORDS
    assert read_html(f'<img src="{picture}">').images == [picture]


def test_an_unclosed_link_is_not_copied_into_every_paragraph():
    assert read_html(f'<p><a href="{A}">x</p>' + "<p>y</p>" * 100).text.count(A) == 1


@pytest.mark.parametrize(
    ("source", "text", "images", "videos"),
    [
        (f"See ![a pot]({A})", "See \na pot", [A], []),
        (f"![][1]\n\n[1]: {A}", "", [A], []),
        (f"![]({CLIP})", "", [], [CLIP]),
        (f'<img src="{A}">', f'<img src="{A}">', [A], []),
        ("<you are> **wrong**", "<you are> wrong", [], []),
        ("> a\n\n[b](https://odd.example/in)", "> a\n\nb (https://odd.example/in)", [], []),
        (f"`![]({A})`", f"![]({A})", [], []),
    ],
)
def test_markdown(source, text, images, videos):
    parts = read_markdown(source)
    assert (parts.text, parts.images, parts.videos, parts.unseen) == (text, images, videos, [])


@pytest.mark.parametrize(
    ("read", "source"),
    [
        (read_markdown, "a" * (MAX_MARKDOWN_CHARS + 1)),
        (read_markdown, ">" * 30 + " deep words"),
        (read_html, "<b>" * (MAX_TAGS + 1)),
        (read_html, "<b " + "a/" * MAX_WORDS + ">"),
        (read_markdown, "[a] " * 1000 + "\n\n[a]: /" + "b" * 1000),
    ],
    ids=["long", "deep", "tags", "attributes", "links"],
)
def test_past_a_limit_the_source_is_kept_and_unseen(read, source):
    parts = read(source)
    assert (parts.text, len(parts.unseen)) == (source, 1)


def test_many_unclosed_tags_are_kept_as_text():
    assert read_html("<a " * 50_000).text == "<a " * 50_000


PIECES = [
    "<p>",
    "</p>",
    "<b>",
    "<a href='",
    "'",
    ">",
    "<",
    "<![",
    "<svg>",
    "<table>",
    "<select>",
    "<script>",
    "&#",
    " ",
]


@settings(derandomize=True, max_examples=300, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_no_markup_hides_the_words_after_it(pieces):
    assert "leek" in read_html("".join(pieces) + " leek").text


@settings(derandomize=True, max_examples=100, database=None)
@given(st.text("<>&;#\"' ampltx0\né🙂").filter(str.strip))
def test_escaped_text_comes_back(text):
    assert read_html(f"<p>{html.escape(text)}</p>").text == text


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.lists(st.sampled_from(["> ", "- ", "1. ", "# ", "*", "**", "[", "<b>", "\n", " "]), max_size=40))
def test_no_markdown_around_a_word_hides_it(marks):
    assert "leek" in read_markdown("".join(marks) + " leek").text
