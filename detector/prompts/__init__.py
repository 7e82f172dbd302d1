"""The prompts, as templates."""

import json
import re
from functools import cache
from pathlib import Path

import jinja2

from detector.content import Content, digest
from detector.jsontext import well_formed

# Chat templates mark turns and images with tokens such as <image>, <|im_end|> and [INST], and tokenizers honour them
# wherever they stand.
_MARKER = re.compile(r"<(?=[A-Za-z|｜/<])|\[(?=/?[A-Za-z_]+\])")
_JUDGES = (
    *("role", "post", "policy", "alone", "reminders"),
    *("judge", "live", "tree", "quick", "local", "excuse", "describe", "described"),
)


def quote(text: str) -> str:
    """The text as a JSON string on one line, which can neither end its quotation nor spell a special token."""
    quoted = json.dumps(well_formed(text), ensure_ascii=False)
    quoted = re.sub("[\x85\u2028\u2029]", _escape, quoted)
    return _MARKER.sub(_escape, quoted)


def inert(text: str) -> str:
    """The text as it is, for a model that takes nothing else, but unable to spell a special token."""
    return _MARKER.sub(r"\g<0> ", well_formed(text))


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_templates.filters.update(quote=quote, inert=inert)
compile_template = cache(_templates.from_string)


@cache
def version() -> str:
    """Changes when a template that the judge reads does."""
    return digest(*(Path(__file__).with_name(f"{name}.j2").read_text("utf-8") for name in _JUDGES))


def render(name: str, **values: object) -> str:
    return _templates.get_template(f"{name}.j2").render(values).strip()


def around_post(recurring: str, post: Content, reminders: str = "") -> tuple[str, int]:
    """A prompt in the order that suits a server's prefix cache, and how many of its first characters recur.

    Pictures come before any text, so a post that has some comes first, and all the calls on it share that.
    """
    if post.all_pictures:
        return "\n\n".join(filter(None, [render("post", post=post), reminders, recurring])), 0
    front = f"{render('role')}\n\n{recurring}\n\n"
    return front + "\n\n".join(filter(None, [reminders, render("post", post=post, introduced=True)])), len(front)
