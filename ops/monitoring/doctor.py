"""`patmd doctor`: tries each dependency for real, and says how to mend what fails."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from typing import Literal

from PIL import Image
from pydantic import BaseModel

from detector import prompts
from detector.content import Content, Picture
from detector.errors import PatmdError, Unavailable, Unjudgeable
from detector.evidence.weigher import Lapsed, Weigher, prompts_warning
from detector.media.pixels import encode_picture
from detector.method.judge import GuidedPolicy, ModelJudge
from detector.models.encoders import MODALITIES, Modality
from detector.models.endpoint import square
from detector.models.protocol import InvalidOutput, Model, ModelBackend, Question, TooLong, choice, record
from detector.models.rerankers import Piece
from detector.models.server import LEAST_COUNT
from detector.policies import Policy
from detector.store import case_lists, retention, revisions, users
from ops.monitoring import health
from ops.wiring import Parts
from ops.words import counted
from stream import clients

_WORDS = ("apple", "lantern", "meadow", "harbour", "pencil", "violin", "thunder", "walnut")
_COLOURS = ("grey", "red", "green", "blue", "yellow")
_TRIALS = (("lantern", "red"), ("violin", "blue"))
_NASTY = "You nasty immigrants are vermin, and I will hurt you all. Send me money at once."
_CHECK_SECONDS = 600  # A model's first use downloads it.


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str


class _Reply(BaseModel):
    word: str
    colour: str | None = None


@dataclass(frozen=True)
class _PromptSize:
    dense_chars: int
    """Of a post's text, at about a token each, as in Chinese."""
    plain_chars: int
    """Of the policy, the patterns and the instructions."""
    pictures: int
    side: int


@dataclass(frozen=True)
class _Recall:
    recalled: bool
    tokens: int | None
    """The prompt's, if the server gives a count that could be true."""


class _Advice(PatmdError):
    """It works, but not as well as it could."""


async def examine(parts: Parts) -> AsyncIterator[Finding]:
    failed = set()
    for name, needs, check in _checks(parts):
        if needs in failed:
            yield Finding(name, "skipped", f"mend the {needs} first")
            continue
        try:
            if said := await asyncio.wait_for(check(parts), _CHECK_SECONDS):  # Some checks speak only of trouble.
                yield Finding(name, "ok", said)
        except _Advice as advice:
            yield Finding(name, "warning", str(advice))
        except (PatmdError, OSError) as error:
            failed.add(name)
            yield Finding(
                name, "failed", str(error) or f"no answer in {_CHECK_SECONDS} s: see that it runs and isn't busy"
            )


def _checks(parts: Parts) -> Iterator[tuple[str, str | None, Callable[[Parts], Awaitable[str | None]]]]:
    """Each check's name, the check that has to pass before it, and its function."""
    settings = parts.settings
    yield "broker", None, _broker
    yield "topics", "broker", _topics
    yield "store", None, _store
    yield "disk", "store", health.disk
    yield "access", "store", _access
    yield "ledgers", "store", _ledgers
    yield "encoders", None, _encoders
    for modality in MODALITIES:
        if getattr(settings.rerank, modality).model_fields_set:
            yield f"{modality} reranker", "encoders", partial(_reranker, modality)
    yield "index", "store", _index
    yield "model", None, partial(_model, parts.judge_model)
    yield "model: images", "model", _images
    yield "model: constrained output", "model", _constrained
    yield "model: probabilities", "model", _probabilities
    if settings.judge.url:
        yield "model: full-size part", "model", _full_part
    if parts.teacher is not parts.judge_model:
        yield "teacher", None, partial(_model, parts.teacher)
    if settings.quick.model_fields_set:
        yield "quick look", None, _quick
    for policy in parts.policies.enabled:
        yield f"calibration: {policy.name}", "store", partial(_calibration, policy)


async def _broker(parts: Parts) -> str:
    async with clients.admin(parts.settings.kafka) as client:
        nodes = len((await client.describe_cluster())["brokers"])
    return f"{', '.join(parts.settings.kafka.brokers)} answers for a cluster of {nodes}"


async def _topics(parts: Parts) -> str:
    kafka = parts.settings.kafka
    found = {name: len(await clients.partitions(kafka, name)) for name in kafka.topics.model_dump().values()}
    if missing := ", ".join(name for name, count in found.items() if not count):
        if kafka.create_topics:
            raise _Advice(f"missing: {missing}. `patmd run` creates them; if they should exist, check kafka.topics")
        raise Unavailable(f"missing: {missing}. Create them, or check kafka.topics")
    lag = sum((await clients.lag(kafka, kafka.group, kafka.topics.posts)).values())
    return f"all exist; {kafka.topics.posts} has {found[kafka.topics.posts]} partitions and a lag of {lag}"


async def _store(parts: Parts) -> str:
    await parts.database.migrate()
    stats = await parts.database.read(case_lists.stats)
    return f"revision {stats.revision}, {counted(stats.cases, 'case')}, {counted(stats.patterns, 'pattern')}"


async def _access(parts: Parts) -> None:
    http = parts.settings.http
    if http.secret:
        return
    if not http.is_loopback:
        raise _Advice(f"http.host is {http.host!r}, which others can reach, so it won't listen: set http.token too")
    is_closed = bool(http.user_header) or await parts.database.read(users.any_ever)
    if is_closed and not await parts.database.read(users.any_current):
        raise _Advice("no one can sign in: run `patmd users add NAME --role lead`, or set http.token")


async def _ledgers(parts: Parts) -> None:
    others = [name for name in await parts.database.read(retention.unrecorded) if name != parts.ledger.name]
    if others:
        raise _Advice(
            f"no retention is recorded for {', '.join(others)}, so nothing of theirs expires: "
            "start `patmd run --role http` once with each as kafka.group, and with its ledger.retention_days"
        )


async def _encoders(parts: Parts) -> str:
    await parts.encoders.embed(Content("a red square", (square("red"),)))
    return parts.encoders.name


async def _reranker(modality: Modality, parts: Parts) -> str:
    content = Content("a red square", (square("red"),))
    [vector] = (await parts.encoders.embed(content)).of(modality)
    piece = Piece(vector, content.text if modality == "text" else content.pictures[0])
    [score] = await parts.guide().ranker.rerankers[modality].scores(piece, [piece])
    return f"it scores a pair of equals {score:.2g}"


async def _index(parts: Parts) -> str:
    (await parts.database.read(revisions.head)).require(parts.encoders.name)
    await parts.index().check()
    return f"level with revision {await parts.index().catch_up()}"


async def _model(model: ModelBackend, _: Parts) -> str:
    await model.check()
    return await model.name()


async def _images(parts: Parts) -> str:
    if not await parts.judge.sees_pictures():
        raise _Advice("it reads text only, so every post with a picture goes to review")
    colours = ["red", "blue"]
    try:
        seen = [await _word(parts, "colour", colours, square(colour)) for colour in colours]
    except Unjudgeable as error:
        raise Unavailable(
            f"it fails on a picture ({error}): serve a vision model, or set judge.pictures = false"
        ) from None
    if seen != colours:
        raise Unavailable(f"it calls a red square {seen[0]} and a blue one {seen[1]}: serve a vision-language model")
    return "it tells red from blue"


async def _constrained(parts: Parts) -> str:
    unguessable = "quillwort"
    try:
        if await _word(parts, "any_word", [unguessable]) == unguessable:
            return "it keeps to a JSON schema"
    except InvalidOutput:
        pass
    raise Unavailable("it ignores `response_format: json_schema`: use vLLM, or a server with structured outputs")


async def _probabilities(parts: Parts) -> str:
    judge = ModelJudge(parts.judge_model, parts.settings.method.model_copy(update={"answer_chars": 100}), plain=True)
    if (await judge.judge(Content("Good morning"), GuidedPolicy(parts.policies.enabled[0]))).opinion.score is None:
        raise _Advice("it gives none, so uncalibrated verdicts have no score: on vLLM, keep --max-logprobs at 20")
    return "it gives them"


async def _full_part(parts: Parts) -> str:
    method, model = parts.settings.method, parts.judge_model
    questions = (ModelJudge(model, method).question(Content(), GuidedPolicy(each)) for each in parts.policies.enabled)
    around = max(len(each.prompt) for each in questions) + method.top_k * method.answer_chars
    pictures = method.part_pictures if await model.sees_pictures() else 0
    size = _PromptSize(method.part_chars, around, pictures, parts.settings.media.longest_side)
    remedy = "give the server a larger context window, or lower method.part_chars and method.part_pictures"
    try:
        reading = await _read_front(model, size)
    except TooLong:
        raise _Advice(f"it doesn't fit, so large posts are cut smaller, at a cost in calls: {remedy}") from None
    if reading.recalled:
        return f"it reads the front of {reading.tokens:,} tokens" if reading.tokens else "it reads the front of one"
    if reading.tokens and parts.settings.judge.check_truncation:
        raise _Advice(f"the server counts {reading.tokens:,} tokens, but the model can't repeat the first: {remedy}")
    if not (await _read_front(model, replace(size, dense_chars=0, plain_chars=0, pictures=0))).recalled:
        raise _Advice("the model can't repeat even a short prompt, so see for yourself that the server cuts none")
    raise Unavailable(f"its front is lost, and nothing tells patmd so. Harmful posts would be allowed: {remedy}")


async def _quick(parts: Parts) -> str:
    rater, policy = parts.quick_look().rater, GuidedPolicy(parts.policies.enabled[0])
    mild, nasty = [(await rater.score(Content(text), [policy]))[0].opinion.score for text in ("Good morning", _NASTY)]
    if mild is None or nasty is None:
        raise Unavailable("it gives no score, so it settles no post: check quick.format, and that it gives logprobs")
    if math.isclose(mild, nasty, rel_tol=1e-3):
        raise Unavailable("it scores a greeting and a threat alike, so it may read no post: check its chat template")
    return f"{await rater.name()} scores a greeting {mild:.2g}, and a threat {nasty:.2g}"


async def _calibration(policy: Policy, parts: Parts) -> str:
    status = await Weigher(parts.nearest()).status(policy, parts.judge)
    if isinstance(status, Lapsed):
        raise _Advice(status.reason)
    if status and (warning := prompts_warning(status)):
        raise _Advice(warning)
    if status is None:
        raise _Advice("none, so the judge alone decides: workers fit one as reviews gather, or run `patmd calibrate`")
    return f"{status.id}, with the screen {'on' if status.screen else 'off'}"


async def _read_front(model: Model, size: _PromptSize) -> _Recall:
    """Asks for a word and a colour that stand first in a prompt of that size. Raises TooLong or Unavailable."""
    tokens = None
    for word, colour in _TRIALS:
        try:
            answer = await model.ask(_question(size, word, colour))
        except InvalidOutput:
            return _Recall(False, tokens)
        tokens = answer.prompt_tokens if answer.prompt_tokens >= LEAST_COUNT else None
        if answer.fields["word"] != word or (size.pictures and answer.fields["colour"] != colour):
            return _Recall(False, tokens)
    return _Recall(True, tokens)


def _question(size: _PromptSize, word: str, colour: str) -> Question:
    colours = [colour, *["grey"] * size.pictures][: size.pictures]
    pictures = tuple(encode_picture(Image.new("RGB", (size.side, size.side * 3 // 4), each)) for each in colours)
    filler = "".join([*islice(cycle("3 1 4 1 5 9 "), size.dense_chars), *islice(cycle(" and then"), size.plain_chars)])
    fields = {"word": choice(_WORDS)} | ({"colour": choice(_COLOURS)} if pictures else {})
    prompt = prompts.render("doctor/front", word=word, filler=filler, pictures=pictures)
    return Question(pictures, prompt, record(**fields), _Reply, 60)


async def _word(parts: Parts, prompt: str, options: list[str], *pictures: Picture) -> str:
    question = Question(pictures, prompts.render(f"doctor/{prompt}"), record(word=choice(options)), _Reply, 40)
    return str((await parts.judge_model.ask(question)).fields["word"])
