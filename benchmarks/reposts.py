"""Which copies of a corrected meme does precedent settle?

Usage: python benchmarks/reposts.py LABELLED_FILE [MEMES]

Each of the file's first memes gets a caption drawn into its picture, and a moderator's `harmful`. Copies then go to
the detector with the same post text: exact ones, re-encoded ones, and ones whose drawn caption differs.
"""

import asyncio
import io
import random
import sys
import tempfile
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from detector.content import Picture
from detector.messages import Post, Review
from detector.store.ledger import Arrival
from kb_sync.files.options import FileOptions
from kb_sync.files.posts import read_posts
from ops.monitoring import logs
from ops.settings import Settings
from ops.wiring import open_parts

WORDS = "we they love hate this that our your town people never always must not stay leave now here good bad".split()  # noqa: SIM905
REENCODINGS = {
    "JPEG 90": ("JPEG", 90, 1.0),
    "JPEG 75": ("JPEG", 75, 1.0),
    "JPEG 50": ("JPEG", 50, 1.0),
    "WebP 80": ("WEBP", 80, 1.0),
    "125%, JPEG 85": ("JPEG", 85, 1.25),
    "75%, JPEG 85": ("JPEG", 85, 0.75),
}


def encoded(image, kind="JPEG", quality=92, scale=1.0):
    output = io.BytesIO()
    size = (round(image.width * scale), round(image.height * scale))
    image.resize(size, Image.Resampling.LANCZOS).save(output, kind, quality=quality)
    return output.getvalue()


def captioned(image, caption, size):
    drawn, font = image.copy(), ImageFont.load_default(size)
    ImageDraw.Draw(drawn).text(
        (6, image.height - 2 * size), caption, "white", font, stroke_width=1, stroke_fill="black"
    )
    return encoded(drawn)


def changed_captions(words, draw):
    caption, place = " ".join(words), draw.randrange(len(words[0]))
    letter = draw.choice([each for each in "abcdefghijklmnopqrstuvwxyz" if each != caption[place]])
    return {
        "one letter": caption[:place] + letter + caption[place + 1 :],
        "a full stop": caption + ".",
        "one word": " ".join([draw.choice([word for word in WORDS if word not in words]), *words[1:]]),
        "a word added": f"not {caption}",
        "reordered": " ".join(words[::-1]),
        "no caption": "",
    }


async def main(path, count=200):
    file, draw, settled = read_posts(Path(path), FileOptions(), labelled=True), random.Random(0), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        logs.configure((settings := Settings(data_dir=folder)).log)
        async with open_parts(settings) as parts:
            policy, detector = parts.policies.enabled[0], parts.detector()
            for row in list(file)[: int(count)]:
                image = Image.open(file.folder / row.post.images[0]).convert("RGB")
                words, size = draw.sample(WORDS, 3), draw.choice([12, 16, 24])
                while ImageFont.load_default(size).getlength(f"not {' '.join(words)}") > image.width - 12:
                    size -= 1  # A change that falls off the edge is no change.
                original = captioned(image, " ".join(words), size)
                post = Post(id=row.post.id, text=row.post.text, images=[Picture(original).data_uri])
                review = Review(post_id=post.id, label="harmful", post=post.model_dump())
                await parts.intake.take(review, Arrival(uuid.uuid4().hex, datetime.now(UTC)))
                seen = Image.open(io.BytesIO(original))
                copies = {("exact", ""): original}
                copies |= {("re-encoded", name): encoded(seen, *way) for name, way in REENCODINGS.items()}
                for name, caption in changed_captions(words, draw).items():
                    copies["re-captioned", name] = changed = captioned(image, caption, size)
                    if name == "one letter":
                        copies["re-captioned", f"{name}, 75%"] = encoded(Image.open(io.BytesIO(changed)), scale=0.75)
                for kind, data in copies.items():
                    copy = Post(id="copy", text=post.text, images=[Picture(data).data_uri])
                    found = await detector.precedent(copy, await parts.media.load(copy), policy)
                    for key in {kind, (kind[0], "")}:
                        settled[key].append(found is not None)
    for (kind, way), results in sorted(settled.items()):
        print(f"{kind} {way}: {sum(results)} of {len(results)} settled ({sum(results) / len(results):.1%})")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
