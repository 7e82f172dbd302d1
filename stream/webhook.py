"""Sending later verdicts to the platform's webhook, signed as the Standard Webhooks specification says."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import httpx
from standardwebhooks.webhooks import Webhook

from detector.concurrency import together
from detector.errors import Unavailable
from detector.store import deliveries, tasks
from detector.store.database import Database
from detector.store.deliveries import Due, Failure
from stream.settings import WebhookSettings

_AT_ONCE = 16
_PATIENCE_SECONDS = 15
_LONGEST_PAUSE_SECONDS = 300


class WebhookSender:
    def __init__(self, settings: WebhookSettings, database: Database, ledger: str) -> None:
        assert settings.url and settings.secret
        self._url, self._signer = settings.url.get_secret_value(), Webhook(settings.secret.get_secret_value())
        self._database, self._ledger = database, ledger
        self._client = httpx.AsyncClient(timeout=None)

    async def send_due(self) -> bool:
        """One worker at a time sends. False if none was due. Raises Unavailable if the receiver took none of them."""
        database = self._database
        if not await database.read(deliveries.due, self._ledger, 1):
            return False
        if not (task := await tasks.claim(database, "webhook", self._ledger)):
            return False
        errors = await tasks.while_leased(database, task, self._send_some())
        await database.write(tasks.finish, task)
        if errors and all(errors):
            raise Unavailable(f"the webhook takes no verdict, as {errors[0]}: check webhook.url")
        return bool(errors)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _send_some(self) -> list[str | None]:
        due = await self._database.read(deliveries.due, self._ledger, _AT_ONCE)
        errors = await together(map(self._send, due))
        outcomes = list(zip(due, errors, strict=True))
        failed = {each.verdict_id: Failure(error, _next_try(each.tries)) for each, error in outcomes if error}
        await self._database.write(
            deliveries.record, [each.verdict_id for each, error in outcomes if not error], failed
        )
        return errors

    async def _send(self, due: Due) -> str | None:
        """Why it wasn't taken. The address may hold a secret, so that leaves it out."""
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": due.verdict_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(due.verdict_id, now, due.body),
        }
        try:
            async with (
                asyncio.timeout(_PATIENCE_SECONDS),
                self._client.stream("POST", self._url, content=due.body, headers=headers) as response,
            ):
                return None if response.is_success else f"it answered HTTP {response.status_code}"
        except TimeoutError:
            return f"it gave no answer in {_PATIENCE_SECONDS} s"
        except httpx.HTTPError as error:
            return f"it can't be reached ({type(error).__name__})"


def _next_try(tries: int) -> datetime:
    seconds = min(2 ** min(tries, 10), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
    return datetime.now(UTC) + timedelta(seconds=seconds)
