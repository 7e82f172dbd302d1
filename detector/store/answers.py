"""The answer cache: model answers by request, in a SQLite file of their own under `data_dir`."""

import asyncio
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from detector import jsontext
from detector.content import digest
from detector.errors import Unavailable
from detector.messages import Post
from detector.models.protocol import Answer, BackedByModel, Question
from detector.settings import ModelSettings
from detector.store import tombstones
from detector.store.originals import Originals

_FILE = "answers.db"
_WRITTEN_BESIDE_NOTES = ("reflection", "reason")


class AnswerCache:
    def __init__(self, folder: Path) -> None:
        self._connection = _connect(folder)
        self.turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """A lock for each request, so that of several callers only the first asks the model."""

    def get(self, request: str) -> Any:
        row = self._connection.execute("SELECT body FROM answers WHERE request = ?", [request]).fetchone()
        return row and jsontext.loads(row[0])

    def put(self, request: str, post: Post, answer: Any) -> None:
        """The post, its author and its context are kept as hashes, so that an erasure finds the answer."""
        subjects = [tombstones.of_post(post.id), tombstones.of_author(post.author or "")]
        context = " ".join(tombstones.of_post(each.id) for each in post.context if each.id)
        values = [request, *subjects, jsontext.dumps(answer), context, time.time()]
        self._connection.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?, ?, ?)", values)

    async def aclose(self) -> None:
        self._connection.close()


def about(
    folder: Path, post_ids: Iterable[str], authors: Iterable[str], originals: Originals, notes: bool
) -> list[str]:
    """The requests whose answers are about those posts, their replies or those authors, or quote the posts.

    If `notes` go with the posts, also every answer that may have retold a note.
    """
    if not (folder / _FILE).exists():
        return []
    subjects = {*map(tombstones.of_post, post_ids), *map(tombstones.of_author, authors)}
    found = []
    with _translated(folder), closing(sqlite3.connect(folder / _FILE, timeout=30)) as connection:
        # A file that only an earlier release has written lacks the later columns.
        for request, post, author, body, *later in connection.execute("SELECT * FROM answers").fetchall():
            context = later[0].split() if later else []
            fields = jsontext.loads(body).get("fields") or {}
            retells = notes and any(fields.get(name) for name in _WRITTEN_BESIDE_NOTES)
            if retells or subjects & {post, author, *context} or originals.quoted_in(fields):
                found.append(request)
    return found


def forget(folder: Path, requests: list[str]) -> None:
    if requests:
        with _translated(folder), closing(_connect(folder)) as connection:
            erase = "DELETE FROM answers WHERE request IN (SELECT value FROM json_each(?))"
            connection.execute(erase, [jsontext.dumps(requests).decode()])


def expire(folder: Path, kept: timedelta) -> None:
    """Deletes the answers that were given longer ago than that. It may wait for another process that writes."""
    if (folder / _FILE).exists():
        with _translated(folder), closing(_connect(folder)) as connection:
            connection.execute("DELETE FROM answers WHERE stored_at < ?", [time.time() - kept.total_seconds()])


@dataclass
class Usage:
    """What one post cost under one variant. A cached answer counts as it did when it was first given."""

    post: Post
    calls: int = 0
    cached: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    cause: "Usage | None" = None
    """That of the post whose review led to this work, which counts these calls too."""


current_usage: ContextVar[Usage] = ContextVar("current_usage")


@dataclass(frozen=True)
class CachedModel(BackedByModel):
    """Set `current_usage` before asking it."""

    settings: ModelSettings
    cache: AnswerCache

    async def ask(self, question: Question) -> Answer:
        request = digest(jsontext.dumps([self.settings.url, await self.name(), self.settings.extra_body]), question.key)
        usage = current_usage.get()
        usage.calls += 1  # Before the answer, as a call that fails was made too.
        if usage.cause:
            usage.cause.calls += 1
        async with self.cache.turns.setdefault(request, asyncio.Lock()):
            if known := self.cache.get(request):
                answer = Answer(**known)
                usage.cached += 1
            else:
                answer = await self.model.ask(question)
                self.cache.put(request, usage.post, asdict(answer))
        usage.prompt_tokens += answer.prompt_tokens
        usage.output_tokens += answer.output_tokens
        usage.seconds += answer.seconds
        return answer


@contextmanager
def _translated(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise Unavailable(f"can't use {folder / _FILE} ({error}): it is only a cache, and may be deleted") from None


def _connect(folder: Path) -> sqlite3.Connection:
    folder.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(folder / _FILE, timeout=30, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA secure_delete=ON")
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        _make_table(connection, last_written=(folder / _FILE).stat().st_mtime)
    return connection


def _make_table(connection: sqlite3.Connection, last_written: float) -> None:
    """Answers that an earlier release stored have no time. None is newer than the file, so they take its time."""
    connection.execute(
        "CREATE TABLE IF NOT EXISTS answers (request TEXT PRIMARY KEY, post TEXT, author TEXT, body BLOB)"
    )
    if not connection.execute("SELECT 1 FROM pragma_table_info('answers') WHERE name = 'stored_at'").fetchone():
        # The first release's answers have `score` in place of `scores`. They are asked for again.
        connection.execute("DELETE FROM answers WHERE json_type(CAST(body AS TEXT), '$.score') IS NOT NULL")
        connection.execute("ALTER TABLE answers ADD COLUMN context TEXT NOT NULL DEFAULT ''")
        connection.execute(f"ALTER TABLE answers ADD COLUMN stored_at REAL NOT NULL DEFAULT {last_written}")
        connection.execute("CREATE INDEX answers_by_time ON answers (stored_at)")
