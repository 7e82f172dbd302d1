"""Reads users' files of posts, labels and reviews."""

from kb_sync.files.labels import read_labels
from kb_sync.files.options import FileOptions, Reject, write_rejects
from kb_sync.files.posts import PostFile, Row, read_posts
from kb_sync.files.records import read_objects

__all__ = ["FileOptions", "PostFile", "Reject", "Row", "read_labels", "read_objects", "read_posts", "write_rejects"]
