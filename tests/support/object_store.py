"""As much of S3 as listing and reading need, on this machine, over the files of a folder."""

import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.methods.append(self.command)
        url = urlsplit(self.path)
        query, path = dict(parse_qsl(url.query)), self.server.root / unquote(url.path).lstrip("/")
        if "list-type" in query:
            self._reply(200, _listing(path, query.get("prefix", "")))
        elif path.is_dir() and path.parent == self.server.root:
            self._reply(200)
        elif not path.is_file():
            self._reply(404)
        elif span := self.headers["Range"]:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            self._reply(206, path.read_bytes()[first : last + 1])
        else:
            self._reply(200, path.read_bytes())

    do_HEAD = do_GET

    def _reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command != "GET":
            return
        with contextlib.suppress(ConnectionError):
            # A client would give up on a server that sent nothing at all.
            while len(body) > 1 and self.server.is_held(self.client_address[0], self.path):
                self.wfile.write(body[:1])
                body = body[1:]
                time.sleep(0.2)
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _listing(bucket, prefix):
    entries = [
        f"<CommonPrefixes><Prefix>{escape(prefix + entry.name)}/</Prefix></CommonPrefixes>"
        if entry.is_dir()
        else f"<Contents><Key>{escape(prefix + entry.name)}</Key>"
        f"<Size>{entry.stat().st_size}</Size></Contents>"
        for entry in (bucket / prefix).glob("*")
    ]
    count = f"<KeyCount>{len(entries)}</KeyCount>"
    return f"<ListBucketResult>{count}{''.join(entries)}</ListBucketResult>".encode()


@contextlib.contextmanager
def serving_s3(root, host="127.0.0.1", is_held=lambda client, path: False):
    """Each folder in `root` is a bucket, for this process and those that it starts.

    Yields a list that gets the method of each request. A reply trickles while `is_held` is true.
    """
    with (
        ThreadingHTTPServer((host, 0), _Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.root, server.methods, server.is_held = root, [], is_held
        endpoint = f"http://{host}:{server.server_port}"
        # With all of these the client has no reason to ask any other host for anything.
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": host,
        }.items():
            patch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.methods
        finally:
            server.shutdown()
