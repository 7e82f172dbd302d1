"""Runs `patmd` with one fault built in: `python -m tests.support.sabotage FAULT run …`."""

import asyncio
import os
import signal
import sys

from detector.media.loader import MediaLoader
from ops.cli import main
from stream.consumer.agent import Agent, Window
from stream.formats.decoders import PostDecoder
from stream.publisher import VerdictPublisher


def _before(owner, name, fault):
    original = getattr(owner, name)

    async def patched(self, subject, *rest):
        await fault(subject)
        return await original(self, subject, *rest)

    setattr(owner, name, patched)


async def _die_if(condition):
    if condition:
        os.kill(os.getpid(), signal.SIGKILL)


def die_on_poison():
    """As a decoder's segmentation fault would."""
    _before(MediaLoader, "load", lambda post: _die_if(post.text == "poison"))


def die_reading_poison():
    _before(PostDecoder, "decode", lambda record: _die_if(b"poison" in record.value))


def die_before_moderator_verdict():
    _before(VerdictPublisher, "publish", lambda verdict: _die_if(verdict.decided_by == "moderator"))


def raise_on_poison():
    async def fault(post):
        if post.text == "poison":
            raise ZeroDivisionError(post.text)

    _before(MediaLoader, "load", fault)


def deadlock():
    _before(MediaLoader, "load", lambda post: asyncio.Event().wait())


def drop_one_delivery():
    """As Faust can in a rebalance."""
    original, dropped = Agent.delivered, []
    sys.modules["stream.consumer.agent"]._DELIVERY_SECONDS = 1
    Agent.delivered = lambda self, *place: original(self, *place) if dropped else dropped.append(place)


def acknowledge_out_of_order():
    """Commits past records that are still running, as Faust does by itself."""
    finish = Window.finish

    def finished(self, record):
        finish(self, record)
        highest = vars(self).setdefault("highest", {})
        highest[record.partition] = max(highest.get(record.partition, 0), record.offset + 1)

    Window.finish = finished
    Window.committable = lambda self: dict(vars(self).get("highest", {}))


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
