import random
import zlib
from dataclasses import replace

from detector.content import Content
from detector.messages import LABELS
from detector.method.retrieval import PreparedPost
from tests.support.examples import add_case, nonsense, path, picture


class Counting:
    """Stands in for a cross-encoder, with a fixed score for each pair."""

    reads_items, pairs = True, 0

    async def scores(self, query, candidates):
        self.pairs += len(candidates)
        return [zlib.crc32((query.item + each.item).encode()) / 2**32 for each in candidates]


async def test_skipping_hopeless_candidates_never_changes_the_top_k(make_parts):
    parts = await make_parts(method={"exact_rerank": True})
    draw, trees = random.Random(0), [[path(category, "a", "b", "c")] for category in ("Race", "Gender", "Animal")]
    pool = [
        await add_case(parts, str(n), LABELS[n % 2], nonsense(draw), [picture()] if n % 4 else [], draw.choice(trees))
        for n in range(16)
    ]
    ranker, pruned, whole = parts.guide().ranker, Counting(), Counting()
    everything = ranker.settings.model_copy(update={"top_k": 100})
    for number in range(20):
        content = Content(nonsense(draw), (picture(),) if number < 2 else (), ("source",))
        reading, tree = PreparedPost(content, parts.encoders, None), draw.choice(trees)
        ours = replace(ranker, rerankers={**ranker.rerankers, "text": pruned})
        full = replace(ranker, rerankers={**ranker.rerankers, "text": whole}, settings=everything)
        assert await ours.best(reading, tree, pool) == (await full.best(reading, tree, pool))[:2]
    assert pruned.pairs < whole.pairs == 20 * 16


class Scripted:
    reads_items = True

    def __init__(self, scores):
        self._scores, self.seen = scores, []

    async def scores(self, query, candidates):
        self.seen += [each.item for each in candidates]
        return [self._scores.get(each.item, 0) for each in candidates]


async def test_unrelated_texts_are_skipped_unless_the_post_scores_high_with_anything(parts):
    related = [f"The {pet} loves the beach" for pet in ("dog", "puppy", "hound", "terrier")]
    unrelated = ["Tax returns are due in April", "Inflation rose last quarter", "Parliament voted on the budget"]
    tree = [path("Animal", "", "", "")]
    pool = [await add_case(parts, text, "benign", text, tree=tree * (text in related)) for text in related + unrelated]
    reading = PreparedPost(Content("My dog loves the seaside"), parts.encoders, None)

    async def best(reranker):
        found = await replace(parts.guide().ranker, rerankers={"text": reranker}).best(reading, tree, pool)
        return [pattern.text.removeprefix("pattern of ") for pattern in found]

    usual = Scripted({related[0]: 0.15, related[1]: 0.1})
    assert await best(usual) == related[:2] and set(usual.seen) == set(related)
    assert await best(Scripted({related[0]: 0.9, related[1]: 0.5, unrelated[0]: 0.8})) == [related[0], unrelated[0]]
