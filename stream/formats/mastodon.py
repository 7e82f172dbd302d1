"""Frames of Mastodon's streaming API, and the bodies of its admin webhooks."""

from typing import Any

from detector import jsontext
from detector.errors import BadInput
from detector.field_names import is_voice_note
from detector.messages import Post, unreadable
from stream.formats.draft import PostDraft, PostEvent, Skip
from stream.formats.markup import read_html
from stream.formats.values import as_parts, as_version, kind_of, objects, optional, required


def read_frame(value: object) -> PostEvent | Skip:
    frame = required(value, dict, "Mastodon frame")
    event, payload = required(frame.get("event"), str, "event"), frame.get("payload")
    if event == "delete":
        return PostEvent(Post.parse({"id": payload, "deleted": True}))
    if event in ("status.created", "status.updated"):
        payload = required(frame.get("object"), dict, "object")
    elif event not in ("update", "status.update"):
        return Skip("not_a_post")
    faults = []
    if isinstance(payload, str):
        try:
            payload = jsontext.loads(payload)
        except BadInput as error:
            faults.append(unreadable(f"payload: {error}"))
            payload = jsontext.salvage(payload.encode(errors="replace"))
    status = required(payload, dict, "payload")
    reblog = status.get("reblog")
    if reblog and isinstance(reblog, dict):
        status = reblog
    elif reblog:
        faults.append(unreadable(f"reblog: expected an object, found {kind_of(reblog)}"))
    return _read_status(status, faults)


def _read_status(status: dict[str, Any], faults: list[str]) -> PostEvent:
    parts = _own_parts(status)
    parts.unseen += faults
    parts.add_context("parent", status.get("in_reply_to_id"))
    fields = {"id": status.get("id")}
    with parts.attempt():
        _add_quote(parts, optional(status.get("quote"), dict, "quote"))
    with parts.attempt():
        fields["author"] = optional(status.get("account"), dict, "account").get("id")
    with parts.attempt():
        fields["version"] = _version(status)
    return PostEvent(Post.salvage(fields | parts.fields()))


def _own_parts(status: dict[str, Any]) -> PostDraft:
    parts = PostDraft()
    with parts.attempt():
        parts = read_html(optional(status.get("content"), str, "content"))
    with parts.attempt():
        parts.texts += as_parts(status.get("spoiler_text"))
        options = objects(optional(status.get("poll"), dict, "poll").get("options"), "poll.options")
        parts.texts += as_parts([option.get("title") for option in options])
    with parts.attempt():
        _add_card(parts, optional(status.get("card"), dict, "card"))
        for collection in objects(status.get("tagged_collections"), "tagged_collections"):
            parts.texts += as_parts([collection.get("name"), collection.get("description")])
    with parts.attempt():
        for attachment in objects(status.get("media_attachments"), "media_attachments"):
            with parts.attempt():
                _add_attachment(parts, attachment)
    with parts.attempt():
        # Another server may tag a status with words that aren't in it, and clients list them below it.
        tags = as_parts([tag.get("name") for tag in objects(status.get("tags"), "tags")])
        parts.add_unless_written(f"#{tag}" for tag in tags)
    with parts.attempt():
        poll = optional(status.get("poll"), dict, "poll")
        emojis = objects(status.get("emojis"), "emojis") + objects(poll.get("emojis"), "poll.emojis")
        parts.images += dict.fromkeys(as_parts([emoji.get("url") for emoji in emojis]))
    return parts


def _add_card(parts: PostDraft, card: dict[str, Any]) -> None:
    words = ("title", "description", "author_name", "provider_name", "image_description")
    parts.texts += as_parts([card.get(name) for name in words])
    parts.add_unless_written(as_parts(card.get("url")))
    photo = card.get("embed_url") if card.get("type") == "photo" else None
    parts.images += as_parts([card.get("image"), photo])
    if card.get("type") in ("video", "rich"):
        parts.unseen.append("another site's player")


def _add_attachment(parts: PostDraft, attachment: dict[str, Any]) -> None:
    kind = attachment.get("type")
    address = optional(attachment.get("url") or attachment.get("remote_url"), str, "media_attachments[].url")
    parts.texts += as_parts(attachment.get("description"))
    if kind == "image" and address:
        parts.images.append(address)
        return
    # The author can choose the picture that stands for a video or a sound.
    parts.images += as_parts(attachment.get("preview_url"))
    if address and (kind in ("gifv", "video") or is_voice_note(address)):
        parts.add_video(address)
    else:
        parts.unseen.append("audio" if kind == "audio" else "an attachment that can't be fetched or shown")


def _add_quote(parts: PostDraft, quote: dict[str, Any]) -> None:
    """A quote that is pending, refused or withdrawn comes with no status, and readers see none."""
    # Akkoma and Fedibird put the status itself where Mastodon puts a Quote.
    quoted = quote if "content" in quote else optional(quote.get("quoted_status"), dict, "quote.quoted_status")
    if quoted:
        parts.add_context("quoted", quoted.get("id"), _own_parts(quoted))
    elif quote.get("quoted_status_id"):
        parts.add_context("quoted", quote["quoted_status_id"])
    elif quote.get("state") == "accepted":
        parts.unseen.append("a quoted post")


def _version(status: dict[str, Any]) -> int | None:
    # The later of the two: a remote server sets both, and a backdated edit must not pass for a stale one.
    try:
        times = [as_version(status.get(name)) for name in ("created_at", "edited_at")]
    except BadInput as error:
        raise BadInput(f"created_at or edited_at: {error}") from None
    return max((time for time in times if time is not None), default=None)
