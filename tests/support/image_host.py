"""An image host on loopback, whose answers a test can change."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.examples import picture


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # A worker gives up on a request that hangs.
            super().handle_error(request, address)


class ImageHost:
    """`/NAME` is a picture in that colour, unless `status` or `statuses[NAME]` says otherwise.

    It answers only while `open` is set.
    """

    def __init__(self):
        self.status, self.statuses, self.requests = 200, {}, 0
        self.open = threading.Event()
        self.open.set()
        host = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                host.requests += 1
                host.open.wait()
                name = self.path[1:].partition("?")[0]
                status = host.statuses.get(name, host.status)
                body = picture(name).data if status == 200 else b""
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()


def posts_on_two_hosts(name, good, bad, count=360):
    """The posts, of which every third has its image on the bad host, and the ids of the others."""
    urls = (f"{(good if n % 3 else bad).url}/red?{name}-{n}" for n in range(count))
    posts = [{"id": f"{name}-{n}", "text": f"{name} {n}", "images": [url]} for n, url in enumerate(urls)]
    return posts, {post["id"] for n, post in enumerate(posts) if n % 3}
