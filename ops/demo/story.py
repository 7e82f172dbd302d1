"""What the demo does and says. Every verdict is computed live, and each remark follows from one."""

import asyncio
import textwrap
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from detector import jsontext
from detector.content import Picture
from detector.errors import PatmdError
from detector.messages import Post, Review, Verdict
from detector.settings import read_toml
from detector.store import cases, tasks
from detector.store.cases import Case
from ops import sidecar
from ops.api import Moderator
from ops.cli import terminal
from ops.http.settings import HttpSettings
from ops.wiring import Parts
from stream import clients
from stream.publisher import Publisher
from stream.records import Record

_FOLDER = Path(__file__).with_name("examples")
_WIDTH = 116


@dataclass(frozen=True)
class Script:
    policy: str
    posts: list[Post]
    miss: Post
    note: str
    similar: Post
    look_alike: Post
    for_the_queue: list[Post]

    @classmethod
    def load(cls) -> Self:
        table = read_toml(_FOLDER / "examples.toml")
        miss = table["miss"]
        return cls(
            policy=table["policy"],
            posts=[*map(_post, table["posts"])],
            miss=_post(miss["post"]),
            note=miss["note"],
            similar=_post(miss["similar"]),
            look_alike=_post(miss["look_alike"]),
            for_the_queue=[*map(_post, table["queue"])],
        )


@dataclass(frozen=True)
class KafkaRoute:
    publisher: Publisher
    consumer: Any
    sidecar: asyncio.Task[None]

    async def post(self, post: Post) -> None:
        await self.publisher.send(Record(post.to_json(), post.id.encode(), topic=self.publisher.settings.topics.posts))

    async def review(self, review: Review) -> None:
        await self.publisher.send(Record(review.to_json(), topic=self.publisher.settings.topics.reviews))

    async def next_verdict(self) -> Verdict:
        while not self.sidecar.done():
            for [record] in (await self.consumer.getmany(timeout_ms=500, max_records=1)).values():
                return Verdict.parse(jsontext.loads(record.value))
        raise PatmdError(f"the sidecar stopped: {self.sidecar.exception()}")


@asynccontextmanager
async def through_kafka(parts: Parts) -> AsyncIterator[KafkaRoute]:
    kafka, stop = parts.settings.kafka, asyncio.Event()
    await clients.ensure_topics(kafka, list(kafka.topics.model_dump().values()))
    async with clients.reader(kafka) as consumer, aclosing(Publisher(kafka)) as publisher:
        consumer.assign(await clients.partitions(kafka, kafka.topics.verdicts))
        quiet = parts.under(parts.settings.model_copy(update={"http": HttpSettings()}))  # The port is the console's.
        running = asyncio.create_task(sidecar.run(quiet, sidecar.KAFKA_ROLES, stop))
        try:
            yield KafkaRoute(publisher, consumer, running)
        finally:
            stop.set()
            await asyncio.wait([running])


class DirectRoute:
    """The same detector, ledger and review rules, called in place."""

    def __init__(self, moderator: Moderator) -> None:
        self._moderator = moderator
        self._judging: list[asyncio.Task[Any]] = []
        self._moderated: list[Verdict] = []

    async def post(self, post: Post) -> None:
        self._judging.append(asyncio.create_task(self._moderator.judge(post)))

    async def review(self, review: Review) -> None:
        taken = await self._moderator.review(review)
        self._moderated += [taken.verdict] if taken.verdict else []

    async def next_verdict(self) -> Verdict:
        return self._moderated.pop(0) if self._moderated else (await self._judging.pop(0))[0]


Route = KafkaRoute | DirectRoute


async def play(parts: Parts, route: Route, script: Script) -> None:
    step(f"Judging {len(script.posts)} posts under the policy {script.policy}, with no labels")
    for post in script.posts:
        await _publish(route, post)

    step("Publishing a post whose harm takes local knowledge to see")
    missed = (await _publish(route, script.miss)).action == "allow"
    [before] = await Moderator(parts).judge(script.similar, record=False)

    step(f"A moderator {'corrects that miss' if missed else 'confirms that it is harmful'}")
    _line("review", f"{script.miss.id} is harmful: {script.note}")
    await route.review(Review(post_id=script.miss.id, label="harmful", note=script.note))
    _show(script.miss, await route.next_verdict())
    case = await _once_written(parts, script.miss.id)
    if case.guides:
        _line("pattern", f"{case.pattern}")
    elif missed:
        _line("pattern", "The model wrote none that is fit to use. `patmd kb edit` takes one from a person.")

    step("Publishing a post that says it in other words, with no restart")
    after = await _publish(route, script.similar, new=case.id)
    terminal.say(f"\n{_what_changed(before, after)}")

    step("Publishing a post that means the word as anyone would")
    await _publish(route, script.look_alike)

    step("Someone reposts the corrected post")
    await _publish(route, script.miss.model_copy(update={"id": "repost"}))


def step(title: str) -> None:
    terminal.say(f"\n== {title}")


def _what_changed(before: Verdict, after: Verdict) -> str:
    if before.action != "allow":
        return "It would have been flagged before the correction too."
    if after.action == "allow":
        return "It is still allowed: one correction wasn't enough."
    return "Before the correction, this same post was allowed."


async def _once_written(parts: Parts, post_id: str) -> Case:
    while await parts.database.read(tasks.count, "pattern"):  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    [case] = await parts.database.read(cases.of_posts, [post_id])
    return case


async def _publish(route: Route, post: Post, new: str | None = None) -> Verdict:
    await route.post(post)
    verdict = await route.next_verdict()
    _show(post, verdict, new)
    return verdict


def _line(name: str, text: str) -> None:
    terminal.say(textwrap.fill(text, _WIDTH, initial_indent=f"  {name:<10} ", subsequent_indent=" " * 13))


def _show(post: Post, verdict: Verdict, new: str | None = None) -> None:
    terminal.say()
    _line("post", f"{post.id}: {post.text}{' [with a picture]' if post.images else ''}")
    rule = f", rule {verdict.rule}" if verdict.rule else ""
    score = "" if verdict.score is None else f", score {verdict.score:.2f}"
    details = f"{verdict.label}{rule}{score}, decided by {verdict.decided_by}, seq {verdict.seq}"
    _line("verdict", f"{verdict.action.upper()} ({details})")
    _line("rationale", verdict.rationale)
    for shown in (each for each in verdict.patterns if each.case_id == new):
        what = [name for name, was_shown in (("pattern", shown.text), ("note", shown.noted)) if was_shown]
        _line("NEW", f"The judge was shown the {' and the '.join(what)} from the correction.")


def _post(fields: dict[str, Any]) -> Post:
    """With its picture inside, as a post from Kafka can't name a file."""
    post = Post.parse(fields)
    return post.model_copy(update={"images": [Picture((_FOLDER / name).read_bytes()).data_uri for name in post.images]})
