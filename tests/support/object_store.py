"""As much of S3 as listing and reading need, on loopback, over the files of a folder."""

import contextlib
import threading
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
        if self.command == "GET":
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
def serving_s3(root):
    """Each folder in `root` is a bucket, for this process and those that it starts.

    Yields a list that gets the method of each request.
    """
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.root, server.methods = root, []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        # With all of these the client has no reason to ask any other host for anything.
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.methods
        finally:
            server.shutdown()
