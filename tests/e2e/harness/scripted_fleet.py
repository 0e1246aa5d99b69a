"""Several stand-in JobManagers, whose jobs have been sick, or well, for a while."""

from __future__ import annotations

import json
from contextlib import ExitStack
from typing import Any, Self

from .jobmanager import JobManager
from .raw_server import Exchange
from .scripted_job import ScriptedJob as ScriptedJob


class ScriptedFleet:
    """A cancel gets no response. While it runs, these may be changed:

    the lists in `clusters`; `down`, the clusters that drop every request; and `bodies`, which has the JSON for a
    cluster and a path, in place of the usual one.
    """

    def __init__(self, clusters: dict[str, list[ScriptedJob]]) -> None:
        self.clusters = clusters
        self.down: set[str] = set()
        self.bodies: dict[tuple[str, str], Any] = {}
        self._jobmanagers = {name: self._jobmanager(name) for name in clusters}
        self._running = ExitStack()

    def __enter__(self) -> Self:
        for jobmanager in self._jobmanagers.values():
            self._running.enter_context(jobmanager)
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def urls(self) -> dict[str, dict[str, str]]:
        """The `clusters` section of a gateway."""
        return {name: {"url": jobmanager.url} for name, jobmanager in self._jobmanagers.items()}

    def _jobmanager(self, name: str) -> JobManager:
        def respond(exchange: Exchange) -> None:
            if name in self.down:
                exchange.reset()
            elif exchange.method == "PATCH":
                exchange.stall()
            elif body := self.bodies.get((name, exchange.path.removeprefix("/v1"))):
                exchange.respond(json.dumps(body))
            else:
                jobmanager.as_flink(exchange)

        version = "1.20.5" if name.endswith(".payments") else "2.3.0"
        jobmanager = JobManager(jobs=self.clusters[name], version=version, respond=respond)
        return jobmanager
