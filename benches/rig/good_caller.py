"""The well-behaved caller beside the abuse. It calls from 127.0.0.1, on a new connection each time."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException

from harness import replies
from harness.gateway import Gateway
from harness.http import Client, Response

from rig.abusers import Target
from rig.logins import Visitor

NAME = "good"
JOB = replies.job_id(0)
TIMEOUT_SECONDS = 15


class Refused(Exception):
    """A response had another status than that of a success."""


@dataclass(frozen=True)
class Task:
    title: str
    attempt: Callable[[], None]
    pause_seconds: float = 0.1
    must_succeed: bool = True


@dataclass(frozen=True)
class Attempt:
    ms: float
    failure: str | None


def tasks(target: Target, gateways: Mapping[str, Gateway]) -> list[Task]:
    """`gateways` are those to probe, by what the report calls them."""
    browser = Client(target.gateway.url, target.host, timeout=TIMEOUT_SECONDS)
    api = Client(target.gateway.url, target.login(NAME), timeout=TIMEOUT_SECONDS)
    chosen = []
    for name, gateway in gateways.items():
        admin = Client(gateway.admin.base, timeout=TIMEOUT_SECONDS)
        for path in ("/healthz", "/readyz"):
            chosen.append(Task(f"Probe the {name}'s {path}", partial(_call, admin, "GET", path, 200)))
    for cluster in ("abused", "stuck", "slow", "other"):
        job = f"{target.cluster(cluster)}/jobs/{JOB}"
        chosen.append(Task(f"Cancel on the {cluster} cluster", partial(_call, api, "PATCH", job, 202)))
    for cluster in ("abused", "other"):
        job = f"{target.cluster(cluster)}/jobs/{JOB}"
        # Only control calls have a reserve, so calls that hang in Flink may hold up reads.
        chosen.append(Task(f"Read on the {cluster} cluster", partial(_call, api, "GET", job, 200), must_succeed=False))
    with_token = partial(Visitor.sign_in_with_token, token=target.tokens[NAME])
    for way, sign_in in (("with a token", with_token), ("at the provider", Visitor.sign_in_at_the_provider)):
        chosen.append(Task(f"Sign in {way}, and out", partial(_visit, browser, sign_in), pause_seconds=0.5))
    return chosen


def repeat(chosen: list[Task], seconds: float) -> dict[Task, list[Attempt]]:
    """Repeats each task, in a thread of its own, until the time is up. Each is tried at least once."""
    end = time.monotonic() + seconds

    def until_the_end(task: Task) -> list[Attempt]:
        attempts = [_attempt(task)]
        while time.monotonic() + task.pause_seconds < end:
            time.sleep(task.pause_seconds)
            attempts.append(_attempt(task))
        return attempts

    with ThreadPoolExecutor(len(chosen)) as pool:
        return dict(zip(chosen, pool.map(until_the_end, chosen), strict=True))


def _attempt(task: Task) -> Attempt:
    began = time.monotonic()
    failure = None
    try:
        task.attempt()
    except Refused as refusal:
        failure = str(refusal)
    except (OSError, HTTPException) as error:
        failure = type(error).__name__
    return Attempt((time.monotonic() - began) * 1e3, failure)


def _call(client: Client, method: str, path: str, status: int) -> None:
    _expect(status, client.request(method, path))


def _visit(gateway: Client, sign_in: Callable[[Visitor], Response]) -> None:
    visitor = Visitor(gateway)
    _expect(303, sign_in(visitor))
    # The gateway admits nobody anonymously, so this shows that the cookies are a session.
    _expect(200, visitor.get("/whoami"))
    _expect(303, visitor.post("/auth/logout"))


def _expect(status: int, response: Response) -> None:
    if response.status != status:
        raise Refused(f"{response.status} {response.headers.get('x-flink-gateway-error', '')}".strip())
