"""Which text reranker picks the better cases: the cosine, or a cross-encoder?

Usage: python benchmarks/text_reranker.py LABELLED_FILE...

The first 150 rows of a file are posts, and up to 1,000 after them are cases. A post's pool is its 10 nearest cases of
each label. The figure is the share of the top two that have the post's own label.
"""

import sys
from pathlib import Path

import numpy as np
from sentence_transformers import CrossEncoder

from detector.models.encoders import SentenceEncoder
from detector.settings import EncoderSettings
from kb_sync.files.options import FileOptions
from kb_sync.files.posts import Row, read_posts

POSTS, CASES = 150, 1000


def main(paths: list[str]) -> None:
    encoder = SentenceEncoder(EncoderSettings().text, "encoders.text")
    cross = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
    for path in paths:
        rows = [row for row in read_posts(Path(path), FileOptions(), labelled=True) if isinstance(row, Row)]
        rows = rows[: POSTS + CASES]
        labels = np.array([row.label for row in rows])
        vectors = np.array(encoder.encode([row.post.text for row in rows]))
        shares = []
        for post in range(POSTS):
            cosines = vectors @ vectors[post]
            nearest = POSTS + np.argsort(-cosines[POSTS:])
            pool = np.concatenate([nearest[labels[nearest] == label][:10] for label in ("benign", "harmful")])
            logits = cross.predict([(rows[post].post.text, rows[i].post.text) for i in pool])
            shares.append([np.mean(labels[pool[np.argsort(-s)[:2]]] == labels[post]) for s in (cosines[pool], logits)])
        cosine, crossed = np.array(shares).T
        margin = 1.96 * np.std(crossed - cosine, ddof=1) / np.sqrt(POSTS)
        print(f"{path}: cosine {cosine.mean():.3f}, cross-encoder {crossed.mean():.3f}, difference ± {margin:.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
