"""Several stand-in JobManagers, whose jobs have been sick, or well, for a while."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Self

from .jobmanager import JobManager
from .raw_server import Exchange
from .scripted_job import SAVEPOINT as SAVEPOINT
from .scripted_job import ScriptedJob as ScriptedJob


class ScriptedFleet:
    """The lists in `clusters` may be changed while it runs. A cancel gets no response."""

    def __init__(self, clusters: dict[str, list[ScriptedJob]]) -> None:
        self.clusters = clusters
        self._jobmanagers = {name: _jobmanager(name, jobs) for name, jobs in clusters.items()}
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


def _jobmanager(name: str, jobs: list[ScriptedJob]) -> JobManager:
    def respond(exchange: Exchange) -> None:
        if exchange.method == "PATCH":
            exchange.stall()
        else:
            jobmanager.as_flink(exchange)

    version = "1.20.5" if name.endswith(".payments") else "2.3.0"
    jobmanager = JobManager(jobs=jobs, version=version, respond=respond)
    return jobmanager
