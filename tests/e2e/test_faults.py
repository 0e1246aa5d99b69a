"""The fault run of tests/it/faults, with a real API server between the gateway and the pods.

cargo runs it, so it tests this checkout's debug build, whatever FLINK_GATEWAY_BIN says.
"""

from harness import ROOT
from harness.kubernetes import DISCOVERY_RULES, REST_PORT, ApiServer, add_address
from harness.processes import require, run

PODS = ["10.244.8.10", "10.244.8.11", "10.244.8.12"]
PROXY_RULE = {"apiGroups": [""], "resources": ["pods/proxy"], "verbs": ["get", "create", "patch", "delete"]}


def test_whatever_fails_no_change_arrives_twice_and_no_client_is_misled(tmp_path):
    cargo_test = [require("cargo"), "test", "--locked", "--offline", "--manifest-path", ROOT / "Cargo.toml"]
    selection = ["--test", "it", "--", "--ignored", "--nocapture", "--exact", "faults::nor_through_the_api_server"]

    with ApiServer(tmp_path) as server:
        for number, address in enumerate(PODS):
            server.add_flink_pod("faults", f"c{number}", add_address(address))
        server.grant("gateway", [*DISCOVERY_RULES, PROXY_RULE])
        env = server.env(server.token("default", "gateway"))
        env["FAULT_PODS"] = ",".join(f"{address}:{REST_PORT}" for address in PODS)

        output = run([*cargo_test, *selection], env=env, timeout=3600).stdout

    print(output)
    assert " 1 passed" in output
