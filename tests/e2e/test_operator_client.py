"""Flink's RestClusterClient, used as the Kubernetes Operator uses it: a new client per call, routed by Host."""

from pathlib import Path
from typing import Any

import pytest

from harness import flink
from harness.gateway import Gateway
from harness.jobmanager import JobManager
from harness.processes import free_port
from harness.raw_server import Exchange

SOME_JOB = "ab" * 16
OPERATOR_TIMEOUT = 10


def call(version: str, gateway: Gateway, name: str, *calls: str, **options: Any) -> list[flink.Outcome]:
    service = name.replace(".", "-rest.")
    return flink.operator_calls(version, service, gateway.port, calls, resolve_to="127.0.0.1", **options)


def test_the_operator_observes_uploads_and_cancels(gateway, cluster, name, version, job):
    states = flink.job_states(cluster.api)
    jar = flink.job_jar(version)
    observations = {
        "port-ready": True,
        "overview": states,
        "config": version,
        "taskmanagers": 1,
        f"exceptions={job}": 0,
        f"checkpoints={job}": 0,
    }

    outcomes = call(version, gateway, name, *observations, f"upload={jar}", f"cancel={job}")

    assert [outcome for outcome in outcomes if outcome.error] == []
    *observed, upload, _ = outcomes
    assert {outcome.call: outcome.value for outcome in observed} == observations
    assert Path(upload.value).read_bytes() == jar.read_bytes()
    flink.wait_for_state(cluster.api, job, "CANCELED")


@pytest.fixture(scope="class")
def outage(gateway, clusters):
    """Kills the shared clusters for the tests of one class."""
    for name, cluster in clusters.items():
        gateway.cluster(name).get("/overview").ok()  # Leaves a connection in the pool.
        cluster.stop()
    yield
    for cluster in clusters.values():
        cluster.start()
    for cluster in clusters.values():
        cluster.wait_ready()


@pytest.mark.usefixtures("outage")
class TestWithTheJobManagerDead:
    def test_calls_end_in_the_timeout_that_makes_the_operator_look_at_the_deployment(self, gateway, name, version):
        calls = ["overview", f"cancel={SOME_JOB}", f"upload={flink.job_jar(version)}"]

        overview, cancel, upload = call(version, gateway, name, *calls, timeout=OPERATOR_TIMEOUT)

        assert (overview.error, cancel.error) == ("TimeoutException", "TimeoutException")
        # The upload alone is never retried, so it shows the gateway's own words.
        assert upload.error == "RestClientException"
        assert name in upload.message


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """A gateway whose clusters each fail in another way."""
    with JobManager(respond=Exchange.close) as closes, JobManager(respond=Exchange.stall) as stalls:
        nowhere = {"url": f"127.0.0.1:{free_port()}"}
        grant = {"subject": "anonymous", "role": "admin", "clusters": ["*.open"]}
        config = {
            "clusters": {
                "refuses.open": nowhere,
                "read-only.locked": nowhere,
                "closes.open": {"url": closes.url},
                "stalls.open": {"url": stalls.url, "read_timeout": "1s"},
            },
            "fleet": {"poll_interval": "off"},
            "auth": {"anonymous": "viewer", "grants": [grant]},
        }
        with Gateway(tmp_path_factory.mktemp("failing"), config) as gateway:
            yield gateway


@pytest.mark.parametrize(
    ("target", "reason", "attempts"),
    [
        ("unknown.open", "unknown-cluster", 3),
        ("refuses.open", "unreachable", 3),
        ("read-only.locked", "forbidden", 1),
        ("closes.open", "upstream-failed", 1),
        ("stalls.open", "upstream-timeout", 1),
    ],
)
def test_no_gateway_error_is_taken_for_success_and_only_unsent_calls_are_repeated(
    failing, version, target, reason, attempts
):
    before = failing.metric("flink_gateway_rejections_total", reason=reason)
    two_retries = {"rest.retry.max-attempts": 2, "rest.retry.delay": "50 ms"}

    [cancel] = call(version, failing, target, f"cancel={SOME_JOB}", config=two_retries)

    assert cancel.error, cancel
    assert "RestClientException" in cancel.message
    assert failing.metric("flink_gateway_rejections_total", reason=reason) - before == attempts
