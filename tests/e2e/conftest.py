"""Fixtures that the test files share. Run the tests with scripts/e2e."""

import secrets
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from browser import Browser
from harness import flink
from harness.gateway import Gateway

# Turns SIGTERM into an orderly exit, so that no JVM outlives the run.
signal.signal(signal.SIGTERM, signal.default_int_handler)

NAMES = {"2.3.0": "orders.shop", "1.20.5": "ledger.bank"}


@pytest.fixture(params=flink.VERSIONS)
def version(request: pytest.FixtureRequest) -> str:
    """Runs a test once for each Flink version."""
    return str(request.param)


@pytest.fixture
def name(version: str) -> str:
    """The gateway's name for the shared cluster of `version`."""
    return NAMES[version]


@pytest.fixture(scope="session")
def clusters(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, flink.Cluster]]:
    """One cluster of each version, by name, on loopback. A test that stops one must start it again."""
    config = {"execution.checkpointing.interval": "1 h"}
    started = {
        name: flink.Cluster(version, tmp_path_factory.mktemp(name), config=config) for version, name in NAMES.items()
    }
    with ExitStack() as stack:
        for cluster in started.values():
            stack.callback(cluster.start().stop)
        yield {name: cluster.wait_ready() for name, cluster in started.items()}


@pytest.fixture
def cluster(clusters: dict[str, flink.Cluster], name: str) -> flink.Cluster:
    return clusters[name]


@pytest.fixture(scope="session")
def cluster_urls(clusters: dict[str, flink.Cluster]) -> dict[str, dict[str, str]]:
    """The `clusters` section of a gateway in front of the shared clusters."""
    return {name: {"url": cluster.url} for name, cluster in clusters.items()}


@pytest.fixture(scope="session")
def gateway(cluster_urls: dict[str, dict[str, str]], tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    """A gateway with default settings in front of the shared clusters."""
    with Gateway(tmp_path_factory.mktemp("gateway"), {"clusters": cluster_urls}) as started:
        yield started


@pytest.fixture
def free_slots_afterwards(clusters: dict[str, flink.Cluster]) -> Iterator[None]:
    """Cancels the jobs that a test leaves on the shared clusters."""
    yield
    for cluster in clusters.values():
        for job, state in flink.job_states(cluster.api).items():
            if state == "RUNNING":
                flink.cancel_job(cluster.api, job)


@pytest.fixture
def run_job(free_slots_afterwards: None) -> Callable[[flink.Cluster, str], str]:
    """Starts a named job on a shared cluster, behind the gateway's back, and gives its id."""
    return flink.Cluster.run_job


@pytest.fixture
def job(run_job: Callable[[flink.Cluster, str], str], cluster: flink.Cluster) -> str:
    """The id of a running job on `cluster`."""
    return run_job(cluster, "idle")


@pytest.fixture(scope="session")
def tokens() -> dict[str, str]:
    """A token for each role."""
    return {role: secrets.token_hex(16) for role in ("viewer", "editor", "admin")}


@pytest.fixture
def logins(tokens: dict[str, str], tmp_path: Path) -> dict[str, Any]:
    """An `auth` section that gives each of `tokens` its role on every cluster."""
    for role, token in tokens.items():
        (tmp_path / f"{role}.token").write_text(token + "\n")
    return {
        "tokens": [{"name": role, "token_file": tmp_path / f"{role}.token"} for role in tokens],
        "grants": [{"subject": f"token:{role}", "role": role, "clusters": ["*"]} for role in tokens],
    }


@pytest.fixture
def browser() -> Iterator[Browser]:
    with Browser() as started:
        yield started
