"""TLS on both sides, with real Flink, its CLI and the stores that keytool makes."""

import ssl
from contextlib import ExitStack

import pytest

from harness import flink
from harness.gateway import Gateway
from harness.keystores import PASSWORD, Identity

STORE_KINDS = ["PKCS12", "JKS"]


@pytest.fixture(scope="module")
def flink_identity(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("stores"), "flink")


@pytest.fixture(scope="module")
def gateway_identity(tmp_path_factory):
    return Identity(tmp_path_factory.mktemp("stores"), "gateway", address="127.0.0.1")


@pytest.fixture(scope="module")
def mutual_tls_urls(flink_identity, gateway_identity, tmp_path_factory):
    """A JobManager of each version that admits only the gateway's certificate."""
    context = ssl.create_default_context(cafile=flink_identity.certificate)
    context.check_hostname = False
    context.load_cert_chain(gateway_identity.pem())
    with ExitStack() as stack:
        started = []
        for version, kind in zip(flink.VERSIONS, STORE_KINDS):
            config = {
                "security.ssl.rest.enabled": True,
                "security.ssl.rest.authentication-enabled": True,
                "security.ssl.rest.keystore": str(flink_identity.keystore(kind)),
                "security.ssl.rest.truststore": str(gateway_identity.truststore(kind)),
                **{f"security.ssl.rest.{key}-password": PASSWORD for key in ("key", "keystore", "truststore")},
            }
            started.append(flink.Cluster(version, tmp_path_factory.mktemp("tls"), config=config, slots=0, tls=context))
            stack.callback(started[-1].start().stop)
        yield {cluster.version: cluster.wait_ready().url for cluster in started}


@pytest.mark.parametrize("kind", STORE_KINDS)
def test_flink_with_mutual_tls_is_reached_with_keytool_stores(
    mutual_tls_urls, flink_identity, gateway_identity, version, kind, tmp_path
):
    tls = {
        "truststore": flink_identity.setting(flink_identity.truststore(kind)),
        "keystore": gateway_identity.setting(gateway_identity.keystore(kind)),
    }
    with Gateway(tmp_path, {"clusters": {"secure": {"url": mutual_tls_urls[version], "tls": tls}}}) as gateway:
        api = gateway.cluster("secure")

        assert api.get("/config").ok()["flink-version"] == version
        jar = flink.upload_jar(api, flink.job_jar(version))
        assert jar in [file["id"] for file in api.get("/jars").ok()["files"]]
        assert f"Version: {version}" in api.get("/jobmanager/log").text
        assert PASSWORD not in gateway.log()


@pytest.mark.parametrize("mistake", ["no client certificate", "wrong truststore", "plain HTTP"])
def test_a_tls_mistake_is_answered_with_the_setting_that_fixes_it(
    mutual_tls_urls, flink_identity, gateway_identity, version, mistake, tmp_path
):
    url = mutual_tls_urls[version]
    keystore = gateway_identity.setting(gateway_identity.keystore())
    right, wrong = (identity.setting(identity.truststore()) for identity in (flink_identity, gateway_identity))
    entry, fix = {
        "no client certificate": ({"url": url, "tls": {"truststore": right}}, "keystore"),
        "wrong truststore": ({"url": url, "tls": {"truststore": wrong, "keystore": keystore}}, "truststore"),
        "plain HTTP": ({"url": url.replace("https", "http")}, "https"),
    }[mistake]
    with Gateway(tmp_path, {"clusters": {"secure": entry}}) as gateway:
        reply = gateway.cluster("secure").get("/config")

    assert reply.status == 503, reply
    assert fix in reply.json()["errors"][0]


@pytest.mark.parametrize("curve", ["secp256r1", "secp521r1"])
def test_flink_is_reached_with_ec_keys_on_both_sides(curve, tmp_path):
    identity = Identity(tmp_path, "flink", key=f"EC -groupname {curve}")
    context = ssl.create_default_context(cafile=identity.certificate)
    context.check_hostname = False
    context.load_cert_chain(identity.pem())
    config = {
        "security.ssl.rest.enabled": True,
        "security.ssl.rest.authentication-enabled": True,
        "security.ssl.algorithms": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        **{f"security.ssl.rest.{store}": str(identity.keystore()) for store in ("keystore", "truststore")},
        **{f"security.ssl.rest.{key}-password": PASSWORD for key in ("key", "keystore", "truststore")},
    }
    cluster = flink.Cluster("2.3.0", tmp_path / "flink", config=config, slots=0, tls=context)
    with ExitStack() as stack:
        stack.callback(cluster.start().stop)
        tls = dict.fromkeys(["keystore", "truststore"], identity.setting(identity.keystore()))
        with Gateway(tmp_path, {"clusters": {"secure": {"url": cluster.wait_ready().url, "tls": tls}}}) as gateway:
            assert gateway.cluster("secure").get("/config").ok()["flink-version"] == "2.3.0"


def test_the_cli_works_over_https_within_its_tokens_role(
    cluster_urls, cluster, name, version, gateway_identity, logins, tokens, tmp_path, free_slots_afterwards
):
    tls = {"keystore": gateway_identity.setting(gateway_identity.keystore())}
    trust = {
        "security.ssl.rest.truststore": str(gateway_identity.truststore()),
        "security.ssl.rest.truststore-password": PASSWORD,
    }
    with Gateway(tmp_path, {"clusters": cluster_urls, "tls": tls, "auth": logins}) as gateway:

        def cli(token, action, *arguments, check=True):
            header = {"FLINK_REST_CLIENT_HEADERS": f"Authorization:Bearer {token}"}
            address = gateway.cluster(name).base
            return flink.cli(version, action, "-m", address, *arguments, config=trust, env=header, check=check)

        assert gateway.url.startswith("https://")
        submitted = cli(tokens["admin"], "run", "--detached", flink.job_jar(version), "over-https")
        job = submitted.stdout.partition("JobID ")[2][:32]
        flink.wait_for_state(cluster.api, job, "RUNNING")
        assert job in cli(tokens["viewer"], "list").stdout

        for token, explanation in [("not-a-token", "token"), (tokens["viewer"], "editor")]:
            refused = cli(token, "cancel", job, check=False)
            assert refused.returncode != 0
            assert explanation in refused.stderr
        assert flink.job_states(cluster.api)[job] == "RUNNING"

        cli(tokens["editor"], "cancel", job)
        flink.wait_for_state(cluster.api, job, "CANCELED")
        assert not any(token in gateway.log() for token in tokens.values())


def test_the_operators_client_speaks_tls_to_a_sidecar_that_has_the_operators_own_stores(
    mutual_tls_urls, flink_identity, gateway_identity, tmp_path
):
    version = "1.20.5"
    keystore = gateway_identity.keystore("JKS")
    tls = {
        "truststore": flink_identity.setting(flink_identity.truststore("JKS")),
        "keystore": gateway_identity.setting(keystore),
    }
    sidecar = {
        "tls": {"keystore": tls["keystore"]},
        "defaults": {"tls": tls},
        "clusters": {"orders.prod": {"url": mutual_tls_urls[version]}},
    }
    client = {
        "security.ssl.rest.enabled": True,
        "security.ssl.rest.authentication-enabled": True,
        "security.ssl.rest.keystore": str(keystore),
        "security.ssl.rest.truststore": str(gateway_identity.truststore("JKS")),
        **{f"security.ssl.rest.{key}-password": PASSWORD for key in ("key", "keystore", "truststore")},
    }
    calls = ["config", f"upload={flink.job_jar(version)}"]
    with Gateway(tmp_path, sidecar) as gateway:
        outcomes = flink.operator_calls(
            version, "orders-rest.prod", gateway.port, calls, resolve_to="127.0.0.1", config=client
        )

    assert [outcome.message for outcome in outcomes] == [None, None]
    assert outcomes[0].value == version
