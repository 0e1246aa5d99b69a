"""JobManagers die, and traffic resumes with nobody touching the gateway."""

from contextlib import ExitStack

import pytest

from harness import flink
from harness.gateway import Gateway
from harness.processes import wait_until
from harness.zookeeper import zookeeper


def test_traffic_resumes_as_soon_as_a_restarted_jobmanager_answers(gateway, clusters, free_slots_afterwards):
    for name, cluster in clusters.items():
        gateway.cluster(name).get("/overview").ok()
        cluster.stop()
    try:
        during = [gateway.cluster(name).get("/overview") for name in clusters]
        wait_until(
            lambda: len(gateway.api.get("/jobs/overview").ok()["unreachable"]) == len(clusters),
            "the fleet to be known as down",
        )
    finally:
        for cluster in clusters.values():
            cluster.start()

    for name, cluster in clusters.items():
        cluster.wait_ready()
        # The first call must work, although the last poll may still say "down".
        assert gateway.cluster(name).get("/config").ok()["flink-version"] == cluster.version
    for name, cluster in clusters.items():
        job = flink.run_job(gateway.cluster(name), cluster.version, "after-restart")
        assert gateway.api.get(f"/jobs/{job}/status").ok() == {"status": "RUNNING"}
    assert [(reply.status, list(reply.json())) for reply in during] == [(503, ["errors"])] * len(clusters)


@pytest.fixture
def leader_and_standby(tmp_path):
    with ExitStack() as stack:
        config = {
            "high-availability.type": "zookeeper",
            "high-availability.zookeeper.quorum": stack.enter_context(zookeeper(tmp_path / "zookeeper")),
            "high-availability.zookeeper.client.session-timeout": "10 s",
            "high-availability.zookeeper.client.tolerate-suspended-connections": True,
            "high-availability.storageDir": (tmp_path / "ha").as_uri(),
        }
        # The first to start wins the election. Its TaskManager serves whichever JobManager leads.
        leader = stack.enter_context(flink.Cluster(flink.VERSIONS[0], tmp_path / "leader", config=config))
        standby = stack.enter_context(flink.Cluster(leader.version, tmp_path / "standby", config=config, slots=0))
        yield leader, standby


def test_killing_the_leader_of_an_ha_cluster_moves_calls_and_uploads_to_the_standby(leader_and_standby, tmp_path):
    leader, standby = leader_and_standby
    with Gateway(tmp_path, {"clusters": {"ha": {"url": [leader.url, standby.url]}}}) as gateway:
        api = gateway.cluster("ha")
        before = flink.run_job(api, leader.version, "before")
        assert [len(each.api.get("/jars").ok()["files"]) for each in (leader, standby)] == [1, 0]

        leader.kill_jobmanager()

        def recovered() -> bool:
            reply = api.get("/jobs/overview")
            # Flink has errors of its own during the election. The gateway's must all invite a retry.
            assert reply.status == 503 or "x-flink-gateway-error" not in reply.headers, reply
            return reply.status == 200

        wait_until(recovered, "the standby to take over", timeout=300)
        flink.wait_for_state(api, before, "RUNNING")
        after = flink.run_job(api, leader.version, "after")

        assert flink.job_states(standby.api) == {before: "RUNNING", after: "RUNNING"}
        assert gateway.api.get(f"/jobs/{after}/status").ok() == {"status": "RUNNING"}
