"""A stand-in JobManager that takes its time over one URL, and counts the calls to it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import replies

PATH = f"/jobs/{replies.job_id(0)}"
_POLLS = {"/jobs/overview": '{"jobs":[]}', "/overview": replies.OVERVIEW, "/config": replies.CONFIG}


class SlowJobManager(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.delay = delay
        self.calls = 0
        self.lock = threading.Lock()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SlowJobManager

    def handle(self) -> None:
        # The gateway hangs up on a call whose clients have all left.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if self.path == PATH:
            with self.server.lock:
                self.server.calls += 1
            time.sleep(self.server.delay)
        body = _POLLS.get(self.path.removeprefix("/v1"), replies.JOB).encode()
        self.send_response_only(200)
        self.send_header("content-type", "application/json; charset=UTF-8")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serve(delay: float) -> Iterator[SlowJobManager]:
    with SlowJobManager(delay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
