"""The `[http]` table."""

from ipaddress import ip_address, ip_network

from pydantic import Field, SecretStr, field_validator

from detector.settings import Names, Section


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class HttpSettings(Section):
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs `token`."""
    port: int = Field(default=8080, ge=1, le=65535)
    """If it is set, a worker without the http role serves `/healthz`, `/readyz` and `/metrics` on it."""
    token: SecretStr | None = None
    """A bearer token that may do anything, for your own services. People get theirs from `patmd users add`."""
    user_header: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]+$")
    """The header in which a sign-in proxy names the user. It counts only in requests from `proxies`."""
    proxies: Names = ["127.0.0.1", "::1"]
    """The addresses or networks of your proxies, whose `X-Forwarded-For` and `user_header` are believed."""
    lease_seconds: float = Field(default=300, ge=1, le=86_400)
    """How long a card stays reserved for a moderator who has left it."""
    allow_hosts: Names = []
    """Names that clients may use for this server, beside `localhost` and addresses."""
    max_body_bytes: int = Field(default=32 * 2**20, ge=1)
    """The largest request."""
    requests_per_minute: int = Field(default=6000, ge=1)
    """From each client address."""

    @field_validator("proxies")
    @classmethod
    def _are_networks(cls, proxies: list[str]) -> list[str]:
        return [str(ip_network(each, strict=False)) for each in proxies]

    def is_proxy(self, address: str) -> bool:
        return any(ip_address(address) in ip_network(each) for each in self.proxies)

    @property
    def secret(self) -> str:
        return self.token.get_secret_value() if self.token else ""

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)
