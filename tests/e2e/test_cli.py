"""Flink's own CLI, pointed at one cluster and at the whole fleet."""

import re
from pathlib import Path

import pytest

from harness import distribution, flink

pytestmark = pytest.mark.usefixtures("free_slots_afterwards")


def savepoint_and_cancel(version: str, address: str, job: str, cluster: flink.Cluster) -> None:
    output = flink.cli(version, "savepoint", "-m", address, job).stdout
    savepoint = re.search(r"Path: file:(\S+)", output)
    assert savepoint, output
    assert Path(savepoint[1]).is_relative_to(cluster.folder)
    assert Path(savepoint[1], "_metadata").exists()

    flink.cli(version, "cancel", "-m", address, job)
    flink.wait_for_state(cluster.api, job, "CANCELED")


def test_run_list_savepoint_and_cancel_work_under_a_clusters_path(gateway, cluster, name, version):
    address = gateway.cluster(name).base

    output = flink.cli(version, "run", "--detached", "-m", address, flink.job_jar(version), "from-cli").stdout
    submitted = re.search(r"JobID (\w{32})", output)
    assert submitted, output
    job = submitted[1]
    flink.wait_for_state(cluster.api, job, "RUNNING")

    assert f"{job} : from-cli (RUNNING)" in flink.cli(version, "list", "-m", address).stdout
    savepoint_and_cancel(version, address, job, cluster)


def test_list_savepoint_and_cancel_work_across_the_fleet_with_no_cluster_named(gateway, clusters, version):
    jobs = {name: flink.run_job(gateway.cluster(name), each.version, f"on-{name}") for name, each in clusters.items()}
    for job in jobs.values():
        flink.wait_for_state(gateway.api, job, "RUNNING")

    listing = flink.cli(version, "list", "-m", gateway.address).stdout

    for name, job in jobs.items():
        assert f"{job} : on-{name} (RUNNING)" in listing
        savepoint_and_cancel(version, gateway.address, job, clusters[name])


def test_the_cli_of_flink_1_18_lists_the_fleet_and_cancels_by_id(gateway, clusters):
    version = "1.18.1"
    # It reads flink-conf.yaml, which only its own folder has.
    env = {"FLINK_CONF_DIR": str(distribution.home(version) / "conf")}
    jobs = {name: flink.run_job(gateway.cluster(name), each.version, f"on-{name}") for name, each in clusters.items()}
    for job in jobs.values():
        flink.wait_for_state(gateway.api, job, "RUNNING")

    listing = flink.cli(version, "list", "-m", gateway.address, env=env).stdout

    for name, job in jobs.items():
        assert f"{job} : on-{name} (RUNNING)" in listing
        flink.cli(version, "cancel", "-m", gateway.address, job, env=env)
        flink.wait_for_state(clusters[name].api, job, "CANCELED")
