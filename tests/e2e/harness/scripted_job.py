"""A job of the stand-in JobManager, which has been sick, or well, for a while."""

from __future__ import annotations

import hashlib
import time
from dataclasses import dataclass
from typing import Any

HOUR = 3_600_000
SAVEPOINT = "s3://backups/savepoints/savepoint-5e8417-0a1b2c3d4e5f"
STACK_TRACE = "java.lang.IllegalStateException: bad <b>record</b>" + "\n\tat shop.Orders.map(Orders.java:15)" * 30


def now() -> int:
    return int(time.time() * 1000)


@dataclass
class ScriptedJob:
    """`story` is well, crashing, stalled, starved, failed, or failed-long-ago."""

    name: str
    story: str = "well"

    def __post_init__(self) -> None:
        self.id = hashlib.sha256(self.name.encode()).hexdigest()[:32]
        self._ended = {"failed": now() - 60_000, "failed-long-ago": now() - 170 * HOUR}.get(self.story)
        self._started = (self._ended or now()) - 3 * HOUR

    def entry(self) -> dict[str, Any]:
        """Its part of /jobs/overview."""
        task = "scheduled" if self.story == "starved" else "running"
        return {
            "jid": self.id,
            "name": self.name,
            "state": "FAILED" if self._ended else "RUNNING",
            "start-time": self._started,
            "end-time": self._ended or -1,
            "duration": (self._ended or now()) - self._started,
            "last-modification": self._ended or (now() if self.story == "crashing" else self._started),
            "tasks": {"total": 4, "failed" if self._ended else task: 4},
        }

    def route(self, route: str) -> Any:
        """The body for /jobs/ID/`route`."""
        if route == "checkpoints/config":
            return {"interval": 10_000, "timeout": 5000}
        if route == "metrics":
            return [{"id": "numRestarts", "value": "318"}]
        if route == "exceptions":
            return self._exceptions()
        return self._checkpoints()

    def _exceptions(self) -> dict[str, Any]:
        failures = []
        if self.story == "crashing":
            failures = _every_ten_seconds(16)
        elif self._ended:
            failures = [self._ended]
        entries = [{"timestamp": at, "stacktrace": STACK_TRACE, "taskName": "Map (1/4)"} for at in failures]
        return {"exceptionHistory": {"entries": entries}}

    def _checkpoints(self) -> dict[str, Any]:
        if self.story == "starved":
            return {"latest": {}}
        times = _every_ten_seconds(10)
        latest = {"savepoint": {"latest_ack_timestamp": self._started + HOUR, "external_path": SAVEPOINT}}
        if self.story == "stalled":
            status = "FAILED"
            message = "Checkpoint expired before completing."
            latest["failed"] = {"failure_timestamp": times[0], "failure_message": message}
        else:
            status = "COMPLETED"
            latest["completed"] = {"id": 7, "latest_ack_timestamp": times[0]}
        history = [{"trigger_timestamp": at, "end_to_end_duration": 200 + at % 700, "status": status} for at in times]
        return {"latest": latest, "history": history}


def _every_ten_seconds(count: int) -> list[int]:
    """The latest first."""
    latest = now() // 10_000 * 10_000
    return [latest - 10_000 * number for number in range(count)]
