import random
import zlib
from dataclasses import replace

from detector.content import Content
from detector.messages import LABELS, Post
from detector.method.reading import Reading
from tests.support.examples import add_case, nonsense, path, picture


class Counting:
    """Stands in for a cross-encoder, with a fixed score for each pair."""

    reads_items, pairs = True, 0

    async def scores(self, query, candidates):
        self.pairs += len(candidates)
        return [zlib.crc32((query.item + each.item).encode()) / 2**32 for each in candidates]


async def test_skipping_hopeless_candidates_never_changes_the_top_k(parts):
    draw, trees = random.Random(0), [[path(category, "a", "b", "c")] for category in ("Race", "Gender", "Animal")]
    pool = [
        await add_case(parts, str(n), LABELS[n % 2], nonsense(draw), [picture()] if n % 4 else [], draw.choice(trees))
        for n in range(16)
    ]
    ranker, pruned, whole = parts.guide().ranker, Counting(), Counting()
    everything = ranker.settings.model_copy(update={"top_k": 100})
    for number in range(20):
        content = Content(nonsense(draw), (picture(),) if number < 2 else (), ("source",))
        reading, tree = Reading(Post(id="p", text=""), content, (), parts.encoders, None), draw.choice(trees)
        ours = replace(ranker, rerankers={**ranker.rerankers, "text": pruned})
        full = replace(ranker, rerankers={**ranker.rerankers, "text": whole}, settings=everything)
        assert await ours.best(reading, tree, pool) == (await full.best(reading, tree, pool))[:2]
    assert pruned.pairs < whole.pairs == 20 * 16
