"""Which labelled posts are near-duplicates, so that none is tested beside its twin, and a raid counts as a few."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from detector.evidence.nearest import Array, Features

# The share of letter triples that two texts have in common, and the pictures' cosine. The first level also joins
# posts that fill one template with different names, on which a fit would otherwise look perfect.
_LEVELS = ((0.55, 0.97), (0.7, 0.99), (0.85, 0.999))
_LARGEST_GROUP_SHARE = 0.1
_REWORDED = 0.65  # The texts' cosine, under the default encoder.
BLOCK = 500
"""Posts whose cosines with all the cases are held at once."""


def groups(posts: Features, identities: Sequence[Sequence[str]]) -> Array:
    """A group number for each post. Posts that share one of their `identities`, such as an id, are always together.

    It takes the loosest level at which no chain of likenesses swallows a large share of the posts.
    """
    firsts: dict[str, int] = {}
    pairs = np.array([(i, firsts.setdefault(key, i)) for i, keys in enumerate(identities) for key in keys]).T
    certain = sparse.coo_array((np.ones(pairs.shape[1], bool), pairs), shape=(len(posts),) * 2).tocsr()
    levels = _levels(posts)
    for level in range(len(_LEVELS)):
        found: Array = sparse.csgraph.connected_components(certain + (levels > level), directed=False)[1]
        if np.bincount(found).max() <= max(_LARGEST_GROUP_SHARE * len(posts), 2):
            return found
    return np.asarray(sparse.csgraph.connected_components(certain, directed=False)[1])


def uncrowded(posts: Features, harmful: Array, most_alike: int = 2) -> Array:
    """Marks the posts to keep: going from the first, each that rewords few of those kept with its label."""
    same_label = harmful[:, None] == harmful
    alike = np.zeros_like(same_label)
    for likeness, least in ((_levels(posts).toarray(), 0), (posts.cosines(posts, "text"), _REWORDED)):
        # Where all posts are alike, as listings are, so are those of different labels, and that is no raid.
        usual = np.quantile(likeness[~same_label], 0.99, method="lower") if not same_label.all() else least
        alike |= same_label & (likeness > max(least, usual))
    kept = np.zeros(len(posts), bool)
    for place, row in enumerate(alike):
        kept[place] = np.count_nonzero(row & kept) < most_alike
    return kept


def _levels(posts: Features) -> Any:
    """For each pair, how many of the levels it passes."""
    triples = sparse.csr_array((len(posts), 1), dtype=np.float32)
    with suppress(ValueError):  # No post has any text.
        counter = CountVectorizer(analyzer="char_wb", ngram_range=(3, 3), binary=True, dtype=np.float32)
        triples = sparse.csr_array(counter.fit_transform(posts.texts))
    sizes, blocks = triples.sum(axis=1), []
    for start in range(0, len(posts), BLOCK):
        rows = np.arange(start, min(start + BLOCK, len(posts)))
        common = (triples[rows] @ triples.T).toarray()
        overlap = common / np.maximum(sizes[rows, None] + sizes - common, 1)
        cosines = posts.take(rows).cosines(posts, "image")
        passed = [(overlap > text) | (cosines > image) for text, image in _LEVELS]
        blocks.append(sparse.csr_array(np.sum(passed, axis=0, dtype=np.int8)))
    return sparse.vstack(blocks).tocsr()
