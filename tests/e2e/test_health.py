"""Sick and healthy jobs on real Flink of both versions, watched by a gateway with default settings.

The tests share one watch, which takes about three minutes. HEALTH_SECONDS makes it last at least that long, with the
sick jobs left sick for half of the time.
"""

import os
import re
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import ROOT, flink, sick
from harness.gateway import Gateway
from harness.processes import wait_until
from harness.prometheus import Prometheus

LENGTH = int(os.environ.get("HEALTH_SECONDS", "20"))
# The behaviour of a job, and then its problem as the API, the page and the alert name it.
SICKNESSES = {
    "crash": ("restart-loop", "Restart loop", "FlinkJobRestarting"),
    "stall": ("checkpoints-stalled", "Checkpoints stalled", "FlinkJobCheckpointsStalled"),
    "stall-quietly": ("checkpoints-stalled", "Checkpoints stalled", "FlinkJobCheckpointsStalled"),
    "starved": ("tasks-not-running", "Tasks not running", "FlinkJobTasksNotRunning"),
}
ADAPTIVE = {"jobmanager.scheduler": "adaptive", "jobmanager.adaptive-scheduler.scaling-interval.min": "1 s"}


@dataclass
class Watched:
    """Times are seconds since it was submitted."""

    cluster: flink.Cluster
    behaviour: str
    id: str
    cure: Path
    submitted: float = field(default_factory=time.monotonic)
    named: dict[str, float] = field(default_factory=dict)
    cured: float | None = None
    cleared: float | None = None
    # Each change in whether it has its problem, or any problem if it should have none.
    changes: list[bool] = field(default_factory=lambda: [False])
    health: dict = field(default_factory=dict)

    def observe(self, health: dict, page: str, alerts: set[str]) -> None:
        self.health, age = health, round(time.monotonic() - self.submitted)
        problem, title, alert = SICKNESSES.get(self.behaviour, (None, None, None))
        is_sick = problem in health["problems"] if problem else bool(health["problems"] or alerts)
        if is_sick != self.changes[-1]:
            self.changes.append(is_sick)
            print(f"{self.cluster.version} {self.behaviour} after {age} s: {health['problems']}", flush=True)
        on_page = re.search(f'/{self.id}/\\w+">{title}<', page)
        for place, is_named in {"API": is_sick, "page": on_page, "alert": alert in alerts}.items():
            if is_named:
                self.named.setdefault(place, age)
        if problem and len(self.named) == 3 and not self.cured and age >= max(self.named.values()) + LENGTH / 2:
            self.cured = age
            self.cure.touch()
            if self.behaviour == "starved":
                self.cluster.slots = 1
                self.cluster.start()
        # An alert that has fired stays two minutes longer, which promtool's cases cover.
        if self.cured and not self.cleared and health["status"] == "ok" and not on_page:
            self.cleared = age


@pytest.fixture(scope="module")
def fleet(clusters, tmp_path_factory):
    """Beside the shared clusters, for each version: one with no TaskManager, and one that can rescale."""
    folder = tmp_path_factory.mktemp("health")
    own = {}
    for version in flink.VERSIONS:
        (folder / f"archive-{version}").mkdir()
        archive = {"jobmanager.archive.fs.dir": (folder / f"archive-{version}").as_uri()}
        own[f"empty-{version}"] = flink.Cluster(version, folder / f"empty-{version}", slots=0, config=archive)
        own[f"elastic-{version}"] = flink.Cluster(version, folder / f"elastic-{version}", slots=2, config=ADAPTIVE)
    every = {**own, **{f"shared-{cluster.version}": cluster for cluster in clusters.values()}}
    with ExitStack() as stack:
        for cluster in own.values():
            stack.callback(cluster.stop)
        gateway = stack.enter_context(Gateway(folder, {"clusters": {n: {"url": c.url} for n, c in every.items()}}))
        rules = [ROOT / "monitoring/alerts.yaml"]
        prometheus = stack.enter_context(Prometheus(folder / "prometheus", [gateway.admin_address], rule_files=rules))
        jobs = {}
        # The slowest to be named start first.
        for kind, behaviours in {
            "empty": ["starved"],
            "shared": ["crash", "stall", "stall-quietly", "steady", "batch"],
            "elastic": ["rescaling"],
        }.items():
            of_this_kind = [every[f"{kind}-{version}"].start() for version in flink.VERSIONS]
            for cluster in map(flink.Cluster.wait_ready, of_this_kind):
                for behaviour in behaviours:
                    name = f"{behaviour}-{cluster.version}"
                    cure = folder / f"{name}.cured"
                    job = sick.submit(cluster.api, cluster.version, name, behaviour, cure)
                    jobs[cluster.version, behaviour] = Watched(cluster, behaviour, job, cure)
                    if kind == "shared":
                        stack.callback(cluster.api.request, "PATCH", f"/jobs/{job}")
        yield SimpleNamespace(folder=folder, clusters=every, gateway=gateway, prometheus=prometheus, jobs=jobs)


@pytest.fixture(scope="module")
def watched(fleet):
    began, rescales = time.monotonic(), 0
    rescaling = [fleet.jobs[version, "rescaling"] for version in flink.VERSIONS]
    for job in rescaling:
        flink.wait_for_state(job.cluster.api, job.id, "RUNNING")
    while (elapsed := time.monotonic() - began) < LENGTH + 400:
        listed = {job["jid"]: job for job in fleet.gateway.api.get("/jobs/overview").ok()["jobs"]}
        page = fleet.gateway.api.get("/").text
        alerts = [series["metric"] for series in fleet.prometheus.query("ALERTS")]
        for job in fleet.jobs.values():
            if job.id in listed:
                own = {alert["alertname"] for alert in alerts if alert.get("job_id") == job.id}
                job.observe(listed[job.id]["health"], page, own)
        if elapsed > 40 * rescales + 10:
            rescales += 1
            for job in rescaling:
                sick.rescale(job.cluster.api, job.id, 1 + rescales % 2)
        if elapsed > LENGTH and all(job.cleared for job in fleet.jobs.values() if job.behaviour in SICKNESSES):
            break
        time.sleep(1)
    print(f"watched for {elapsed:.0f} s, with {rescales} rescales")
    return fleet.jobs


@pytest.mark.parametrize("behaviour", SICKNESSES)
def test_a_sick_job_is_named_within_two_minutes_stays_named_and_clears(watched, version, behaviour):
    job = watched[version, behaviour]
    print(f"{version} {behaviour}: named {job.named}, cured at {job.cured}, clear at {job.cleared}")

    assert job.named.keys() == {"API", "page", "alert"} and max(job.named.values()) <= 120, job
    assert job.changes == [False, True, False] and job.cleared and job.cleared > job.cured, job


@pytest.mark.parametrize("behaviour", ["steady", "batch", "rescaling"])
def test_a_healthy_job_beside_them_raises_nothing(watched, version, behaviour):
    job = watched[version, behaviour]

    assert (job.changes, job.health["status"], job.health["restarts"]) == ([False], "ok", 0), job
    assert (job.health["last-checkpoint"] is None) == (behaviour == "batch")
    if behaviour == "rescaling":
        assert job.cluster.api.get(f"/jobs/{job.id}/checkpoints").ok()["counts"]["restored"] > 0, "it was rescaled"


def test_the_restart_count_and_the_exception_are_flinks(watched, version):
    job = watched[version, "crash"]

    def flink_agrees() -> bool:
        metrics = job.cluster.api.get(f"/jobs/{job.id}/metrics?get=numRestarts").ok()
        return [int(metric["value"]) for metric in metrics] == [job.health["restarts"]]

    wait_until(flink_agrees, f"Flink to count {job.health['restarts']} restarts")
    message = job.health["last-exception"]["message"]
    assert re.fullmatch(r"java.lang.IllegalStateException: invoice \d+ has no currency", message)


def test_the_savepoint_that_a_job_was_stopped_with_is_shown(watched, fleet, version):
    job = watched[version, "steady"]
    fleet.gateway.api.post(f"/jobs/{job.id}/stop", {}).ok()

    def savepoint() -> dict | None:
        jobs = fleet.gateway.api.get(f"/jobs/overview?name=steady-{version}").ok()["jobs"]
        return jobs[0]["health"]["last-savepoint"]

    assert Path(wait_until(savepoint, "the savepoint")["path"].removeprefix("file:"), "_metadata").exists()


def test_a_job_of_a_deleted_cluster_is_found_and_opened_in_the_history_server(fleet, version, browser, tmp_path):
    job, archive = fleet.jobs[version, "starved"], fleet.folder / f"archive-{version}"
    with sick.HistoryServer(version, tmp_path / "history", archive) as history:
        flink.cancel_job(job.cluster.api, job.id)
        wait_until(lambda: job.id in history.api.get("/jobs/overview").text, "the job to be archived")
        job.cluster.stop()
        with Gateway(tmp_path, {"clusters": {"archive": {"url": history.url}}}) as gateway:
            browser.get(f"{gateway.url}/?q=starved")
            browser.wait_for_text(f"starved-{version}", "ARCHIVED")
            browser.click("#jobs a.flink")
            browser.wait_for_text(f"starved-{version}", job.id, "CANCELED")

            assert gateway.api.get("/jobs/overview").ok() == {"jobs": [], "unreachable": []}
            assert gateway.api.get(f"/jobs/{job.id}").status == 404
            assert gateway.cluster("archive").post("/jars/upload", {}).status == 403
