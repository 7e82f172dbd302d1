"""Content moderation that learns from moderators' corrections. `open` is the way in; see docs/python.md."""

from detector.errors import BadInput, PatmdError, Unavailable, UsageError
from detector.messages import Post, Review, Verdict
from kb_sync.files.options import FileOptions
from ops.api import Moderator, open
from ops.settings import Settings

__all__ = [
    "BadInput",
    "FileOptions",
    "Moderator",
    "PatmdError",
    "Post",
    "Review",
    "Settings",
    "Unavailable",
    "UsageError",
    "Verdict",
    "open",
]
