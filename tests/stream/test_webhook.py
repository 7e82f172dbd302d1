"""Later verdicts reach a receiver that checks each signature with the specification's library."""

import base64
from contextlib import aclosing, closing
from datetime import timedelta

import httpx
import pytest
from aiohttp import web
from pydantic import ValidationError
from standardwebhooks.webhooks import Webhook

from detector.errors import Unavailable
from detector.store import deliveries, retention
from stream import webhook
from stream.settings import WebhookSettings
from tests.support.examples import deliver, review
from tests.support.loopback import LoopbackServer
from tests.support.ports import free_port
from tests.support.services import wait_for

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Receiver(LoopbackServer):
    def __init__(self):
        super().__init__(web.post("/v1/hook/", self._take))
        self.taken, self.refusals, self.refuses = [], 0, lambda verdict: False

    async def _take(self, request):
        verdict = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        assert request.headers["webhook-id"] == verdict["id"]
        if self.refuses(verdict):
            self.refusals += 1
            return web.Response(status=503)
        self.taken.append((verdict["post_id"], verdict["post_action"]))
        return web.Response(status=204)


@pytest.fixture
def receiver():
    server = Receiver().start()
    yield server
    server.stop()


def test_a_removal_and_its_overturn_arrive_in_order_across_an_outage_and_a_kill(patmd, receiver):
    port = free_port()
    patmd.settings |= {"webhook__url": f"{receiver.url}/hook/", "webhook__secret": SECRET, "http__port": port}
    tokens = {
        name: patmd.lines("users", "add", name, "--role", role, "--json")[0]["token"]
        for name, role in {"ann": "moderator", "lea": "lead"}.items()
    }

    def call(name, route, **body):
        headers = {"authorization": f"Bearer {tokens[name]}"}
        url = f"http://127.0.0.1:{port}/v1/{route}"
        return httpx.post(url, json=body, headers=headers, timeout=120, trust_env=False).raise_for_status()

    with closing(patmd):
        worker = patmd.worker("--role", "http")
        wait_for(lambda: "started" in worker.log(), 120, patmd.logs)
        receiver.refuses = lambda verdict: True
        call("lea", "judge", id="p1", text="A sly remark, with ü and \U0001f600")
        call("ann", "reviews", post_id="p1", label="harmful")
        call("lea", "reviews", post_id="p1", label="benign")
        wait_for(lambda: receiver.refusals >= 2, 120, patmd.logs)
        assert "The webhook has yet to take 2 verdicts" in patmd.run("status", expect=1).stdout
        worker.kill()
        worker.wait()

        receiver.refuses = lambda verdict: False
        patmd.worker("--role", "http")
        wait_for(lambda: len(receiver.taken) == 2, 120, patmd.logs)
        assert receiver.taken == [("p1", "block"), ("p1", "allow")]
        assert "webhook" not in patmd.run("status").stdout


async def test_a_post_that_is_refused_holds_up_no_other_and_outlasts_the_retention(store, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "_LONGEST_PAUSE_SECONDS", 0)
    for post_id in ("refused", "other"):
        await deliver(store, post_id, f"plain words of {post_id}")
        for label in ("harmful", "benign"):
            await review(store, label, post_id)
    settings = WebhookSettings(url=f"{receiver.url}/hook/", secret=SECRET)
    async with aclosing(webhook.WebhookSender(settings, store.database, store.ledger.name)) as sender:
        receiver.refuses = lambda verdict: (verdict["post_id"], verdict["action"]) == ("refused", "block")
        with pytest.raises(Unavailable, match="it answered HTTP 503"):
            while await sender.send_due():
                pass
        assert receiver.taken == [("other", "block"), ("other", "allow")]

        await retention.sweep(store.database, store.ledger.name, timedelta(0), unsent_too=True)
        receiver.refuses = lambda verdict: False
        while await sender.send_due():
            pass
    assert receiver.taken[2:] == [("refused", "block"), ("refused", "allow")]
    assert (await store.database.read(deliveries.backlog, store.ledger.name)).verdicts == 0


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"url": "https://a.example"}, "go together"),
        ({"url": "a.example/hook", "secret": SECRET}, "http or https"),
        ({"url": "https://a.example", "secret": "hunter2"}, "no whsec_ key"),
    ],
)
def test_settings_that_cant_work_are_refused(given, cause):
    with pytest.raises(ValidationError, match=cause):
        WebhookSettings(**given)
