"""HTTP to a model server, telling a server that is down from a request that it can't serve."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import httpx
from pydantic import SecretStr
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from detector import jsontext, progress
from detector.errors import BadInput, Unavailable, Unjudgeable


class Busy(Unavailable):
    """Worth trying again at once."""


class Suspect(Unjudgeable):
    """The request failed in a way that may be its own fault or the server's."""


class Endpoint:
    def __init__(self, url: str, api_key: SecretStr | None, timeout: float, setting: str) -> None:
        """`setting` is the table that configures it, for messages."""
        self._setting, self._timeout = setting, timeout
        self._secret = api_key.get_secret_value() if api_key else ""
        self._where = f"the model server at {httpx.URL(url).copy_with(userinfo=b'')}"
        self._client = httpx.AsyncClient(
            base_url=url,
            headers={"authorization": f"Bearer {self._secret}"} if self._secret else {},
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        )
        self._listed: str | None = None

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

    async def models(self) -> list[str]:
        """What the server lists, if it does. One try: it raises Unavailable only for a server that is down or busy."""
        try:
            return [str(entry["id"]) for entry in (await self._send("models", None))["data"]]
        except Busy:
            raise
        except (Unavailable, Suspect, KeyError, TypeError):
            return []

    async def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """POSTs the body, or GETs. Retries while the server is busy. Raises Unavailable or Suspect."""
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Busy),
            stop=stop_after_attempt(4),
            wait=wait_random_exponential(0.5, max=5),
            reraise=True,
        )
        return await retrying(self._send, path, body)

    async def blame(self, request: Callable[[], Awaitable[Any]], probe: Callable[[], Awaitable[Any]]) -> Any:
        """Runs the request. It is blamed only if it fails three times, with the known-good probe passing after each."""
        for tries_left in (2, 1, 0):
            try:
                return await request()
            except Suspect:
                await self.require(probe)
                if not tries_left:
                    raise
            finally:
                progress.made()
        raise AssertionError("unreachable")

    async def require(self, probe: Callable[[], Awaitable[Any]]) -> None:
        try:
            await probe()
        except Suspect as error:
            raise Unavailable(f"{self._where} fails even a trivial request: {error}") from None

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _send(self, path: str, body: dict[str, Any] | None) -> Any:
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
            raise Busy(f"can't reach {self._where} ({error!r}): start it, or check {self._setting}.url") from None
        except httpx.HTTPError as error:
            raise Suspect("model_error", f"the model server broke off its answer ({error!r})") from None
        if not response.is_success:
            raise self._failure(response)
        try:
            return jsontext.loads(response.content)
        except BadInput as error:
            raise Suspect("model_error", f"the model server's response is {error}") from None

    def _failure(self, response: httpx.Response) -> Exception:
        status = response.status_code
        detail = (response.text.replace(self._secret, "***") if self._secret else response.text)[:400]
        if status in (408, 429, 502, 503, 504):
            return Busy(f"{self._where} is busy or down (HTTP {status})")
        if status in (401, 402, 403):
            return Unavailable(f"{self._where} refuses us (HTTP {status}): check {self._setting}.api_key")
        if status in (404, 405) or status < 400:
            self._listed = None
            return Unavailable(
                f"{self._where} has no such model or route (HTTP {status}: {detail}): "
                f"check {self._setting}.model, and that {self._setting}.url ends in /v1"
            )
        code = "model_error" if status >= 500 else "model_refused"
        return Suspect(code, f"the model server answered HTTP {status}: {detail}")
