"""Host names in a cluster's URL, looked up through a pod's resolv.conf."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.gateway import Gateway
from harness.pod import pod_resolver
from harness.processes import wait_until
from harness.standin import StandIn

FULL_NAME = "orders-rest.prod.svc.cluster.local"
SIDECAR_DNS = {
    "nameservers": ["127.0.0.1", "10.96.0.10"],
    "searches": ["flink-gateway.internal", "svc.cluster.local"],
    "options": [{"name": "ndots", "value": "5"}],
}


@pytest.fixture
def records(tmp_path: Path) -> Iterator[dict[str, str]]:
    """What the cluster's name server says, with a TTL of 5 s."""
    records = {FULL_NAME: "127.0.0.2"}
    with pod_resolver(SIDECAR_DNS, records, tmp_path):
        yield records


def test_a_name_is_followed_as_its_ttl_runs_out_and_never_leads_to_the_gateway_itself(records, tmp_path):
    with StandIn(lambda _: "old", ("127.0.0.2", 18081)), StandIn(lambda _: "new", ("127.0.0.3", 18081)):
        clusters = {"orders.prod": {"url": "orders-rest.prod:18081"}}
        with Gateway(tmp_path, {"listen": "127.0.0.1:18081", "dns": {}, "clusters": clusters}) as gateway:
            api = gateway.cluster("orders.prod")
            assert api.get("/config").text == "old"

            records[FULL_NAME] = "127.0.0.3"
            wait_until(lambda: api.get("/config").text == "new", "the new address")

            del records[FULL_NAME]
            wait_until(lambda: api.get("/config").status == 503, "the name to be gone")
            assert "does not resolve" in api.get("/config").text

            records[FULL_NAME] = "127.0.0.2"
            wait_until(lambda: api.get("/config").text == "old", "the name to be back")
