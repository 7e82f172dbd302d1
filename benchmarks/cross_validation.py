"""The cases' evidence against a plain linear model, in 5-fold cross-validation with duplicates kept together.

Usage: python benchmarks/cross_validation.py POLICY, after `patmd kb import FILE --policy POLICY --no-patterns`.

Each fold runs the product itself on a scratch copy of the store: it retires the fold's cases, calibrates on the rest
with a screen at 5% and no judge, and judges the fold as `prior-only` does. The plain model is logistic regression
(C = 1, balanced classes) on the same vectors. Duplicates have the same text, or pictures with a cosine over 0.97.
"""

import asyncio
import sys
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from detector.concurrency import in_order
from detector.evidence import nearest
from detector.evidence.weigher import Weigher
from detector.letters import normalised
from detector.messages import Post
from detector.store import cases, clauses, contents, revisions
from kb_sync.calibration import draft, rehearsal
from kb_sync.calibration.targets import Targets
from ops import settings
from ops.evaluation import scratch
from ops.monitoring import logs
from ops.wiring import open_parts


async def judge_fold(parts, policy, fold):
    """Each post's score, whether it is labelled harmful, and whether it is screened."""
    own = await scratch.copy_of(parts, (await parts.database.read(revisions.head)).revision)
    await own.database.write(lambda connection: [cases.put(connection, replace(c, status="retired")) for c in fold])
    revision = (await own.database.read(revisions.head)).revision
    unfinished = await draft.begin(
        own.database, policy, own.encoders.name, revision, Targets(screen=0.05), own.calibrator().source
    )
    weigher = Weigher(own.nearest(), unstored=unfinished.fit(judge=None))
    detector = replace(own.detector(), weigher=weigher, precedents=None, cases_only=True)

    async def judge(case):
        content = await own.database.read(contents.load, case.content_hash)
        [verdict] = await detector.verdicts(Post(id=case.post_id, text=""), content, [policy.name])
        return verdict.score, verdict.label == "harmful", verdict.decided_by == "screen"

    return [each async for each in in_order(judge, fold, 32)]


async def main(name):
    loaded = settings.load()
    logs.configure(loaded.log)
    async with open_parts(loaded) as parts:
        policy = parts.policies.choose(name)
        found = sorted(await parts.database.read(cases.select, clauses.in_use(policy.name, None)), key=lambda c: c.id)
        stored = await parts.database.read(nearest.stored_posts, found, parts.encoders.name)
        known = {case.content_hash: vectors for case, (_, vectors) in stored.items()}

        async def embed(content):
            return known[content.hash]

        parts.encoders.embed = embed  # The store has these very vectors.
        posts = nearest.Features.of(list(stored.values()))
        truth = np.array([case.label == "harmful" for case in found])
        texts = np.unique([normalised(text) for text in posts.texts], return_inverse=True)[1]
        alike = (texts[:, None] == texts) | (posts.cosines(posts, "image") > 0.97)
        groups = sparse.csgraph.connected_components(sparse.csr_array(alike))[1]
        vectors = np.hstack(list(posts.vectors.values()))
        ours, plain, aurocs = np.zeros((len(truth), 3)), np.zeros(len(truth)), []
        for seen, unseen in StratifiedGroupKFold(5, shuffle=True, random_state=2026).split(truth, truth, groups):
            linear = LogisticRegression(class_weight="balanced").fit(vectors[seen], truth[seen])
            plain[unseen] = linear.predict_proba(vectors[unseen])[:, 1]
            ours[unseen] = await judge_fold(parts, policy, [found[place] for place in unseen])
            aurocs.append([roc_auc_score(truth[unseen], scores[unseen]) for scores in (plain, ours[:, 0])])
    scores, said, screened = ours.T
    for model, auroc, labels in zip(
        ("plain", "prior-only"), np.mean(aurocs, axis=0), (plain >= 0.5, said), strict=True
    ):
        print(f"{name} {model}: mean AUROC {auroc:.4f}, macro-F1 {f1_score(truth, labels, average='macro'):.3f}")
    print(f"{name} calibration error {rehearsal.calibration_error(rehearsal.reliability(truth, scores)):.3f}")
    print(f"{name} screen at 5%: spares {screened.mean():.1%}, loses {screened[truth].mean():.1%} of harmful posts")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
