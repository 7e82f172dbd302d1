"""Small posts, pictures and cases to test with."""

import io
import uuid
from datetime import UTC, datetime
from pathlib import Path

from PIL import Image, ImageDraw

from detector.concurrency import together
from detector.content import Picture, digest
from detector.live.recorder import Delivery
from detector.messages import LABELS, Post, Review, TreePath
from detector.settings import read_toml
from detector.store.ledger import Arrival
from kb_sync.calibration import promotion
from kb_sync.calibration.targets import Targets
from kb_sync.cases.importer import Written
from kb_sync.patterns import approval


def picture(colour="red", shape="ellipse", kind="PNG"):
    image, output = Image.new("RGB", (128, 128), "white"), io.BytesIO()
    getattr(ImageDraw.Draw(image), shape)((20, 20, 108, 108), fill=colour)
    image.save(output, kind)
    return Picture(output.getvalue())


def path(*nodes):
    return TreePath(**dict(zip(TreePath.model_fields, nodes, strict=True)))


def arrival(time=None):
    return Arrival(uuid.uuid4().hex, time or datetime.now(UTC))


async def add_case(parts, post_id, label, text="", images=(), tree=(), policy="hateful", pattern=None, **fields):
    post = Post(id=post_id, text=text, images=[each.data_uri for each in images], **fields)
    written = Written(tuple(tree), pattern or f"pattern of {post_id}", "test")
    return (await parts.importer.add(post, label, parts.policies.choose(policy), None, written)).case


async def add_rivals(parts, text, policy="hateful"):
    """More cases like that text than the judge is shown, so that a post like it gets a tree to choose among them."""
    for n in range(parts.settings.method.top_k + 1):
        tree = [path("None", "nobody", "statement", "plain words")]
        await add_case(parts, f"{policy} {n}", "harmful", text + "." * n, tree=tree, policy=policy)


async def judge(parts, text="", images=(), policies=("hateful",), **fields):
    """Afresh, with no ledger."""
    post = Post(id="post", text=text, images=[getattr(each, "data_uri", each) for each in images], **fields)
    return await parts.detector().verdicts(post, await parts.media.load(post), policies)


async def deliver(parts, post_id="p1", text="a nasty remark", came=None, **fields):
    return await parts.recorder.judge(Delivery(Post(id=post_id, text=text, **fields), came or arrival()))


async def review(parts, label=None, post_id="p1", came=None, **fields):
    return await parts.intake.take(Review.parse({"post_id": post_id, "label": label, **fields}), came or arrival())


async def settle(parts):
    """Does what a worker would, until the copies of every changed precedent have their verdicts."""
    while await parts.settler.settle_next():
        pass


def nonsense(draw, words=6):
    """A text that resembles no other, and says nothing of its label."""
    return " ".join("".join(draw.choices("bcdfgklmnprstaeiou", k=6)) for _ in range(words))


async def import_texts(parts, labelled, **options):
    """`labelled` maps each text to its label. The cases get no patterns."""
    policy = parts.policies.enabled[0]
    posts = [(Post(id=f"case-{digest(text)[:8]}", text=text), label) for text, label in labelled.items()]
    return await together(parts.importer.add(post, label, policy, None, **options) for post, label in posts)


def starter_set():
    table = read_toml(Path(__file__).with_name("starter.toml"))
    return {text: label for label in LABELS for text in table[label]}


async def calibrate(parts, limit=0, given=None, **targets):
    """Whether or not it tests better."""
    return await parts.refitter().calibrate(parts.policies.enabled[0], Targets(**targets), limit, given, force=True)


async def turn_off(parts):
    await parts.database.write(promotion.turn_off, parts.policies.enabled[0])


async def approve(parts, guidance_id, edited=None, **options):
    return await approval.approve(parts.refitter(), parts.policies, guidance_id, edited, **options)


def dumped(work):
    """A transaction that gives its typed result as the commands print it."""
    return lambda *arguments: work(*arguments).model_dump()
