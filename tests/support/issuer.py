"""An OAuth server for the client credentials grant. It signs real JWTs, which a broker checks against its keys."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Issuer(ThreadingHTTPServer):
    def __init__(self, secrets):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.token_url, self.keys_url = (f"http://127.0.0.1:{self.server_port}/{path}" for path in ("token", "keys"))
        self.secrets, self.tokens, self.life, self.down = secrets, [], 3600, False
        self.key = rsa.generate_private_key(65537, 2048)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextmanager
    def outage(self):
        self.down = True
        try:
            yield
        finally:
            self.down = False

    def sign(self, subject, life=None):
        now = int(time.time())
        claims = {"sub": subject, "aud": "kafka", "iat": now - 120, "exp": now + (life or self.life)}
        signed = ".".join(encoded(json.dumps(each).encode()) for each in ({"alg": "RS256", "kid": "one"}, claims))
        return f"{signed}.{encoded(self.key.sign(signed.encode(), padding.PKCS1v15(), SHA256()))}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        modulus = encoded(self.server.key.public_key().public_numbers().n.to_bytes(256))
        self._answer(200, {"keys": [{"kty": "RSA", "kid": "one", "alg": "RS256", "n": modulus, "e": "AQAB"}]})

    def do_POST(self):
        issuer, form = self.server, parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
        name, _, secret = base64.b64decode(self.headers["authorization"].split()[1]).decode().partition(":")
        issuer.last_form = form
        if issuer.down:
            return self._answer(503, {})
        if issuer.secrets.get(name) != secret or form["grant_type"] != ["client_credentials"]:
            return self._answer(401, {"error": "invalid_client", "error_description": f"{secret} is wrong"})
        issuer.tokens.append(issuer.sign(name))
        self._answer(200, {"access_token": issuer.tokens[-1], "token_type": "Bearer", "expires_in": issuer.life})

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
