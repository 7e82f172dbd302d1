"""Frames of Mastodon's streaming API."""

from typing import Any

from detector import jsontext
from detector.errors import BadInput
from detector.messages import Post, Problem
from stream.formats.html_text import html_to_text
from stream.formats.outcomes import PostEvent, Skip
from stream.formats.values import as_text, as_version, objects, optional, required

_VIDEO = Problem(code="unsupported_media", message="The post has a video, of which only the preview was judged.")
_UNSHOWN = Problem(code="unsupported_media", message="The post has audio or another attachment that can't be judged.")


def read_frame(value: object) -> PostEvent | Skip:
    frame = required(value, dict, "Mastodon frame")
    event, payload = required(frame.get("event"), str, "event"), frame.get("payload")
    if event == "delete":
        return PostEvent(Post.parse({"id": payload, "deleted": True}))
    if event not in ("update", "status.update"):
        return Skip("not_a_post")
    status = required(jsontext.loads(payload) if isinstance(payload, str) else payload, dict, "payload")
    return _read_status(optional(status.get("reblog"), dict, "reblog") or status)


def _read_status(status: dict[str, Any]) -> PostEvent:
    poll, card = optional(status.get("poll"), dict, "poll"), optional(status.get("card"), dict, "card")
    attachments = objects(status.get("media_attachments"), "media_attachments")
    parts = [
        html_to_text(optional(status.get("content"), str, "content")),
        status.get("spoiler_text"),
        [option.get("title") for option in objects(poll.get("options"), "poll.options")],
        [card.get("title"), card.get("description")],
        [attachment.get("description") for attachment in attachments],
    ]
    shown = [_show(attachment) for attachment in attachments]
    fields = {
        "id": status.get("id"),
        "text": as_text(parts),
        "images": [url for url, _ in shown if url],
        "author": optional(status.get("account"), dict, "account").get("id"),
        "version": _version(status),
    }
    return PostEvent(Post.parse(fields), tuple(dict.fromkeys(problem for _, problem in shown if problem)))


def _show(attachment: dict[str, Any]) -> tuple[object, Problem | None]:
    """The picture that stands for an attachment, and what that leaves unseen."""
    if attachment.get("type") == "image" and (url := attachment.get("url") or attachment.get("remote_url")):
        return url, None
    if attachment.get("type") in ("gifv", "video") and attachment.get("preview_url"):
        return attachment["preview_url"], _VIDEO
    return None, _UNSHOWN


def _version(status: dict[str, Any]) -> int | None:
    # The later of the two: a remote server sets both, and a backdated edit must not pass for a stale one.
    try:
        times = [as_version(status.get(name)) for name in ("created_at", "edited_at")]
    except BadInput as error:
        raise BadInput(f"created_at or edited_at: {error}") from None
    return max((time for time in times if time is not None), default=None)
