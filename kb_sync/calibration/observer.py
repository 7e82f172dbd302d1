"""Finding out what the judge and the quick look say of a sample's posts, from their stored scores where those hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from detector.content import Content, digest
from detector.evidence.calibration import setup_of
from detector.evidence.weigher import uncompared
from detector.holds import Hold
from detector.messages import Opinion
from detector.method.judge import GuidedPolicy
from detector.method.parts import PICTURE_UNSEEN
from detector.method.retrieval import LIVE, View
from detector.pipeline import Detector
from detector.quick.look import QuickLook
from detector.store import scores
from detector.store.answers import Usage, current_usage
from detector.store.database import Database
from detector.store.guidance import FixedGuidebook
from kb_sync.calibration.draft import Draft
from kb_sync.calibration.rehearsal import Observed
from kb_sync.calibration.sample import Labelled


@dataclass(frozen=True)
class Observer:
    """Its methods raise Unavailable."""

    database: Database
    detector: Detector
    """The paper's method alone."""
    quick: QuickLook
    at_once: int
    keeps_scores: bool
    """Whether it stores what it finds out. A command doesn't: it has the answer cache, and a repeat gives the same."""

    async def read(self, drafted: Draft) -> Draft:
        """Adds what of each post the cases can't be compared with, and what the judge couldn't see."""

        async def read(_: Labelled, content: Content, known: Observed) -> Observed:
            unseen = list(content.unseen)
            if content.all_pictures and not await self.detector.judge.sees_pictures():
                unseen.append(PICTURE_UNSEEN)
            left_out = await uncompared(content, self.detector.encoders)
            return replace(known, uncompared=left_out, holds=tuple(map(Hold.of, unseen)))

        return await drafted.observing("Reading", range(len(drafted.observed)), read, self.at_once)

    async def recalled(self, drafted: Draft, guided: GuidedPolicy) -> Draft:
        setup = setup_of(await self.detector.judge.name(), guided.policy, guided.guidance_id)
        return drafted.knowing(await self.database.read(scores.of_cases, drafted.case_rows, setup))

    async def judged(self, drafted: Draft, guided: GuidedPolicy, rows: Sequence[int], view: View = LIVE) -> Draft:
        """The judge is shown no lesson of a post's own case, or of a duplicate's."""
        detector = replace(self.detector, guidebook=FixedGuidebook(guided.guidance))

        async def ask(each: Labelled, content: Content, known: Observed) -> Observed:
            current_usage.set(Usage(each.post, cause=current_usage.get(None)))
            hiding = view.hiding(drafted.pool.twins(each))
            [verdict] = await detector.verdicts(each.post, content, [guided.policy.name], hiding)
            await self._keep(each, verdict.judge)
            return replace(known, asked=True, opinion=verdict.judge)

        return await drafted.observing("Judging", rows, ask, self.at_once)

    async def rated(self, drafted: Draft, guided: GuidedPolicy, rows: Sequence[int]) -> Draft:
        """Beside the other enabled policies, as a live post is."""
        enabled, rater = self.detector.policies.enabled, await self.quick.rater.name()
        asked = [
            guided if policy == guided.policy else await self.detector.guided(policy, drafted.revision)
            for policy in (enabled if guided.policy in enabled else [guided.policy])
        ]
        setups = (setup_of(rater, each.policy, each.guidance_id) for each in asked)
        setup = digest("quick", guided.policy.name, *setups)[:12]

        async def rate(each: Labelled, content: Content, known: Observed) -> Observed:
            current_usage.set(Usage(each.post, cause=current_usage.get(None)))
            rating = (await self.quick.scores(content, asked))[asked.index(guided)]
            await self._keep(each, Opinion(model=rater, label="benign", score=rating, analysis="", setup=setup))
            return replace(known, rated=True, rating=rating)

        drafted = drafted.rated(await self.database.read(scores.of_cases, drafted.case_rows, setup))
        unrated = [row for row in rows if not drafted.observed[row].rated]
        return await drafted.observing("Taking quick looks", unrated, rate, self.at_once)

    async def _keep(self, post: Labelled, opinion: Opinion | None) -> None:
        if self.keeps_scores and post.case and opinion:
            await self.database.write(scores.put, {post.case.id: opinion})
