"""Brings the calibrations that earlier releases stored up to schema 0009. That migration and a restore both need it.

It is frozen: it has its own copy of the arithmetic of a scope, so that it gives the same result in every later release.
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import sqlalchemy as sa

Body = dict[str, Any]

_calibrations = sa.table("calibrations", sa.column("revision"), sa.column("body"))
_cases = sa.table("cases", *map(sa.column, ("id", "policy", "content_hash", "until")))
_contents = sa.table("contents", sa.column("hash"), sa.column("text"))
_vectors = sa.table("vectors", *map(sa.column, ("content_hash", "encoders", "text", "images", "pictures")))

_OPENING_CHARS, _NEAREST, _FEWEST, _FAR, _NOT_TYPICAL = 4000, 5, 20, 0.06, 1 / 3
_KINDS = {(False, False): "text alone", (False, True): "text alone", (True, False): "a picture alone"}


def upgrade(connection: sa.Connection) -> None:
    """Safe to repeat."""
    for revision, body in stored(connection, lacking="fitted_under"):
        body["fitted_under"] = body.pop("ties")
        body["scope"] = body.get("scope") or _scope(connection, body)
        screen = body.get("screen")
        body["targets"] = {"screen": screen and screen["most_lost"]} | body.get("targets", {})
        body.setdefault("false_alarms", [])
        body.setdefault("flags_stand_from", 0.95)
        rewrite(connection, revision, body)


def stored(connection: sa.Connection, lacking: str) -> Iterator[tuple[int, Body]]:
    """The calibrations without that key, and their revisions. Each is read in turn, as it lists thousands of cases."""
    row = _calibrations.c
    query = sa.select(row.revision).where(row.body.contains('"prior":'), ~row.body.contains(f'"{lacking}":'))
    for revision in connection.scalars(query).all():
        yield revision, json.loads(connection.scalars(sa.select(row.body).where(row.revision == revision)).one())


def rewrite(connection: sa.Connection, revision: int, body: Body) -> None:
    connection.execute(sa.update(_calibrations).where(_calibrations.c.revision == revision), {"body": json.dumps(body)})


def _scope(connection: sa.Connection, body: Body) -> Body:
    """The first calibrations kept nothing of their sample, so their prior's cases stand for it."""
    case, vector, members = _cases.c, _vectors.c, set(body["prior"]["case_ids"])
    query = sa.select(case.id, _contents.c.text.label("words"), vector.text, vector.images, vector.pictures).where(
        case.policy == body["policy"],
        case.until.is_(None),
        case.content_hash == _contents.c.hash,
        case.content_hash == vector.content_hash,
        vector.encoders == body["fitted_under"]["encoders"],
    )
    posts = [post for post in connection.execute(query) if post.id in members]
    texts = [post.words[:_OPENING_CHARS] for post in posts]
    vectors = {
        "image": [np.frombuffer(post.images, "<f4").reshape(post.pictures, -1).sum(0) for post in posts if post.images],
        "text": [np.frombuffer(post.text, "<f4") for post in posts if post.text],
    }
    nearness = {modality: _nearness(np.array(rows)) for modality, rows in vectors.items() if len(rows) > _NEAREST}

    def cuts(share: float) -> dict[str, float]:
        return {modality: float(np.quantile(values, share / len(nearness))) for modality, values in nearness.items()}

    kinds = Counter(_KINDS.get((bool(post.images), bool(post.text)), "a picture and text") for post in posts)
    scripts = Counter(script for text in texts for script in _scripts(text))
    lengths = [len(text) for text, post in zip(texts, posts, strict=True) if not post.images]
    return {
        "kinds": sorted(kind for kind, count in kinds.items() if count >= _FEWEST),
        "scripts": sorted(script for script, count in scripts.items() if count >= _FEWEST),
        "far_below": cuts(_FAR),
        "typical_from": cuts(_NOT_TYPICAL),
        "typical_length": float(np.quantile(lengths or [0], _NOT_TYPICAL)),
    }


def _nearness(rows: Any) -> Any:
    """Each row's mean cosine with the nearest of the others."""
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    cosines = rows @ rows.T
    np.fill_diagonal(cosines, -np.inf)
    return np.partition(cosines, -_NEAREST, axis=1)[:, -_NEAREST:].mean(axis=1)


def _scripts(text: str) -> set[str]:
    return {unicodedata.name(letter, "UNKNOWN").split()[0] for letter in set(text) if letter.isalpha()}
