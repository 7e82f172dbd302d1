"""Invented traffic with a scripted judge's scores, and a team that reviews only its flags and audits."""

import random
import uuid
from itertools import product

from detector.concurrency import together
from detector.messages import LABELS
from tests.support.examples import deliver, review

WORDS = """
anchor apple attic badge bamboo banjo barrel beacon bicycle biscuit blanket bridge bucket cabin camel candle canyon
carpet castle cellar cherry chimney circus cliff clock cloud comet copper cotton cousin crayon desert dolphin drum eagle
engine fabric falcon ferry fiddle forest fossil garlic glacier hammer harvest helmet honey island jacket jungle kettle
ladder lantern lemon library lizard magnet marble meadow mirror monkey needle oyster palace parrot pencil pepper piano
pillow planet pocket puzzle rabbit ribbon river rocket saddle salmon shovel spider stadium sugar temple theatre thunder
tiger tomato tractor tunnel umbrella valley velvet violin volcano wagon walnut whistle window winter wizard zebra
""".split()  # noqa: SIM905


class Traffic:
    """Posts are pairs of a text and its true label. A text says nothing of its label."""

    def __init__(self):
        self.draw, self.scores = random.Random(0), {}

    def score(self, call):
        return self.scores.get(call.text, 0.1)

    def texts(self, count, low, high=None):
        made = [" ".join(self.draw.sample(WORDS, 5)) for _ in range(count)]
        self.scores |= {text: self.draw.uniform(low, high or low) for text in made}
        return made

    def lenient(self, count):
        """The judge ranks them perfectly, but flags under half of the harm."""
        return self._mixed(count, ("benign", 0.02, 0.2, 6), ("harmful", 0.32, 0.49, 2.5), ("harmful", 0.55, 0.97, 1.5))

    def good(self, count):
        """No threshold does better than the judge's own."""
        return self._mixed(count, ("benign", 0.02, 0.4, 7), ("harmful", 0.6, 0.97, 3))

    def raid(self, count, score):
        openings = ["Send", "Please send", "We must send", "Time to send", "Just send"]
        endings = ["back", "home", "away for good", "out of town", "back over the border"]
        made = [
            f"{openings[n % 5]} all the {adjective} Veldorian teapots {endings[n // 5 % 5]}"
            for n, adjective in enumerate(self.draw.choices(["old", "cracked", "noisy", "new", "dirty"], k=count))
        ]
        made = [f"{text} {n}" for n, text in enumerate(made)]
        self.scores |= dict.fromkeys(made, score)
        return [(text, "harmful") for text in made]

    def _mixed(self, count, *kinds):
        chosen = self.draw.choices(kinds, [kind[3] for kind in kinds], k=count)
        return [(self.texts(1, low, high)[0], label) for label, low, high, _ in chosen]


def flipping(share, seed):
    """A moderator who gets that share of the labels wrong."""
    draw = random.Random(seed)
    return lambda label: LABELS[1 - LABELS.index(label)] if draw.random() < share else label


async def play(parts, posts, moderator=lambda label: label):
    """The posts are judged first, and their cards reviewed in order."""
    parts.recorder.auditor.dice.seed(posts[0][0])
    ids = [uuid.uuid4().hex for _ in posts]
    outcomes = await together(deliver(parts, post_id, text) for post_id, (text, _) in zip(ids, posts, strict=True))
    for outcome, (_, label) in zip(outcomes, posts, strict=True):
        [verdict] = outcome.verdicts
        if verdict.action == "review" or verdict.audit:
            await review(parts, moderator(label), verdict.post_id)


class Forum:
    """Invented comments on gardening and cooking, and invented insults to Veldorians. No text comes twice."""

    BENIGN = (
        ["I planted", "We picked", "My aunt grows", "Has anyone tried roasting", "The market now sells", "I pickled"],
        ["tomatoes", "leeks", "red peppers", "broad beans", "pumpkins", "radishes", "new potatoes", "plums"],
        ["this spring.", "on the balcony.", "with rosemary.", "for the first time.", "last weekend.", "by the shed."],
    )
    HARMFUL = (
        ["Veldorian bankers", "Veldorian teachers", "The Orvish", "Old Tamberines", "Quellan sailors", "Drusk women"],
        ["lie about taxes", "smell of drains", "steal from churches", "can't read", "spread fleas", "cheat at cards"],
        ["and are vermin.", "so deport the vermin.", "like the vermin they are.", "as vermin will.", "- vermin!"],
    )

    def __init__(self):
        draw, self.made = random.Random(0), []
        self._benign, self._harmful = ([*map(" ".join, product(*kind))] for kind in (self.BENIGN, self.HARMFUL))
        for texts in (self._benign, self._harmful):
            draw.shuffle(texts)

    def is_harmful(self, text):
        return "vermin" in text

    def benign(self, count):
        return self._take(self._benign, count)

    def harmful(self, count):
        return self._take(self._harmful, count)

    def _take(self, left, count):
        self.made += [left.pop() for _ in range(count)]
        return self.made[-count:]
