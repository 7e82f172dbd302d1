"""Fitting the learned screen. It uses the CPU for long: call it off the event loop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from detector.evidence.calibration import common, scripts
from detector.evidence.nearest import Array, Features
from detector.models.encoders import Vectors
from detector.quick.screen import BUCKETS, Pieces, Screen
from kb_sync.calibration import likeness

_FEWEST_ALLOWED, _FEWEST_KINDS_OF_FLAG = 200, 50
_FOLDS = 5
_WORD_SCALE = 0.15  # A word's value beside the unit vector's.
_POSTS_A_CENTRE, _MOST_CENTRES, _FEWEST_IN_A_CENTRE = 12, 96, 3
# However low the flags' scores allow, the screen leaves these shares of the allowed posts themselves to a model. They
# were chosen on the training splits of public sets, by learning one kind of harm and probing with two others.
_UNFAMILIAR, _DOUBTFUL = 0.15, 0.3


@dataclass(frozen=True, eq=False)
class Example:
    text: str
    pieces: Pieces
    flagged: bool


@dataclass(frozen=True, eq=False)
class Fitted:
    screen: Screen
    """Its cut is the highest that it may have. The bound may lower it."""
    scores: Array
    """Of each example, by a fit that saw neither it nor its duplicates. 1 for one that is unfamiliar."""


def fit(examples: Sequence[Example]) -> Fitted | None:
    """None if there are too few allowed posts, or the flags are little but one raid."""
    flagged = np.array([each.flagged for each in examples], bool)
    posts = Features.of([(each.text, Vectors(text=(each.pieces.vectors[0],))) for each in examples])
    if np.sum(~flagged) < _FEWEST_ALLOWED or flagged.sum() < _FEWEST_KINDS_OF_FLAG:
        return None
    varied = likeness.uncrowded(posts, flagged, most_alike=flagged.sum() // 10)
    if np.sum(varied & flagged) < _FEWEST_KINDS_OF_FLAG:
        return None

    groups = likeness.groups(posts, [[each.text] for each in examples])
    scores, familiarity = np.zeros(len(examples)), np.zeros(len(examples))
    for seen, unseen in StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=0).split(flagged, flagged, groups):
        screen = _fitted([examples[row] for row in seen])
        scores[unseen] = [screen.score(examples[row].pieces) for row in unseen]
        familiarity[unseen] = [screen.familiarity(examples[row].pieces.vectors[0]) for row in unseen]

    familiar_from = float(np.quantile(familiarity[~flagged], _UNFAMILIAR))
    limits = {
        "familiar_from": familiar_from,
        "below": min(float(np.quantile(scores[~flagged], 1 - _DOUBTFUL)), 0.5),
        "scripts": common(scripts(each.text) for each in examples if not each.flagged),
    }
    return Fitted(_fitted(examples).model_copy(update=limits), np.where(familiarity < familiar_from, 1, scores))


def _fitted(examples: Sequence[Example]) -> Screen:
    """Each sentence of an allowed post is benign too. Of a flagged one, only the whole is known to be harmful."""
    rows = [
        (vector, buckets, each.flagged)
        for each in examples
        for vector, buckets in list(zip(each.pieces.vectors, each.pieces.buckets, strict=True))[
            : 1 if each.flagged else None
        ]
    ]
    vectors, buckets, flagged = zip(*rows, strict=True)
    starts = np.cumsum([0, *map(len, buckets)])
    places = np.array([bucket for each in buckets for bucket in each], np.int32)
    words = sparse.csr_matrix((np.full(len(places), _WORD_SCALE), places, starts), shape=(len(rows), BUCKETS))
    model = LogisticRegression(C=4, class_weight="balanced", max_iter=300)
    [weights] = model.fit(sparse.hstack([sparse.csr_matrix(np.array(vectors)), words], format="csr"), flagged).coef_
    of_words = weights[-BUCKETS:] * _WORD_SCALE
    return Screen(
        intercept=float(model.intercept_[0]),
        of_vector=weights[:-BUCKETS].round(4).tolist(),
        # No word counts against harm, or a few benign ones added to a sentence would hide it.
        of_words={int(bucket): round(float(of_words[bucket]), 4) for bucket in np.flatnonzero(of_words > 0)},
        centres=_centres(np.array([each.pieces.vectors[0] for each in examples if not each.flagged])),
    )


def _centres(vectors: Array) -> list[list[float]]:
    count = min(max(len(vectors) // _POSTS_A_CENTRE, 1), _MOST_CENTRES)
    found = KMeans(count, n_init=1, random_state=0).fit(vectors)
    centres = found.cluster_centers_[np.bincount(found.labels_, minlength=count) >= _FEWEST_IN_A_CENTRE].astype(float)
    return list((centres / np.linalg.norm(centres, axis=1, keepdims=True)).round(3).tolist())
