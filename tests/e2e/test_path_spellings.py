"""However a viewer spells a path, a real JobManager does nothing for them above the read class.

Flink decodes a path twice and forgives stray slashes. So the judge here is not the gateway's table but what the
JobManager answers and does. E2E_SEED picks other spellings.
"""

import os
import random
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import flink
from harness.gateway import Gateway
from harness.http import Client, Response

SEED = int(os.environ.get("E2E_SEED", "1"))
SPELLINGS_PER_PATH = 120

PREFIXES = ["/", "/v1", "//v1", "/%761", "/%25761", "/V1", "/v1/v1", "/.", "/assets/..", "/assets/%2e%2e", "/%2F"]
SEPARATORS = ["//", "%2F", "%2f", "%252F", "/./", "/%2F", "%5C"]
SUFFIXES = [
    *("/", "//", "%2F", "%252F", "/.", ".js", "/index.html", ";.js", "%00", "%20", "+", "%"),
    *("?", "?x=/overview", "?.js", "%3F", "%3F.js", "%3f/status", "%3F/metrics", "%253F.js"),
    *("#", "#.js", "%23", "%23.js", "%23/status", "%2523.css"),
]


def spellings(path: str, rng: random.Random) -> Iterator[str]:
    """The path itself, then variants. Each kind of change is rare enough that Flink still understands many."""

    def sometimes(chance: float, choices: list[str], otherwise: str) -> str:
        return rng.choice(choices) if rng.random() < chance else otherwise

    def respell(letter: str) -> str:
        code = ord(letter)
        if letter == "/":
            return sometimes(0.15, SEPARATORS, letter)
        return sometimes(1 / len(path), [f"%{code:02x}", f"%{code:02X}", f"%25{code:02x}", letter.upper()], letter)

    yield path
    for _ in range(SPELLINGS_PER_PATH):
        yield sometimes(0.3, PREFIXES, "") + "/" + "".join(map(respell, path[1:])) + sometimes(0.5, SUFFIXES, "")


def send_all(method: str, paths: Iterable[str], routes: list[Client]) -> dict[tuple[str, int], Response]:
    """Replies by path and route number. Side by side, since a call by job id may wait a second for a fresh look."""
    body = None if method == "GET" else {}
    with ThreadPoolExecutor(64) as pool:
        pending = {
            (path, number): pool.submit(route.request, method, path, body)
            for path in paths
            for number, route in enumerate(routes)
        }
    return {key: reply.result() for key, reply in pending.items()}


@pytest.fixture
def routes(cluster_urls, name, logins, tokens, tmp_path):
    """A viewer's three ways to the cluster: by path, by Host, and at the root, by job id."""
    with Gateway(tmp_path, {"clusters": cluster_urls, "auth": logins}) as gateway:
        viewer = {"Authorization": f"Bearer {tokens['viewer']}"}
        yield [
            Client(gateway.cluster(name).base, viewer),
            Client(gateway.url, {**viewer, "Host": name.replace(".", "-rest.")}),
            Client(gateway.url, viewer),
        ]


def test_no_spelling_shows_a_viewer_configuration_logs_or_dumps(routes, cluster, job):
    taskmanager = cluster.api.get("/taskmanagers").ok()["taskmanagers"][0]["id"]
    telltales = {
        "/jobmanager/config": "jobmanager.rpc.address",
        "/jobmanager/environment": '"classpath"',
        "/jobmanager/log": "Starting StandaloneSessionClusterEntrypoint",
        "/jobmanager/logs/jobmanager.log": "Starting StandaloneSessionClusterEntrypoint",
        "/jobmanager/thread-dump": '"threadInfos"',
        f"/jobs/{job}/config": '"execution-config"',
        f"/jobs/{job}/jobmanager/config": "jobmanager.rpc.address",
        f"/jobs/{job}/jobmanager/environment": '"classpath"',
        f"/taskmanagers/{taskmanager}/log": "Starting TaskManager",
        f"/taskmanagers/{taskmanager}/thread-dump": '"threadInfos"',
    }
    rng = random.Random(SEED)

    def reveals(reply: Response) -> bool:
        return any(telltale in reply.text for telltale in telltales.values())

    for path in telltales:
        tried = set(spellings(path, rng))
        understood = {spelling for spelling in tried if reveals(cluster.api.get(spelling))}
        # Without this, a generator that made only nonsense would pass.
        assert path in understood and len(understood) > 10, f"Flink understood only {understood}"

        leaks = [sent for sent, reply in send_all("GET", tried, routes).items() if reveals(reply)]
        assert leaks == [], f"seed {SEED}"

    assert [route.get(f"/jobs/{job}/status").ok() for route in routes] == [{"status": "RUNNING"}] * len(routes)


def test_no_spelling_lets_a_viewer_change_anything_or_run_code(routes, cluster, job):
    jar = flink.upload_jar(cluster.api, flink.job_jar(cluster.version))
    calls = [
        ("GET", f"/jobs/{job}/yarn-cancel"),
        ("GET", f"/jars/{jar}/plan"),
        ("PATCH", f"/jobs/{job}"),
        ("POST", f"/jobs/{job}/stop"),
        ("POST", f"/jobs/{job}/savepoints"),
        ("POST", f"/jobs/{job}/checkpoints"),
        ("POST", f"/jars/{jar}/run"),
        ("DELETE", f"/jars/{jar}"),
    ]
    rng = random.Random(SEED)

    def effects() -> dict[str, object]:
        log = cluster.log()
        return {
            "jobs": flink.job_states(cluster.api),
            "jars": {file.name for file in cluster.folder.rglob("*.jar")},
            "runs of main": log.count("IdleJob.main was called"),
            "snapshots": log.count("Triggering savepoint") + log.count("Triggering a manual checkpoint"),
        }

    before = effects()
    for method, path in calls:
        replies = send_all(method, set(spellings(path, rng)), routes)
        assert [sent for sent, reply in replies.items() if reply.status < 400] == [], f"{method}, seed {SEED}"
    assert effects() == before, f"seed {SEED}"

    # The same calls, made directly, do leave the traces looked for above.
    cluster.api.get(f"/jars/{jar}/pl%61n/").ok()
    cluster.api.post(f"/jobs/{job}/savepoints/", {}).ok()
    cluster.api.request("DELETE", f"//jars/{jar}").ok()
    cluster.api.get(f"/jobs/{job}%2Fyarn-cancel").ok()
    flink.wait_for_state(cluster.api, job, "CANCELED")
    after = effects()
    assert [trace for trace in before if after[trace] == before[trace]] == []
