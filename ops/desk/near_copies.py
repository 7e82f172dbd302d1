"""The other posts on a card, with how each differs from the one that is shown."""

from collections import defaultdict
from difflib import SequenceMatcher

import regex

from detector.messages import Message, Verdict
from detector.store import bundles, contents
from detector.store.database import Connection
from detector.store.ledger import Ledger
from ops.desk import stories
from ops.desk.stories import ShownContent

MOST_SHOWN = 50
"""The rest of a larger card comes next."""
_MOST_READ = 5000
_MOST_COMPARED = 1000  # Pieces of a text. Comparing takes time with the square.
_PIECE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[^\s\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]+|\s+")


class Stretch(Message):
    text: str
    differs: bool


class NearCopy(Message):
    post_id: str
    verdict_ids: dict[str, str]
    """By each policy that it waits under."""
    copies: int
    """How many posts on the card have exactly this content."""
    content: ShownContent
    marked: list[Stretch]
    """All of its text. An empty stretch that differs stands where words of the shown post are missing."""


def marked(shown: str, other: str) -> list[Stretch]:
    ours, theirs = _PIECE.findall(shown)[:_MOST_COMPARED], _PIECE.findall(other)
    steps = SequenceMatcher(None, ours, theirs[:_MOST_COMPARED], autojunk=False).get_opcodes()
    found = [Stretch(text="".join(theirs[start:end]), differs=step != "equal") for step, _, _, start, end in steps]
    rest = "".join(theirs[_MOST_COMPARED:])
    return [*found, Stretch(text=rest, differs=True)] if rest else found


def on_card(connection: Connection, ledger: Ledger, key: str, shown: Verdict) -> list[NearCopy]:
    """A post for each other content, but for the shown post's own copies, which its decision settles."""
    waiting = bundles.on_card(connection, ledger.name, key, _MOST_READ)
    others = {each.content_hash for each in waiting} - {shown.content_hash}
    fingerprints = contents.fingerprints(connection, {*others, shown.content_hash}) if others else {}
    by_content = defaultdict(list)
    for each in waiting:
        fingerprint = fingerprints.get(each.content_hash)
        if each.post_id != shown.post_id and fingerprint != fingerprints.get(shown.content_hash):
            by_content[fingerprint].append(each)
    text, found = stories.shown_content(connection, shown.content_hash).text if by_content else "", []
    for first, *rest in list(by_content.values())[:MOST_SHOWN]:
        content = stories.shown_content(connection, first.content_hash)
        own = {each.policy: each.verdict_id for each in (first, *rest) if each.post_id == first.post_id}
        copies = len({each.post_id for each in (first, *rest)})
        found.append(
            NearCopy(
                post_id=first.post_id,
                verdict_ids=own,
                copies=copies,
                content=content,
                marked=marked(text, content.text),
            )
        )
    return found
