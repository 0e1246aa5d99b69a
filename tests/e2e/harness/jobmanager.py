"""The stand-in JobManager, for what real Flink will not do on request, or would be too heavy for.

`python -m harness.jobmanager` runs one with no jobs at port 8081, as a pod's container.
"""

from __future__ import annotations

import json
import re
import ssl
import threading
from collections.abc import Mapping, Sequence

from . import replies
from .raw_server import Exchange, RawServer, Responder
from .scripted_job import ScriptedJob

# By a pattern for the whole path. The first that matches counts.
BODIES = {
    r"/applications/overview": '{"applications":[]}',
    r"/taskmanagers": '{"taskmanagers":[]}',
    r"/jars/upload": replies.UPLOADED,
    r"/jobs/\w+": replies.JOB,
    r"/jobs/\w+/checkpoints": replies.checkpoints(),
    r"/jobs/\w+/checkpoints/config": replies.CHECKPOINT_CONFIG,
    r"/jobs/\w+/exceptions": replies.NO_EXCEPTIONS,
    r"/jobs/\w+/savepoints": replies.TRIGGERED,
    r".*": "{}",
}


class JobManager(RawServer):
    """Responds as a Flink with these `jobs` would, unless `respond` is given or replaced.

    `jobs` may change while it runs. `bodies` has the form of BODIES, and comes before all else.
    """

    def __init__(
        self,
        address: str = "127.0.0.1",
        port: int = 0,
        *,
        jobs: Sequence[ScriptedJob] = (),
        version: str = "1.20.5",
        bodies: Mapping[str, str] | None = None,
        respond: Responder | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(respond or self.as_flink, address, port, tls)
        self._jobs = jobs
        self._version = version
        self._bodies = bodies or {}

    def as_flink(self, exchange: Exchange) -> None:
        path = exchange.path.removeprefix("/v1")
        if exchange.method == "PATCH":
            exchange.respond("{}", 202)
        else:
            body = _first_match(self._bodies, path) or self._about_itself(path) or _first_match(BODIES, path)
            exchange.respond(body, 202 if path.endswith("/savepoints") else 200)

    def _about_itself(self, path: str) -> str:
        """Empty for a path whose response depends on neither the version nor the jobs."""
        version = {"flink-version": self._version}
        if path == "/config":
            return json.dumps(json.loads(replies.CONFIG) | version)
        if path == "/overview":
            load = {"taskmanagers": 1, "slots-available": 0 if self._jobs else 8, "jobs-running": len(self._jobs)}
            return json.dumps(json.loads(replies.OVERVIEW) | version | load)
        if path == "/jobs/overview":
            return json.dumps({"jobs": [job.entry() for job in self._jobs]})
        for job in self._jobs:
            if path.startswith(prefix := f"/jobs/{job.id}/"):
                return json.dumps(job.route(path.removeprefix(prefix)))
        return ""


def _first_match(bodies: Mapping[str, str], path: str) -> str:
    return next((body for pattern, body in bodies.items() if re.fullmatch(pattern, path)), "")


if __name__ == "__main__":
    with JobManager("::", 8081, version="stand-in"):
        threading.Event().wait()
