"""`kubernetes.dial: service`, against a real API server. A stand-in at a Service's address plays the mesh's proxy."""

import json

import pytest

from harness import flink
from harness.dns import resolv_conf
from harness.gateway import Gateway
from harness.jobmanager import JobManager
from harness.kubernetes import DISCOVERY_RULES, REST_PORT, ApiServer, add_address
from harness.processes import run, wait_until

POD = "10.244.9.10"
POD_PORT = 18081
CONFIG = {"kubernetes": {"dial": "service"}, "fleet": {"poll_interval": "off"}}
SUFFIX = "flink-gateway.internal"
ENVOYS_TEXT = "upstream connect error or disconnect/reset before headers. reset reason: connection termination"


def add_cluster(server: ApiServer, cluster_id: str, **spec: str) -> str:
    """A Service whose port is not its pod's. Gives its address."""
    name = f"{cluster_id}-rest"
    labels = {"type": "flink-native-kubernetes", "app": cluster_id}
    ports = [{"name": "rest", "port": REST_PORT, "targetPort": POD_PORT}]
    service = server.create("Service", "prod", name, {"labels": labels}, spec={"ports": ports, **spec})
    server.create(
        "EndpointSlice",
        "prod",
        name,
        {"labels": {**labels, "kubernetes.io/service-name": name}},
        addressType="IPv4",
        ports=[{"name": "rest", "port": POD_PORT}],
        endpoints=[{"addresses": [POD], "conditions": {"ready": True}}],
    )
    return service["spec"]["clusterIP"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as started:
        started.grant("gateway", DISCOVERY_RULES)
        started.ensure("Namespace", None, "prod")
        add_cluster(started, "headless", clusterIP="None")
        yield started


@pytest.fixture(scope="module")
def service_address(server):
    return add_address(add_cluster(server, "orders"))


@pytest.fixture
def mesh(service_address):
    with JobManager(service_address, REST_PORT) as started:
        yield started


@pytest.fixture
def pod():
    with JobManager(add_address(POD), POD_PORT) as started:
        yield started


@pytest.fixture
def env(server, service_address):
    return server.env(server.token("default", "gateway"))


@pytest.fixture
def gateway(env, tmp_path):
    with Gateway(tmp_path, CONFIG, env=env) as started:
        yield started


def calls(server: JobManager) -> list[tuple[str, str]]:
    return [(exchange.target, exchange.headers["host"]) for exchange in server.seen]


def as_envoy(status: int, text: str):
    return lambda exchange: exchange.respond(text, status, {"content-type": "text/plain", "server": "envoy"})


def test_a_call_goes_to_the_services_address_and_port_under_its_name(gateway, mesh, pod):
    gateway.cluster("orders.prod").get("/config").ok()

    assert calls(mesh) == [("/config", f"orders-rest.prod.svc:{REST_PORT}")]
    assert calls(pod) == []


def test_a_headless_service_is_called_at_its_pods_under_its_name(gateway, pod):
    gateway.cluster("headless.prod").get("/config").ok()

    assert calls(pod) == [("/config", f"headless-rest.prod.svc:{POD_PORT}")]


@pytest.mark.parametrize(
    ("status", "text"), [(503, ENVOYS_TEXT), (504, "upstream request timeout"), (403, "RBAC: access denied"), (404, "")]
)
def test_an_error_of_the_meshs_own_gets_flinks_shape_and_a_status_that_is_safe(gateway, mesh, status, text):
    mesh.respond = as_envoy(status, text)
    orders = gateway.cluster("orders.prod")

    change = orders.post("/jars/x/run", {})
    read = orders.get(f"/jobs/{'0' * 32}")

    assert (change.status, list(change.json())) == (502, ["errors"])
    assert "mesh" in change.text
    assert len(mesh.arrivals("/run")) == 1
    assert (read.status, list(read.json())) == (503, ["errors"])


@pytest.mark.parametrize("status", [404, 409, 503])
def test_an_error_of_flinks_passes_as_it_is(gateway, mesh, status):
    error = {"errors": ["Service temporarily unavailable due to an ongoing leader election. Please refresh."]}
    mesh.respond = lambda exchange: exchange.respond(json.dumps(error), status)

    reply = gateway.cluster("orders.prod").post("/jars/x/run", {})

    assert (reply.status, reply.json()) == (status, error)


def test_the_sidecar_takes_a_name_only_while_its_service_leads_to_flink(env, mesh, pod, tmp_path):
    def resolves() -> bool:
        # In a new process, since this one may remember another resolv.conf.
        return run(["getent", "hosts", "orders-rest.prod"], check=False).stdout.startswith("127.0.0.1")

    config = {**CONFIG, "listen": f"127.0.0.1:{REST_PORT}", "dns": {"listen": "127.0.0.1:53", "suffix": SUFFIX}}
    resolver = {"nameservers": ["127.0.0.1"], "searches": [SUFFIX], "options": [{"name": "ndots", "value": "5"}]}
    mesh.respond = as_envoy(503, "no healthy upstream")
    with resolv_conf(resolver, tmp_path), Gateway(tmp_path, config, env=env):
        assert not resolves()
        wait_until(lambda: mesh.seen, "the Service to be probed")

        mesh.respond = mesh.as_flink
        wait_until(resolves, "the sidecar to take the name")
        (outcome,) = flink.operator_calls("1.20.5", "orders-rest.prod", REST_PORT, [f"cancel={'0' * 32}"])

    assert outcome.error is None, outcome
    assert [exchange.method for exchange in mesh.arrivals("/v1/jobs/")] == ["PATCH"]
    assert {host for _, host in calls(mesh)} == {f"orders-rest.prod.svc:{REST_PORT}"}
    assert calls(pod) == []
