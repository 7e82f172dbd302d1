"""A repost of what a moderator decided gets that ruling. One that only may be a removed post gets a hold."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageFilter

from detector import letters
from detector.content import Content, Picture
from detector.evidence import authority
from detector.evidence.authority import Precedent
from detector.holds import RESEMBLES_REMOVED, Hold
from detector.media.settings import MediaSettings
from detector.method.retrieval import LIVE, PreparedPost, Retriever, View
from detector.policies import Policy
from detector.store import cases, contents, precedents
from detector.store.cases import Case
from detector.store.database import Connection

# The largest difference counts, not the mean, as a changed letter touches few pixels. The blur evens out compression.
_GREY_TESTS = ((0.5, 46), (0.8, 24))  # Blur and tolerance: for a sharp speck, and for a faint word.
_LEGIBLE_SIDE = 384
_COLOUR_SIZE, _COLOUR_TOLERANCE = (96, 96), 24  # Grey alone misses red text on green.
_LONGEST_SIDE = 1400
_MOST_COMPARED = 8  # With more candidates than this, the index picks the ones that are compared pixel by pixel.


def leading(connection: Connection, policy: Policy, fingerprint: str | None, revision: int) -> Precedent | None:
    """The decision that stands for the posts with that fingerprint."""
    return _leading(connection, policy, fingerprint, View(revision))


def exact(connection: Connection, policy: Policy, content: Content, hidden: Iterable[str] = ()) -> Precedent | None:
    """The same visible text, media bytes and context carry either decision."""
    return _leading(connection, policy, content.fingerprint, LIVE.hiding(hidden)) if content.is_whole else None


@dataclass(frozen=True)
class Search:
    found: Precedent | Hold | None
    revision: int
    candidates: list[Case]
    """The removed posts with like words. Their pictures, where the bytes differ, have yet to be compared."""


def search(connection: Connection, policy: Policy, content: Content, view: View = LIVE) -> Search:
    """All that can be told without opening a picture."""
    revision = view.revision_in(connection)
    view = replace(view, revision=revision)
    if not content.is_whole:
        return Search(None, revision, [])
    if same := _leading(connection, policy, content.fingerprint, view):
        return Search(same, revision, [])
    candidates = precedents.removed_with_wording(connection, policy.name, content, revision, _MOST_COMPARED + 1)
    hold = None
    for case in candidates:
        theirs = contents.load(connection, case.content_hash)
        if theirs and theirs.sources in (content.sources, ()):
            found = _as_a_copy(connection, policy, content, case, theirs, view)
            if isinstance(found, Precedent):
                return Search(found, revision, [])
            hold = hold or found
    return Search(hold, revision, candidates)


@dataclass(frozen=True)
class Precedents:
    retriever: Retriever
    limits: MediaSettings

    async def find(self, prepared: PreparedPost, policy: Policy) -> Precedent | Hold | None:
        read, content = self.retriever.database.read, prepared.content
        first = await read(search, policy, content, prepared.view)
        if not content.pictures:
            return first.found
        found, revision, candidates = first.found, first.revision, first.candidates
        if len(candidates) > _MOST_COMPARED:
            revision = await self.retriever.catch_up(prepared.view)
            pool = await self.retriever.pool(prepared, policy, revision)
            candidates = await read(precedents.removed_with_wording, policy.name, content, revision, len(pool), pool)
        view = replace(prepared.view, revision=revision)
        for case in candidates:
            theirs = await read(contents.load, case.content_hash)
            if not (theirs and theirs.sources):
                continue
            if theirs.sources == content.sources or await asyncio.to_thread(
                _is_reencoded, content, theirs, self.limits
            ):
                copy = await read(_as_a_copy, policy, content, case, theirs, view)
                if isinstance(copy, Precedent):
                    return copy
                found = found or copy
        return found


def _is_reencoded(ours: Content, theirs: Content, limits: MediaSettings) -> bool:
    """Whether only the compression or the size of its stills differs. Call it off the event loop."""
    if not (ours.pictures and ours.wording == theirs.wording and ours.is_whole and theirs.is_whole):
        return False
    if ours.speech != theirs.speech:
        return False
    # An animation or a long screenshot gives several pictures for one source.
    if limits.max_frames == 1 or not len(ours.sources) == len(ours.pictures) == len(theirs.pictures):
        return False
    longest = min(_LONGEST_SIDE, limits.longest_side - 1)  # Past it, small text may have been scaled away.
    return all(_alike(a, b, longest) for a, b in zip(ours.pictures, theirs.pictures, strict=True))


def _alike(ours: Picture, theirs: Picture, longest: int) -> bool:
    a, b = ours.open().convert("YCbCr"), theirs.open().convert("YCbCr")
    scale = min(max(a.size) / min(max(b.size), _LEGIBLE_SIDE), 1)
    if max(*a.size, *b.size) > longest or scale < 0.5 or not _same_shape(a, b):
        return False
    (grey_a, *colour_a), (grey_b, *colour_b) = a.split(), b.split()
    size, fading = min(a.size, b.size), scale**2  # Shrinking a copy fades a small change with its area.
    return all(_difference(grey_a, grey_b, size, blur) <= most * fading for blur, most in _GREY_TESTS) and all(
        _difference(x, y, _COLOUR_SIZE, blur=0) <= _COLOUR_TOLERANCE for x, y in zip(colour_a, colour_b, strict=True)
    )


def _same_shape(a: Image.Image, b: Image.Image) -> bool:
    """Equal aspect ratios, but for the pixel that resizing rounds away."""
    return abs(a.width * b.height - a.height * b.width) <= max(*a.size, *b.size)


def _difference(a: Image.Image, b: Image.Image, size: tuple[int, int], blur: float) -> int:
    x, y = (
        np.asarray(band.resize(size, Image.Resampling.LANCZOS).filter(ImageFilter.GaussianBlur(blur)), np.int16)
        for band in (a, b)
    )
    return int(np.abs(x - y).max())


def _leading(connection: Connection, policy: Policy, fingerprint: str | None, view: View) -> Precedent | None:
    revision = view.revision_in(connection)
    copies = precedents.ranked(connection, policy.name, fingerprint, revision)
    found = authority.among_copies([each for each in copies if each.case_id not in view.hidden], policy.version)
    if not found:
        return None
    top, doubt = found
    return Precedent(cases.active(connection, [top.revision], revision)[0], True, revision, doubt)


def _as_a_copy(
    connection: Connection, policy: Policy, ours: Content, case: Case, theirs: Content, view: View
) -> Precedent | Hold | None:
    """What a removed post with like words, and with the same pictures or none, means for ours.

    A changed copy carries only a removal: an approval would be a way to slip a change past us.
    """
    lead = _leading(connection, policy, case.fingerprint, view)
    if not lead or lead.ruling.label == "benign" or letters.are_other_words(ours.text, theirs.text):
        return None
    has_more = len(ours.sources) > len(theirs.sources) or len(ours.context) > len(theirs.context)
    if has_more and not theirs.sources and letters.is_a_few_words(theirs.text):
        return None  # A few words take their meaning from the picture or the post that they stand under.
    if not has_more and _as_read(ours) == _as_read(theirs):
        return replace(lead, exact=False)
    return Hold(RESEMBLES_REMOVED, f"it may be a changed copy of case {case.id}, which was found harmful")


def _as_read(content: Content) -> list[str]:
    """Its words through look-alike letters, then its context."""
    context = (f"{each.relation} {each.content.fingerprint if each.content else each.key}" for each in content.context)
    return [letters.normalised(letters.folded(content.text)), *context]
