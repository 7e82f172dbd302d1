"""HTTP to a model server, telling a server that is down from a request that it can't serve."""

import asyncio
import io
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, TypeVar

import httpx
from pydantic import SecretStr
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from detector import concurrency, jsontext
from detector.content import Picture
from detector.errors import BadInput, Unavailable, Unjudgeable

T = TypeVar("T")

_FILTERED = re.compile(
    r"\bcontent_filter\b|content_policy_violation|data_inspection_failed|PROHIBITED_CONTENT|(input|prompt) was flagged"
)
_OVERLOADED = re.compile(r"rate.?limit|quota|overloaded", re.IGNORECASE)
_LONGEST_HOLD = 600  # A wrong Retry-After must not stop a worker for days.
_LONGEST_SLEEP = 30
_backoff = wait_random_exponential(0.5, max=5)


class Busy(Unavailable):
    """Worth trying again soon."""


class Overloaded(Busy):
    """It answers, but only to say that it is busy."""


class Suspect(Unjudgeable):
    """The request failed in a way that may be its own fault or the server's."""


class Filtered(Suspect):
    """A content filter refused it, and would again."""


class Endpoint:
    def __init__(self, url: str, api_key: SecretStr | None, timeout: float, setting: str, url_key: str = "url") -> None:
        """For messages, `setting` is the table that configures it, and `url_key` the key there that has its address."""
        self._setting, self.url_setting, self._timeout = setting, f"{setting}.{url_key}", timeout
        self._secret = api_key.get_secret_value() if api_key else ""
        self._where = f"the model server at {httpx.URL(url).copy_with(userinfo=b'')}"
        self._client = httpx.AsyncClient(
            base_url=url,
            headers={"authorization": f"Bearer {self._secret}"} if self._secret else {},
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        )
        self._listed: str | None = None
        self._not_before, self._hold_cause = 0.0, ""

    async def listed_model(self) -> str:
        """The name of the only model that the server has."""
        if self._listed is None:
            try:
                names = [str(entry["id"]) for entry in (await self.call("models"))["data"]]
            except (Suspect, KeyError, TypeError) as error:
                raise Unavailable(f"{self._where} lists no models ({error}): set {self._setting}.model") from None
            if len(names) != 1:
                raise Unavailable(f"{self._where} lists {names[:10]}: choose one with {self._setting}.model")
            self._listed = names[0]
        return self._listed

    async def models(self) -> dict[str, Any]:
        """What the server lists, by name. One try: it raises Unavailable only for a server that is down or busy."""
        try:
            return {str(entry["id"]): entry for entry in (await self._send("models", None))["data"]}
        except Busy:
            raise
        except (Unavailable, Suspect, KeyError, TypeError):
            return {}

    async def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """POSTs the body, or GETs. Retries while the server is busy. Raises Unavailable or Suspect.

        Nothing is sent until a Retry-After has passed. A short one is waited for here, and a long one is an outage.
        """
        retrying = AsyncRetrying(
            retry=retry_if_exception(lambda error: isinstance(error, Busy) and self._held_for <= _LONGEST_SLEEP),
            stop=stop_after_attempt(4),
            wait=lambda state: self._held_for + _backoff(state),
            reraise=True,
        )
        return await retrying(self._send, path, body)

    async def blame(self, request: Callable[[], Awaitable[T]], probe: Callable[[], Awaitable[Any]]) -> T:
        """Runs the request. It is blamed only if it fails three times, with the known-good probe passing after each."""
        for tries_left in (2, 1, 0):
            try:
                return await request()
            except Filtered:
                raise
            except Suspect:
                await self.require(probe)
                if not tries_left:
                    raise
            finally:
                concurrency.made()
        raise AssertionError("unreachable")

    async def require(self, probe: Callable[[], Awaitable[Any]]) -> None:
        try:
            await probe()
        except Suspect as error:
            raise Unavailable(f"{self._where} fails even a trivial request: {error}") from None

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _send(self, path: str, body: dict[str, Any] | None) -> Any:
        if self._held_for:
            raise Overloaded(self._hold_cause)
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._client.request(
                    "POST" if body else "GET",
                    path,
                    content=jsontext.dumps(body) if body else None,
                    headers={"content-type": "application/json"},
                )
        except TimeoutError:
            raise Suspect("model_timeout", f"the model gave no answer in {self._timeout:g} s") from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Busy(f"can't reach {self._where} ({error!r}): start it, or check {self.url_setting}") from None
        except httpx.HTTPError as error:
            raise Suspect("model_error", f"the model server broke off its answer ({error!r})") from None
        if not response.is_success:
            raise self._failure(response, response.status_code, response.text)
        try:
            reply = jsontext.loads(response.content)
        except BadInput as error:
            raise Suspect("model_error", f"the model server's response is {error}") from None
        if inner := _error_in(reply):
            raise self._failure(response, _status_of(inner), jsontext.dumps(inner).decode())
        return reply

    def _failure(self, response: httpx.Response, status: int, text: str) -> Exception:
        """`status` is the response's own, or that of an error inside it."""
        masked = text.replace(self._secret, "***") if self._secret else text
        detail = " ".join(masked[:2000].split())[:400]
        said = f"HTTP {status}" if status == response.status_code else f"an error {status} inside a 200"
        if status in (408, 429, 502, 503, 504, 529):
            cause = f"{self._where} is busy or down ({said}{f': {detail}' if detail else ''})"
            seconds = min(_retry_after(response.headers), _LONGEST_HOLD)
            if seconds > self._held_for:
                self._not_before = time.monotonic() + seconds
                self._hold_cause = f"{cause}, and asks for {seconds:.0f} s"
            return Overloaded(cause)
        if _FILTERED.search(text):
            return Filtered("model_refused", f"the model server's content filter refused the post ({said})")
        if status in (401, 402):
            return Unavailable(f"{self._where} refuses us ({said}: {detail}): check {self._setting}.api_key")
        if status == 403:  # It may be about the key, a parameter or this one post.
            return Suspect(
                "model_refused", f"the model server forbids it ({said}: {detail}): check {self._setting}.api_key"
            )
        if status in (404, 405) or status < 400:
            self._listed = None
            return Unavailable(
                f"{self._where} has no such model or route ({said}: {detail}): "
                f"check {self._setting}.model, and that {self.url_setting} ends in /v1"
            )
        code = "model_error" if status >= 500 else "model_refused"
        return Suspect(code, f"the model server answered {said}: {detail}")

    @property
    def _held_for(self) -> float:
        return max(0, self._not_before - time.monotonic())


@cache
def square(colour: str) -> Picture:
    """A plain picture to try a model with."""
    from PIL import Image

    output = io.BytesIO()
    Image.new("RGB", (224, 224), colour).save(output, "PNG")
    return Picture(output.getvalue())


def picture_part(picture: Picture) -> dict[str, Any]:
    """A picture as part of a chat message."""
    return {"type": "image_url", "image_url": {"url": picture.data_uri}}


def _error_in(reply: Any) -> Any:
    """A gateway that has already sent its 200 can only put the error in the body."""
    if not isinstance(reply, dict):
        return None
    if reply.get("object") == "error":
        return reply
    choices = reply.get("choices")
    first = choices[0] if isinstance(choices, list) and choices else None
    return reply.get("error") or (isinstance(first, dict) and first.get("error"))


def _status_of(error: Any) -> int:
    codes = [str(error.get(name)) for name in ("code", "status", "status_code")] if isinstance(error, dict) else []
    for code in codes:
        if re.fullmatch("[45][0-9][0-9]", code):
            return int(code)
    return 429 if _OVERLOADED.search(str(error)) else 500


def _retry_after(headers: httpx.Headers) -> float:
    """In seconds. The header is a number of them, or a date."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        # Against the server's own clock, where it gives one.
        now = parsedate_to_datetime(headers["date"]).timestamp() if "date" in headers else time.time()
        return parsedate_to_datetime(value).timestamp() - now
    return 0
