"""The method's arithmetic, as pure functions."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from itertools import product, takewhile
from typing import TypeVar

from detector.messages import CitedPattern, PatternScore, TreePath
from detector.models.encoders import Modality
from detector.settings import MethodSettings

T = TypeVar("T")
Cosine = Callable[[str, str], float]
# Chosen on Harm-C's train split, with the default text encoder and ms-marco-MiniLM-L6-v2.
_UNRELATED, _RELATED = 0.2, 0.7
_RANK_OFFSET = 60  # As in that paper.


def pool(rankings: Iterable[Sequence[T]], top_n: int) -> list[T]:
    """§3.2.1: the union of the top N of each ranking, there being one for each label and modality."""
    return list(dict.fromkeys(candidate for ranking in rankings for candidate in ranking[:top_n]))


def lower_nodes(path: TreePath) -> tuple[str, str, str]:
    return path.subject, path.technique, path.instantiation


def same_category(ours: TreePath, theirs: TreePath) -> bool:
    return ours.category.strip().casefold() == theirs.category.strip().casefold() != ""


def matched_levels(ours: TreePath, theirs: TreePath, cosine: Cosine, settings: MethodSettings) -> int:
    """The length of the run of matches from the top, which ends at the first miss."""
    top = same_category(ours, theirs)
    if not (top or settings.start_at_subject):
        return 0
    matches = (
        bool(a.strip() and b.strip()) and cosine(a, b) > settings.beta
        for a, b in zip(lower_nodes(ours), lower_nodes(theirs), strict=True)
    )
    return top + sum(takewhile(bool, matches))


def tree_score(ours: Sequence[TreePath], theirs: Sequence[TreePath], cosine: Cosine, settings: MethodSettings) -> float:
    """Eq. 2: γ for each matched level, in the best pair of paths."""
    return settings.gamma * max((matched_levels(a, b, cosine, settings) for a, b in product(ours, theirs)), default=0)


def fuse(scores: Mapping[Modality, float], tree: float, post_has: Collection[Modality], alpha: float) -> PatternScore:
    """Eq. 3: α·image + (1−α)·text + tree. A post with one modality gives it the whole weight."""
    image, text = scores.get("image", 0.0), scores.get("text", 0.0)
    weight = alpha if len(post_has) == 2 else float("image" in post_has)
    final = weight * image + (1 - weight) * text + tree
    return PatternScore(image=round(image, 6), text=round(text, 6), tree=round(tree, 6), final=round(final, 6))


def by_reciprocal_rank(rankings: Iterable[Sequence[str]]) -> list[str]:
    """Fuses rankings whose scores can't be compared (Cormack et al., 2009). An earlier ranking breaks ties."""
    scores: dict[str, float] = defaultdict(float)
    for ranking in rankings:
        for rank, key in enumerate(ranking, 1):
            scores[key] += 1 / (_RANK_OFFSET + rank)
    return sorted(scores, key=lambda key: -scores[key])


def top(patterns: list[CitedPattern], count: int) -> list[CitedPattern]:
    return sorted(patterns, key=lambda pattern: (-pattern.score.final, pattern.case_id))[:count]


def text_ceiling(cosine: float, so_far: Sequence[CitedPattern]) -> float:
    """A score that a cross-encoder seldom passes. Some posts score high with anything, which those so far reveal."""
    by_cosine = min(1.0, max(0.02, (cosine - _UNRELATED) / (_RELATED - _UNRELATED)))
    return max([by_cosine, *(pattern.score.text for pattern in so_far)])


async def best_first(
    pool: Sequence[T],
    scored: Callable[[list[T]], Awaitable[list[CitedPattern]]],
    at_best: Callable[[T, list[CitedPattern]], float],
    top_k: int,
) -> list[CitedPattern]:
    """Scores the most promising in growing rounds, until none of the rest could at best enter the top K."""
    waiting, so_far = dict(enumerate(pool)), list[CitedPattern]()
    while True:
        best = top(so_far, top_k)
        bar = best[-1].score.final if len(best) == top_k > 0 else 0.0
        hopes = {place: at_best(candidate, so_far) for place, candidate in waiting.items()}
        hopeful = sorted((place for place in hopes if hopes[place] >= bar), key=lambda place: -hopes[place])
        if not hopeful:
            return best
        round_size = max(2 * top_k, len(so_far) // 2, 1)
        so_far += await scored([waiting.pop(place) for place in hopeful[:round_size]])
