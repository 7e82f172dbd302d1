"""Bluesky Jetstream events, in the v1 `/subscribe` shape."""

import re
from typing import Any

from detector.errors import BadInput
from detector.messages import Post, Problem
from stream.formats.image_urls import UrlTemplate
from stream.formats.outcomes import PostEvent, Skip
from stream.formats.values import as_text, objects, optional, required

CDN = "https://cdn.bsky.app/img/feed_fullsize/plain/{did}/{cid}@jpeg"

_POSTS = "app.bsky.feed.post"
_TID_DIGITS = "234567abcdefghijklmnopqrstuvwxyz"
_TID = re.compile("[2-7a-j][2-7a-z]{12}")
_VIDEO = Problem(code="unsupported_media", message="The post has a video, which can't be judged.")
_UNKNOWN = Problem(code="unsupported_media", message="The post embeds something of an unknown kind.")


def read_event(value: object, urls: UrlTemplate) -> PostEvent | Skip:
    event = required(value, dict, "Jetstream event")
    if required(event.get("kind"), str, "kind") != "commit":
        return Skip("not_a_post")
    commit = required(event.get("commit"), dict, "commit")
    if required(commit.get("collection"), str, "commit.collection") != _POSTS:
        return Skip("not_a_post")
    did, rkey = required(event.get("did"), str, "did"), required(commit.get("rkey"), str, "commit.rkey")
    fields = {"id": f"at://{did}/{_POSTS}/{rkey}", "author": did, "version": _version(commit.get("rev"))}
    if commit.get("operation") == "delete":
        return PostEvent(Post.parse({**fields, "deleted": True}))
    if commit.get("operation") not in ("create", "update"):
        raise BadInput("commit.operation: expected create, update or delete")
    record = required(commit.get("record"), dict, "commit.record")
    embed = _Embed(optional(record.get("embed"), dict, "commit.record.embed"))
    text = as_text([optional(record.get("text"), str, "commit.record.text"), embed.texts])
    images = [urls.fill(did=did, cid=cid) for cid in embed.cids]
    return PostEvent(Post.parse({**fields, "text": text, "images": images}), tuple(embed.unseen))


def _version(rev: object) -> int | None:
    """The microseconds in the repository's revision. `time_us` would make an old commit new on another relay."""
    if not isinstance(rev, str) or not _TID.fullmatch(rev):
        return None
    number = 0
    for digit in rev:
        number = number * 32 + _TID_DIGITS.index(digit)
    return number >> 10  # The low bits name a clock.


class _Embed:
    """The text and image blobs of a post's `embed`."""

    def __init__(self, embed: dict[str, Any]) -> None:
        self.texts: list[str] = []
        self.cids: list[str] = []
        self.unseen: list[Problem] = []
        if _kind(embed) == "recordWithMedia":
            embed = required(embed.get("media"), dict, "embed.media")
        match _kind(embed):
            case "images" | "gallery":
                for item in objects(embed.get("images"), "embed.images") + objects(embed.get("items"), "embed.items"):
                    self._add_text(item, "alt")
                    self._add_blob(item.get("image"))
            case "external":
                card = required(embed.get("external"), dict, "embed.external")
                self._add_text(card, "title", "description")
                if card.get("thumb") is not None:
                    self._add_blob(card["thumb"])
            case "video":
                self._add_text(embed, "alt")
                self.unseen.append(_VIDEO)
            case "record":
                pass  # A quoted post is judged when its own event arrives.
            case _ if embed:
                self.unseen.append(_UNKNOWN)

    def _add_text(self, holder: dict[str, Any], *names: str) -> None:
        self.texts += [optional(holder.get(name), str, f"embed's {name}") for name in names]

    def _add_blob(self, value: object) -> None:
        blob = optional(value, dict, "embed's image")
        # Early records name the blob in `cid`.
        cid = optional(blob.get("ref"), dict, "blob's ref").get("$link") or blob.get("cid")
        if cid:
            self.cids.append(required(cid, str, "blob's link"))
        elif _UNKNOWN not in self.unseen:
            self.unseen.append(_UNKNOWN)


def _kind(embed: dict[str, Any]) -> str:
    return optional(embed.get("$type"), str, "embed.$type").removeprefix("app.bsky.embed.").removesuffix("#main")
