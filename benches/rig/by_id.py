"""Requests that name a job and no cluster: how long each waits, and what it costs the fleet."""

import time
from collections.abc import Collection, Sequence

from harness import replies
from harness.http import Client

from rig import fleets, loads, timing
from rig.origin import Origin

REPEATS = 20
CANCELS = 10
# Repeats stop after this, so that a build that waits on every one still ends soon.
PATIENCE_SECONDS = 4
# Long enough for the polls that a request leaves behind.
AFTERMATH_SECONDS = 1.2


def measure(api: Client, upstream: Origin, healthy: Sequence[int], all_up: bool) -> dict[str, str]:
    """Each row's median and worst ms, and the job lists fetched for each request."""

    def row(method: str, paths: list[str], statuses: Collection[int], body: object = None) -> str:
        start = time.monotonic()
        before = upstream.list_requests()
        times = []
        for path in paths:
            times.append(timing.call(api, method, path, statuses, body)[0])
            if method != "PATCH" and time.monotonic() > start + PATIENCE_SECONDS:
                break
        time.sleep(AFTERMATH_SECONDS)
        polls = len(healthy) * (time.monotonic() - start) / fleets.POLL_SECONDS
        lists = max(upstream.list_requests() - before - polls, 0) / len(times)
        return f"{timing.median_and_worst(times)}; {lists:,.0f} lists"

    jobs = [f"/jobs/{replies.job_id(fleets.jobs_of(n)[0])}" for n in healthy]
    savepoints = f"{jobs[0]}/savepoints"
    status = f"{savepoints}/{replies.TRIGGER_ID}"
    # With a cluster down, the gateway cannot say that an id is nowhere.
    unknown = f"/jobs/{replies.job_id(-len(healthy) - 10)}"
    missing = [404 if all_up else 503]
    return {
        "Savepoint": row("POST", [savepoints] * REPEATS, [202], loads.SAVEPOINT_REQUEST),
        "Its status": row("GET", [status] * REPEATS, [200]),
        "An unknown id, first": row("GET", [unknown], missing),
        # Searches of the whole fleet take turns, so this is the wait for the next turn: up to a poll interval.
        "The same id again": row("GET", [unknown], missing),
        "Ten cancels in a row": row("PATCH", jobs[-CANCELS:], [202]),
    }
