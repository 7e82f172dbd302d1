"""One run, from a labelled file or a range of a topic to its report."""

import os
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from detector import concurrency, jsontext
from detector.errors import BadInput, UsageError
from detector.live.recorder import Recorder
from detector.messages import Label, Verdict
from detector.settings import RerankSettings
from detector.store import cases, tombstones
from kb_sync.files.posts import Row
from ops.evaluation import arms, engine, tables, tally
from ops.evaluation.engine import Example
from ops.evaluation.tally import Tally
from ops.wiring import Parts
from ops.words import counted
from stream.formats.decoders import PostDecoder
from stream.formats.draft import PostEvent, Skip
from stream.records import Record


@dataclass(frozen=True)
class FileExamples:
    name: str
    rows: Sequence[Row]
    folder: Path
    rejected: int

    @property
    def size(self) -> int:
        return len(self.rows)

    async def __aiter__(self) -> AsyncIterator[Example]:
        for row in self.rows:
            yield Example(row.post, row.label, self.folder)

    def account(self) -> dict[str, Any]:
        """What the report says of the labels, and of what was left out."""
        rows = counted(self.rejected, "row")
        notes = [f"Left out: {rows} of the file that couldn't be read."] if self.rejected else []
        return {"label_source": "file", "biased": False, "skipped": {"rejected": self.rejected}, "notes": notes}


@dataclass
class TopicExamples:
    """The posts that the sidecar would judge under the policy, each edit being one."""

    name: str
    size: int
    records: AsyncIterable[Record]
    decoder: PostDecoder
    live: Recorder
    """The running sidecar's, which is only read."""
    policy: str
    labels: Mapping[str, Label] | None
    """By post id. None means the stored reviews."""
    _counts: Counter[str] = field(default_factory=Counter)
    _skipped: Counter[str] = field(default_factory=Counter)

    async def __aiter__(self) -> AsyncIterator[Example]:
        versions: dict[str, int] = {}
        async for record in self.records:
            try:
                event = await self.decoder.decode(record)
            except BadInput:
                event = Skip("unreadable")
            found = event if isinstance(event, Skip) else await self._example(record, event, versions)
            if isinstance(found, Skip):
                self._skipped[found.reason] += 1
                continue
            corrected = found.label and not (found.recorded and found.recorded.label == found.label)
            self._counts.update(posts=1, labelled=int(found.label is not None), corrections=int(bool(corrected)))
            yield found
            if self._counts["posts"] == self.size:
                return

    async def _example(self, record: Record, event: PostEvent, versions: dict[str, int]) -> Example | Skip:
        post = event.post
        if post.version is not None:
            if post.version < versions.get(post.id, post.version):
                return Skip("outdated")
            versions[post.id] = post.version
        if post.deleted:
            return Skip("deleted")
        if post.policies and self.policy not in self.live.detector.policies.names_for(post.policies):
            return Skip("other_policy")
        database = self.live.database
        if await database.read(tombstones.erased_at, post.id, post.author, record.time):
            return Skip("erased")
        answers = await database.read(self.live.ledger.answers, {post.id: record.id})
        answer = next((verdict for verdict in answers[post.id] if verdict.policy == self.policy), None)
        recorded = answer if answer and answer.decided_by != "moderator" else None
        example = Example(post, None, unseen=event.unseen, source=record.source, recorded=recorded)
        label = self.labels.get(post.id) if self.labels is not None else await self._reviewed_label(example, answer)
        return replace(example, label=label)

    async def _reviewed_label(self, example: Example, answer: Verdict | None) -> Label | None:
        """A review is about one edit, so the content must be the one that was reviewed."""
        own = await self.live.database.read(cases.of_posts, [example.post.id])
        reviewed = {case.content_hash: case.label for case in own if case.review_id and case.policy == self.policy}
        if not reviewed:
            return None
        if answer:
            return reviewed.get(answer.content_hash)
        content = await self.live.threads.load(example.post, None, example.unseen)
        return reviewed.get(content.hash)

    def account(self) -> dict[str, Any]:
        posts, labelled, corrections = (self._counts[name] for name in ("posts", "labelled", "corrections"))
        biased = self.labels is None and labelled > 0 and (labelled < posts or corrections == labelled)
        notes = []
        if biased:
            which = "corrections alone" if corrections == labelled else f"reviews, {corrections} of them corrections"
            notes.append(
                f"BIASED: the labels come from {which}. Moderators see the posts that were flagged or reported, so "
                "these figures don't describe your traffic. For that, label a random sample and pass --labels."
            )
        if self._skipped:
            notes.append(f"Records left out: {', '.join(f'{count} {why}' for why, count in self._skipped.items())}.")
        source = "reviews" if self.labels is None else "file"
        return {"label_source": source, "biased": biased, "skipped": dict(self._skipped), "notes": notes}


def floors(flags: Sequence[str]) -> list[tuple[str, float]]:
    """Reads `--fail-under macro_f1=0.7`."""
    found = []
    for flag in flags:
        name, _, value = flag.strip().lower().replace("-", "_").partition("=")
        try:
            floor = float(value)
        except ValueError:
            floor = -1
        if name not in tally.FIGURES or not 0 <= floor <= 1:
            raise UsageError(
                f"--fail-under {flag}: write one of {', '.join(tally.FIGURES)}, '=', and a share from 0 to 1"
            )
        found.append((name, floor))
    return found


async def evaluate(
    base: Parts,
    plan: arms.Plan,
    kb: int | datetime | None,
    examples: FileExamples | TopicExamples,
    wanted: Sequence[tuple[str, float]] = (),
    folder: Path | None = None,
) -> dict[str, Any]:
    """Returns the report. With a folder, it writes the report and the verdicts there too."""
    built = await arms.build(base, plan, kb)
    models = {arm.name: None if arm.variant == "prior-only" else await arm.detector.judge.name() for arm in built}
    tally = Tally(built)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("report.json", "report.html"):  # An earlier run's must not pass for this one's.
            (folder / name).unlink(missing_ok=True)
    lines = folder / "verdicts.jsonl" if folder else Path(os.devnull)
    judged = 0
    with lines.open("wb") as verdicts, concurrency.steps("Judging", examples.size) as step:
        async for result in engine.run(base.database, plan, built, examples):
            tally.add(result)
            for name, trial in result.trials.items():
                line = {**trial.verdict.model_dump(), "variant": name, "true_label": result.example.label}
                verdicts.write(jsontext.dumps(line) + b"\n")
            judged += 1
            step()
    account = examples.account()
    if not judged:
        raise BadInput(" ".join([f"{examples.name} holds no post to judge.", *account["notes"]]))

    report = {"source": examples.name, "policy": built[0].policy.name, **account, **tally.report(models, plan.learn)}
    for name, figures in report["variants"].items() if plan.online else ():
        figures |= tally.learning(name)
    report["notes"] += _notes(report, plan, built)
    report["under_floor"] = [
        f"{name}: {key} is {'undefined' if figures[key] is None else f'{figures[key]:.4f}'}, under {floor:g}"
        for name, figures in report["variants"].items()
        for key, floor in wanted
        if figures[key] is None or figures[key] < floor
    ]
    if folder:
        (folder / "report.json").write_bytes(jsontext.dumps(report) + b"\n")
        (folder / "report.html").write_text(tables.page(report, tally.flips), encoding="utf-8")
    return report


def _notes(report: dict[str, Any], plan: arms.Plan, built: Sequence[arms.Arm]) -> Iterator[str]:
    variants = report["variants"].values()
    yield f"{report['labelled']} of {report['posts']} posts have a label ({report['label_coverage']:.0%})."
    if models := dict.fromkeys(figures["model"] for figures in variants if figures["model"]):
        yield f"Judged by {', '.join(models)}."
    for kb in {str(figures["kb"]): figures["kb"] for figures in variants}.values():
        cases, patterns = counted(kb["cases"], "case"), counted(kb["patterns"], "pattern")
        yield f"Knowledge base: revision {kb['revision']}, with {cases} and {patterns}."
    overlap, expired = report["overlap"], report["expired_images"]
    yield (
        f"Overlap: the knowledge base has {counted(overlap['posts'], 'post')} of these ({overlap['same_id']} by id, "
        f"{overlap['same_content']} by content). None was shown its own case or a duplicate's."
    )
    yield from dict.fromkeys(note for arm in built for note in arm.notes)
    if expired["posts"]:
        posts = counted(expired["posts"], "post")
        yield f"An image has expired in {posts}; for {expired['taken_from_ledger']} the ledger still had it."
    if any(figures["errors"] for figures in variants):
        yield "A verdict that an error left without a label counts as wrong in every figure."
    if any(arm.variant == "no-rerank" and arm.settings.rerank == RerankSettings() for arm in built):
        yield "No cross-encoder is set under `rerank`, so no-rerank is the same as patmd."
    if plan.learn:
        yield "Each label was fed back as a review, into a scratch copy, before the next post was judged."
    if plan.online:
        yield (
            "`online` learned in a scratch copy, from its flags and from audits at a rate of "
            f"{built[0].settings.audit.rate:g}. `static` learned nothing. Model calls include those for learning."
        )
        for name, figures in report["variants"].items():
            for refit in figures["refits"]:
                outcome = "promoted a calibration" if refit["promoted"] else "promoted nothing"
                yield f"After {refit['posts']} posts, {name} {outcome}, as {refit['reason']}."
    if plan.noise:
        yield f"{engine.NOISE_SHARE:.0%} of each picture's pixels were set to black or white."
