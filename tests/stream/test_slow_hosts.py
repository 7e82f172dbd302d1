"""An image host hangs. Real Kafka, a real worker, and two hosts on loopback."""

import json
from contextlib import closing

import pytest

from tests.support.image_host import ImageHost, posts_on_two_hosts


@pytest.fixture
def hosts():
    with closing(ImageHost()) as good, closing(ImageHost()) as bad:
        yield good, bad


def test_other_posts_pass_those_that_wait_for_a_hanging_host(make_platform, hosts):
    good, bad = hosts
    allowed = json.dumps([good.address, bad.address])
    platform = make_platform(media__allow_hosts=allowed, media__fetch_deadline_s=300).create_topics()
    platform.worker("--role", "detect")
    bad.open.clear()
    sent, others = posts_on_two_hosts("hang", good, bad)
    platform.send("posts", *sent)
    # The 120 that wait are more than the host's slots, and more than the window.
    platform.until(lambda: platform.judged() == others, 120)
    assert platform.lag() == len(sent)
    bad.open.set()
    platform.settle()
    assert [verdict["action"] for verdict in platform.verdicts()] == ["allow"] * len(sent)
