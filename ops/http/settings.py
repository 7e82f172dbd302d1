"""The `[http]` table."""

from ipaddress import ip_address

from pydantic import Field, SecretStr

from detector.section import Names, Section


class HttpSettings(Section):
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs `token`."""
    port: int = Field(default=8080, ge=1, le=65535)
    """If it is set, a worker without the http role serves `/healthz`, `/readyz` and `/metrics` on it."""
    token: SecretStr | None = None
    """Clients send it as a bearer token, and the console asks for it."""
    allow_hosts: Names = []
    """Names that clients may use for this server, beside `localhost` and addresses."""
    max_body_bytes: int = Field(default=32 * 2**20, ge=1)
    """The largest request."""
    requests_per_minute: int = Field(default=6000, ge=1)
    """From each client address."""

    @property
    def secret(self) -> str:
        return self.token.get_secret_value() if self.token else ""

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"
