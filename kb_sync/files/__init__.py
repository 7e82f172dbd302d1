"""Reads users' files of posts, labels and reviews."""

from kb_sync.files.options import FileOptions
from kb_sync.files.post_labels import read_labels
from kb_sync.files.posts import PostFile, read_posts
from kb_sync.files.records import read_objects
from kb_sync.files.rejects import write_rejects
from kb_sync.files.rows import Reject, Row

__all__ = ["FileOptions", "PostFile", "Reject", "Row", "read_labels", "read_objects", "read_posts", "write_rejects"]
