"""Bluesky Jetstream events, in the shapes of v1 and v2."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from detector.field_names import has_suffix
from detector.messages import Post, unreadable
from stream.formats.draft import PostDraft, PostEvent, Skip, UrlTemplate
from stream.formats.settings import InputSettings
from stream.formats.values import as_parts, objects, optional, required

CDN = "https://cdn.bsky.app/img/feed_fullsize/plain/{did}/{cid}@jpeg"

_POSTS = "app.bsky.feed.post"
_TID_DIGITS = "234567abcdefghijklmnopqrstuvwxyz"
_TID = re.compile("[2-7a-j][2-7a-z]{12}")
_UNKNOWN = "an embed of an unknown kind"


class BlobUrls:
    """Where a post's files are. Raises UsageError if a template doesn't suit blobs."""

    def __init__(self, settings: InputSettings) -> None:
        template = partial(UrlTemplate, needs="cid", may_use=("did",))
        self.images = template(settings.image_url_template or CDN, "image_url_template")
        # Bluesky's CDN has only streams. The whole file is on the author's server, which the event doesn't name.
        videos = settings.video_url_template
        self.videos = template(videos, "video_url_template") if videos else None


def read_event(value: object, urls: BlobUrls) -> PostEvent | Skip:
    commit = _find_commit(required(value, dict, "Jetstream event"))
    if commit is None or required(commit.get("collection"), str, "commit.collection") != _POSTS:
        return Skip("not_a_post")
    did, rkey = required(commit.get("did"), str, "did"), required(commit.get("rkey"), str, "commit.rkey")
    fields: dict[str, Any] = {
        "id": f"at://{did}/{_POSTS}/{rkey}",
        "author": did,
        "version": _version(commit.get("rev")),
    }
    if commit.get("operation") == "delete":
        return PostEvent(Post.parse({**fields, "deleted": True}))
    if isinstance(commit.get("cid"), str):  # A label names the record by its address and this.
        fields["meta"] = {"cid": commit["cid"]}
    parts = PostDraft()
    if commit.get("operation") not in ("create", "update"):
        parts.unseen.append(unreadable("commit.operation: expected create, update or delete"))
    with parts.attempt():
        _RecordReader(did, urls, parts).read(required(commit.get("record"), dict, "commit.record"))
    return PostEvent(Post.salvage(fields | parts.fields()))


def _find_commit(event: dict[str, Any]) -> dict[str, Any] | None:
    """The commit, with its `did`, or None for another kind of event. v2's may come with or without their frame."""
    if event.get("$type") == "message":
        event = required(event.get("payload"), dict, "payload")
        required(event.get("$type"), str, "payload.$type")
    kind = optional(event.get("$type"), str, "$type")
    if kind == "error" or kind.startswith(("#", "network.bsky.jetstream.")):
        return event if kind.endswith("#commit") else None
    if required(event.get("kind"), str, "kind") != "commit":
        return None
    return {**required(event.get("commit"), dict, "commit"), "did": event.get("did")}


def _version(rev: object) -> int | None:
    """The microseconds in the repository's revision. `time_us` would make an old commit new on another relay."""
    if not isinstance(rev, str) or not _TID.fullmatch(rev):
        return None
    number = 0
    for digit in rev:
        number = number * 32 + _TID_DIGITS.index(digit)
    return number >> 10  # The low bits name a clock.


@dataclass(frozen=True)
class _RecordReader:
    """Reads one record of the lexicon `app.bsky.feed.post`."""

    did: str
    urls: BlobUrls
    parts: PostDraft

    def read(self, record: dict[str, Any]) -> None:
        with self.parts.attempt():
            self.parts.texts.append(optional(record.get("text"), str, "commit.record.text"))
        with self.parts.attempt():
            self._add_thread(optional(record.get("reply"), dict, "reply"))
        with self.parts.attempt():
            self._add_embed(optional(record.get("embed"), dict, "commit.record.embed"))
        with self.parts.attempt():
            self._add_links_and_tags(record)
        labels = objects(optional(record.get("labels"), dict, "labels").get("values"), "labels.values")
        self.parts.texts += [f"Content warning: {name}" for name in as_parts([label.get("val") for label in labels])]

    def _add_thread(self, reply: dict[str, Any]) -> None:
        root, parent = _uri(reply.get("root")), _uri(reply.get("parent"))
        if root != parent:
            self.parts.add_context("topic", root)
        self.parts.add_context("parent", parent)

    def _add_links_and_tags(self, record: dict[str, Any]) -> None:
        """A facet makes any words a link or a hashtag, whatever they say. `entities` is its older form."""
        facets = objects(record.get("facets"), "facets")
        features = [feature for facet in facets for feature in objects(facet.get("features"), "facets[].features")]
        entities = objects(record.get("entities"), "entities")
        links = [feature.get("uri") for feature in features]
        links += [entity.get("value") for entity in entities if entity.get("type") == "link"]
        tags = as_parts([[feature.get("tag") for feature in features], record.get("tags")])
        self.parts.add_unless_written([*as_parts(links), *(f"#{tag}" for tag in tags)])

    def _add_embed(self, embed: dict[str, Any]) -> None:
        kind = optional(embed.get("$type"), str, "embed.$type")
        match kind.removeprefix("app.bsky.embed.").removesuffix("#main"):
            case "recordWithMedia":
                self._add_quote(optional(embed.get("record"), dict, "embed.record"))
                self._add_embed(required(embed.get("media"), dict, "embed.media"))
            case "record":
                self._add_quote(embed)
            case "images" | "gallery":
                self._add_gallery(embed)
            case "external":
                self._add_card(required(embed.get("external"), dict, "embed.external"))
            case "video":
                self._add_video(embed)
            case _ if embed:
                self.parts.unseen.append(_UNKNOWN)

    def _add_quote(self, embed: dict[str, Any]) -> None:
        uri = _uri(embed.get("record"))
        if f"/{_POSTS}/" in uri:
            self.parts.add_context("quoted", uri)
        elif uri:
            self.parts.unseen.append("the card of a feed, list or other record")

    def _add_gallery(self, embed: dict[str, Any]) -> None:
        items = objects(embed.get("images"), "embed.images") + objects(embed.get("items"), "embed.items")
        if not {"images", "items"} & embed.keys():
            self.parts.unseen.append(_UNKNOWN)
        for item in items:
            if "video" in item:
                self._add_video(item)
            else:
                self._add_text(item, "alt")
                self._add_image(item.get("image"))

    def _add_card(self, card: dict[str, Any]) -> None:
        self._add_text(card, "title", "description")
        address = optional(card.get("uri"), str, "embed's uri")
        self.parts.add_unless_written([address])
        # A GIF is posted as a card. Its thumbnail counts as well, since the author uploads that and may choose any.
        if has_suffix(address, ".gif"):
            self.parts.images.append(address)
        if card.get("associatedRefs"):  # Clients draw the card from those, and not from its own words.
            self.parts.unseen.append("the records that a link's card shows")
        if card.get("thumb") is not None:
            self._add_image(card["thumb"])

    def _add_video(self, embed: dict[str, Any]) -> None:
        self._add_text(embed, "alt")
        cid = _cid(embed.get("video"))
        if cid and self.urls.videos:
            self.parts.videos.append(self.urls.videos.fill(did=self.did, cid=cid))
        else:
            self.parts.unseen.append("a video")
        if embed.get("captions"):
            self.parts.unseen.append("a video's subtitles")

    def _add_text(self, holder: dict[str, Any], *names: str) -> None:
        self.parts.texts += [optional(holder.get(name), str, f"embed's {name}") for name in names]

    def _add_image(self, blob: object) -> None:
        if cid := _cid(blob):
            self.parts.images.append(self.urls.images.fill(did=self.did, cid=cid))
        else:
            self.parts.unseen.append(_UNKNOWN)


def _uri(reference: object) -> str:
    return optional(optional(reference, dict, "a reference to a record").get("uri"), str, "a reference's uri")


def _cid(value: object) -> str:
    blob = optional(value, dict, "embed's blob")
    # Early records name the blob in `cid`.
    cid = optional(blob.get("ref"), dict, "blob's ref").get("$link") or blob.get("cid")
    return optional(cid, str, "blob's link")
