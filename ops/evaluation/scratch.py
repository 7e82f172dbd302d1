"""Keeping a run honest: the cases that would give a label away, and a throwaway copy for `--learn` to teach."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from detector.content import Content, digest
from detector.errors import Unjudgeable
from detector.holds import waits
from detector.letters import normalised
from detector.live.audits import Auditor
from detector.messages import Label, Post, Review, Verdict
from detector.models.encoders import Encoders, Vectors
from detector.settings import MilvusSettings
from detector.store import cases, contents, snapshot
from detector.store.cases import Case
from detector.store.database import Connection, Database
from detector.store.ledger import Arrival
from detector.store.refits import Refit
from kb_sync.calibration.refitter import Refitter
from kb_sync.cases import backup
from kb_sync.patterns.writer import PatternWriter
from kb_sync.reviews.intake import ReviewIntake
from ops.wiring import Parts

# A re-encoded or resized copy is above this. So is many a re-captioned one, but hiding a case too many leaks nothing.
_SAME_PICTURE = 0.97


@dataclass(frozen=True)
class Hidden:
    same_id: frozenset[str]
    same_content: frozenset[str]


class Overlap:
    def __init__(self, database: Database, encoders: Encoders) -> None:
        self._database, self._encoders = database, encoders
        self._by_post: dict[str, set[str]] = defaultdict(set)
        self._by_text: dict[str, list[tuple[str, str | None, str | None]]] = defaultdict(list)
        self.cases = self.patterns = 0

    def load(self, connection: Connection, policy: str, revision: int | None) -> None:
        after = 0
        while found := cases.page(connection, policy, revision, after):
            texts = contents.texts(connection, {case.content_hash for case in found})
            for case in found:
                self.add(case, texts[case.content_hash])
            after = found[-1].revision
            self.cases += len(found)
            self.patterns += sum(case.guides for case in found)

    def add(self, case: Case, text: str) -> None:
        self._by_post[case.post_id].add(case.id)
        self._by_text[digest(normalised(text))].append((case.id, case.fingerprint, case.content_hash))

    async def hidden_from(self, post: Post, content: Content) -> Hidden:
        same_text = self._by_text.get(digest(normalised(content.text)), [])
        same = {case_id for case_id, fingerprint, _ in same_text if fingerprint == content.fingerprint}
        if content.pictures and (others := {case_id: key for case_id, _, key in same_text if case_id not in same}):
            ours = await self._encoders.embed(content)
            stored = await self._database.read(contents.load_vectors, set(others.values()), self._encoders.name)
            same |= {case_id for case_id, key in others.items() if key in stored and _looks_alike(ours, stored[key])}
        return Hidden(frozenset(self._by_post.get(post.id, ())), frozenset(same))


async def copy_of(parts: Parts, revision: int) -> Parts:
    """Parts on a temporary store that holds the cases as they were at that revision."""
    folder = Path(parts.stack.enter_context(tempfile.TemporaryDirectory(prefix="patmd-learn-")))
    own = {"data_dir": folder, "database_url": None, "milvus": MilvusSettings()}
    scratch = parts.under(parts.settings.model_copy(update=own))
    await scratch.database.migrate()
    with tempfile.TemporaryFile(dir=folder) as lines:
        await parts.database.read(backup.export, lines.write, ledger=False)
        lines.seek(0)
        await scratch.database.write(backup.restore, lines)
    await scratch.database.write(snapshot.rewind, revision)
    return scratch


@dataclass(frozen=True)
class Team:
    """One that reviews only flags and audits, and has a worker that refits."""

    auditor: Auditor
    refitter: Refitter


@dataclass(frozen=True)
class Lesson:
    case: Case | None = None
    """None if no one reviewed the post."""
    refits: Sequence[Refit] = ()


@dataclass(frozen=True)
class Learner:
    """Teaches a scratch store as the sync role would."""

    intake: ReviewIntake
    writer: PatternWriter | None
    team: Team | None = None
    """With none, every post is reviewed, and nothing is refitted."""

    async def review(self, post: Post, content: Content, verdict: Verdict, label: Label) -> Lesson:
        """Puts the verdict in the ledger and, if a moderator would see it, takes the label as their review."""
        arrival, ledger, team = Arrival.now(), self.intake.ledger, self.team

        def record(connection: Connection) -> Verdict:
            ledger.lock(connection, post.id)
            contents.save(connection, content)
            [drawn] = team.auditor.draw(connection, ledger.name, [verdict]) if team else [verdict]
            return ledger.append(connection, (drawn, arrival))[0]

        stored = await self.intake.database.write(record)
        if team and not (waits(stored) or stored.audit):
            return Lesson()
        said = Review(post_id=post.id, policy=verdict.policy, label=label, verdict_id=verdict.id)
        case = (await self.intake.take(said, arrival)).case
        if case and self.writer:
            with suppress(Unjudgeable):  # The case then stays without a pattern.
                await self.writer.write(case.id)
        return Lesson(case, await team.refitter.refit_if_due() if team else ())


def _looks_alike(ours: Vectors, theirs: Vectors) -> bool:
    return all(any(picture @ other > _SAME_PICTURE for other in theirs.image) for picture in ours.image)
