"""A stand-in for huggingface.co on this machine, which can misbehave."""

import contextlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hub(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = files  # URL path to contents
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sent = []  # the size of each answer
        self.cut_after = None  # bytes, in each answer
        self.answers_left = 1000  # then 503
        self.refusals = []  # statuses to answer with first
        self.honours_ranges = True
        self.may_answer = threading.Event()
        self.may_answer.set()

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield self
        finally:
            self.stop()

    def stop(self):
        self.may_answer.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if self.path not in hub.files:
            return self.send_error(404)
        hub.may_answer.wait()
        if hub.refusals:
            self.send_response(status := hub.refusals.pop(0))
            if status == 429:
                self.send_header("Retry-After", "30")
            return self.end_headers()
        if not hub.answers_left:
            return self.send_error(503)
        hub.answers_left -= 1
        body = hub.files[self.path]
        if hub.honours_ranges:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            body = body[first : last + 1]
        hub.sent.append(len(body[: hub.cut_after]))
        self.send_response(206 if hub.honours_ranges else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[: hub.cut_after])

    def log_message(self, *_):
        pass
