"""A FlinkBlueGreenDeployment's name, on the steps that operator 1.15.0 took, replayed through a real API server."""

import json
from collections import Counter
from contextlib import ExitStack

import pytest

from harness import ROOT
from harness.gateway import Gateway
from harness.jobmanager import JobManager
from harness.kubernetes import DISCOVERY_RULES, REST_PORT, ApiServer, add_address
from harness.processes import wait_until
from harness.scripted_job import ScriptedJob

RECORDING = ROOT / "tests/data/operator-1.15.0-bluegreen-steps.jsonl"
STEPS = [json.loads(line) for line in RECORDING.read_text().splitlines()]
PODS = {"shop-blue": "10.244.8.10", "shop-green": "10.244.8.11"}
JOBS = {child: ScriptedJob(f"checkout-on-{child}") for child in PODS}
PARENT = "FlinkBlueGreenDeployment"
CHILD = "FlinkDeployment"
RESOURCES = ["flinkdeployments", "flinksessionjobs", "flinkbluegreendeployments"]
RUNNING = ["STABLE", "RUNNING"]
SUSPENDED = ["SUSPENDED", "FINISHED", "suspended"]
POLLS = {"fleet": {"poll_interval": "200ms"}}


def step(state: str, blue: list | None, green: list | None, job_state: str = "RUNNING") -> dict:
    """In the recording's form. A suspended side has no Service."""
    children = {name: child for name, child in zip(PODS, (blue, green), strict=True) if child}
    services = [f"{name}-rest" for name, child in children.items() if "suspended" not in child]
    return {"parent": [state, job_state], "children": children, "services": services}


class Operator:
    """Writes what the operator wrote. A finalizer holds a child that is being deleted, as the operator's does."""

    def __init__(self, server: ApiServer) -> None:
        self.server = server
        self.now = {"children": {}, "services": []}
        server.create(PARENT, "prod", "shop", spec={})

    def take(self, step: dict) -> None:
        server = self.server
        (state, job_state) = step["parent"]
        status = {"blueGreenState": state, "jobStatus": {"state": job_state}}
        # A transition is announced before the new side is made, and ends after the old one is gone.
        if state.startswith("TRANSITIONING"):
            server.patch(PARENT, "prod", "shop", {"status": status})
        for name, (lifecycle, job, *marks) in step["children"].items():
            if name not in self.now["children"]:
                labels = {"flink/blue-green-deployment-type": name.removeprefix("shop-").upper()}
                server.create(CHILD, "prod", name, {"labels": labels, "finalizers": ["flink.apache.org/finalizer"]})
            spec = {"job": {"state": "suspended" if "suspended" in marks else "running"}}
            seen = {"lifecycleState": lifecycle, "jobStatus": {"state": job, "jobId": job and JOBS[name].id}}
            server.patch(CHILD, "prod", name, {"spec": spec, "status": seen})
            if "deleting" in marks:
                server.delete(CHILD, "prod", name)
        for name, address in PODS.items():
            had, has = (f"{name}-rest" in each["services"] for each in (self.now, step))
            if has and not had:
                server.add_flink("prod", name, address)
            elif had and not has:
                server.remove_service("prod", f"{name}-rest")
            if name in self.now["children"] and name not in step["children"]:
                server.delete(CHILD, "prod", name)
                server.patch(CHILD, "prod", name, {"metadata": {"finalizers": None}})
        server.patch(PARENT, "prod", "shop", {"status": status})
        self.now = step


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ExitStack() as stack:
        started = stack.enter_context(ApiServer(tmp_path_factory.mktemp("kubernetes")))
        for kind in (CHILD, "FlinkSessionJob", PARENT):
            started.add_schemaless_kind(kind)
        started.ensure("Namespace", None, "prod")
        resources = {"apiGroups": ["flink.apache.org"], "resources": RESOURCES, "verbs": ["list", "watch"]}
        started.grant("gateway", [*DISCOVERY_RULES, resources])
        for name, address in PODS.items():
            stack.enter_context(JobManager(add_address(address), REST_PORT, jobs=[JOBS[name]]))
        yield started


@pytest.fixture
def operator(server):
    started = Operator(server)
    yield started
    started.take(step("INITIALIZING_BLUE", None, None))
    server.delete(PARENT, "prod", "shop")


@pytest.fixture
def site(server, tmp_path):
    env = server.env(server.token("default", "gateway"))
    with Gateway(tmp_path / "site", {"kubernetes": {}, **POLLS}, env=env) as started:
        yield started


@pytest.fixture
def hub(site, tmp_path):
    with Gateway(tmp_path / "hub", {"sites": {"eu": {"url": site.url}}, **POLLS}) as started:
        yield started


def assert_follows(gateway: Gateway, suffix: str, step: dict, side: str) -> None:
    """Waits until the gateway shows this very step, so that what was right for the step before cannot pass."""
    alias = f"shop.prod{suffix}"
    active = f"shop-{side}.prod{suffix}"
    served = [name for name in step["children"] if f"{name}-rest" in step["services"]]
    states = {name: child[0] for name, child in step["children"].items()} | {"shop": step["parent"][0]}
    expected = {
        "states": states,
        "clusters": {f"{name}.prod{suffix}" for name in step["children"]},
        "aliases": {active: alias},
        "jobs": Counter(JOBS[name].id for name in served),
        "call": (200, active, JOBS[f"shop-{side}"].id) if f"shop-{side}" in served else (503, ["errors"]),
    }

    def seen() -> dict:
        clusters = gateway.api.get("/clusters").ok()["clusters"]
        jobs = gateway.api.get("/jobs/overview").ok()["jobs"]
        assert len({job["jid"] for job in jobs}) == len(jobs), "a job is listed twice"
        reply = gateway.cluster(alias).get("/jobs/overview")
        return {
            "states": {each["name"]: each["lifecycle-state"] for one in clusters for each in one.get("operator", [])},
            "clusters": {one["name"] for one in clusters},
            "aliases": {one["name"]: one["alias"] for one in clusters if "alias" in one},
            "jobs": Counter(job["jid"] for job in jobs),
            "call": (200, reply.headers["x-flink-gateway-cluster"], reply.json()["jobs"][0]["jid"])
            if reply.status == 200
            else (reply.status, list(reply.json())),
        }

    def agrees() -> bool:
        now = seen()
        print({key: (now[key], wanted) for key, wanted in expected.items() if now[key] != wanted})
        return now == expected

    wait_until(agrees, f"{alias} to lead to {side} at {step}", timeout=60, interval=0.1)


def replay(operator: Operator, site: Gateway, hub: Gateway, steps: list[tuple[dict, str]]) -> None:
    for each, side in steps:
        operator.take(each)
        assert_follows(site, "", each, side)
        assert_follows(hub, ".eu", each, side)


def test_the_name_follows_the_recorded_steps_here_and_at_a_hub(operator, site, hub):
    # Green takes over when blue's deletion begins, while blue still reads RUNNING and has its Service.
    sides = ["blue"] * 10 + ["green"] * 3
    replay(operator, site, hub, list(zip(STEPS, sides, strict=True)))


def test_the_name_stays_through_an_aborted_transition_and_moves_with_the_next(operator, site, hub):
    starting = ["DEPLOYED", "RECONCILING"]
    steps = [
        (step("ACTIVE_GREEN", None, RUNNING), "green"),
        (step("TRANSITIONING_TO_BLUE", starting, RUNNING), "green"),
        (step("TRANSITIONING_TO_BLUE", SUSPENDED, RUNNING), "green"),
        (step("ACTIVE_GREEN", SUSPENDED, RUNNING, "FAILING"), "green"),
        (step("TRANSITIONING_TO_BLUE", RUNNING, RUNNING), "green"),
        (step("TRANSITIONING_TO_BLUE", RUNNING, None), "blue"),
        (step("ACTIVE_BLUE", RUNNING, None), "blue"),
    ]
    replay(operator, site, hub, steps)


def test_no_call_fails_or_goes_back_during_the_recorded_transition(operator, site):
    operator.take(STEPS[5])
    assert_follows(site, "", STEPS[5], "blue")
    answers = []

    def is_green() -> bool:
        reply = site.cluster("shop.prod").get("/overview")
        answers.append(reply.headers["x-flink-gateway-cluster"] if reply.status == 200 else repr(reply))
        return answers[-1] == "shop-green.prod"

    for each in STEPS[6:]:
        operator.take(each)
        for _ in range(10):
            is_green()
        # The operator's steps are further apart than a watch lags.
        if "shop-green-rest" in each["services"]:
            wait_until(lambda: site.cluster("shop-green.prod").get("/overview").status == 200, "green to be served")
        if "deleting" in each["children"].get("shop-blue", []):
            wait_until(is_green, "green to answer")

    assert set(answers) == {"shop-blue.prod", "shop-green.prod"}
    assert answers == sorted(answers)


def test_the_name_comes_and_goes_with_its_resource(server, operator, site):
    operator.take(STEPS[-1])
    assert_follows(site, "", STEPS[-1], "green")

    server.delete(PARENT, "prod", "shop")

    wait_until(lambda: site.cluster("shop.prod").get("/overview").status == 503, "the name to be unknown")
    assert site.cluster("shop-green.prod").get("/overview").status == 200

    server.create(PARENT, "prod", "shop", spec={})
    wait_until(lambda: site.cluster("shop.prod").get("/overview").status == 200, "the only side to get the name")


def test_the_fleet_page_links_the_name_at_the_active_side(operator, site, browser):
    operator.take(STEPS[9])
    assert_follows(site, "", STEPS[9], "blue")

    browser.get(site.url)

    browser.wait_for_text("The active side of shop.prod")
    (link,) = browser.visible("#clusters a[href='clusters/shop.prod/']")
    assert browser.execute_script("return arguments[0].closest('tr').id", link) == "cluster-shop-blue.prod"
    browser.screenshot("fleet-blue-green")
    phone = {"width": 390, "height": 1000, "deviceScaleFactor": 2, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= phone["width"]
    browser.screenshot("fleet-blue-green-phone")


def test_the_name_does_not_go_back_to_a_service_that_outlasts_its_deployment(server, operator, site):
    operator.take(STEPS[10])
    assert_follows(site, "", STEPS[10], "green")

    server.patch(CHILD, "prod", "shop-blue", {"metadata": {"finalizers": None}})
    operator.now = {**operator.now, "children": {"shop-green": RUNNING}}

    def blue() -> dict:
        return site.api.get("/clusters?cluster=shop-blue.prod").ok()["clusters"][0]

    wait_until(lambda: "operator" not in blue(), "blue to have only its Service")
    assert site.cluster("shop.prod").get("/overview").headers["x-flink-gateway-cluster"] == "shop-green.prod"
