"""One hub over two sites, each with a real API server, a gateway that watches it, and real Flink."""

import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import flink, sick
from harness.gateway import Gateway
from harness.http import Client
from harness.kubernetes import DISCOVERY_RULES, REST_PORT, ApiServer, add_address
from harness.logs import JSON, wait_for_line
from harness.processes import wait_until
from harness.relay import relay

# Both sites call their cluster orders.shop. Behind it is one of the shared clusters, at a pod's address.
BEHIND = {"eu": ("orders.shop", "10.244.1.10"), "us": ("ledger.bank", "10.244.2.10")}
POLLS = {"poll_interval": "1s"}


@dataclass
class Site:
    gateway: Gateway
    cluster: flink.Cluster
    job: str
    """It makes checkpoints, and is called steady-SITE."""


@contextmanager
def start_site(name: str, folder: Path, cluster: flink.Cluster, pod: str) -> Iterator[Site]:
    token = folder / "hub.token"
    token.write_text(secrets.token_hex(16))
    auth = {
        "tokens": [{"name": "hub", "token_file": token}],
        "grants": [{"subject": "token:hub", "role": "admin", "clusters": ["*.shop"]}],
    }
    with ExitStack() as stack:
        jar = flink.upload_jar(cluster.api, sick.job_jar(cluster.version))
        arguments = {"programArgsList": [f"steady-{name}", "steady", str(folder / "cured")]}
        job = cluster.api.post(f"/jars/{jar}/run", arguments).ok()["jobid"]
        stack.callback(flink.cancel_job, cluster.api, job)

        stack.enter_context(relay((add_address(pod), REST_PORT), ("127.0.0.1", cluster.port)))
        server = stack.enter_context(ApiServer(folder))
        server.grant("gateway", DISCOVERY_RULES)
        server.add_flink("shop", "orders", pod)
        # Nothing listens at this address: what counts is whether the hub may know of the cluster.
        server.add_flink("secret", "payroll", add_address("10.244.3.10"))

        # A gateway reads a healthy job's checkpoints seldom, so its first read should find one.
        checkpoints = cluster.api.under(f"/jobs/{job}/checkpoints")
        wait_until(lambda: checkpoints.get().json().get("counts", {}).get("completed"), "a checkpoint")
        config, env = {"kubernetes": {}, "auth": auth, "fleet": POLLS}, server.env(server.token("default", "gateway"))
        yield Site(stack.enter_context(Gateway(folder, config, arguments=JSON, env=env)), cluster, job)


@pytest.fixture(scope="module")
def sites(clusters, tmp_path_factory) -> Iterator[dict[str, Site]]:
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(start_site(name, tmp_path_factory.mktemp(name), clusters[shared], pod))
            for name, (shared, pod) in BEHIND.items()
        }


@pytest.fixture
def hub(sites, logins, tokens, tmp_path) -> Iterator[Gateway]:
    """Its `api` is logged in as the admin."""
    entries = {
        name: {"url": site.gateway.url, "token_file": site.gateway.folder / "hub.token"} for name, site in sites.items()
    }
    with Gateway(tmp_path, {"sites": entries, "auth": logins, "fleet": POLLS}, arguments=JSON) as gateway:
        gateway.api = Client(gateway.url, {"Authorization": f"Bearer {tokens['admin']}"})
        for site in sites.values():
            flink.wait_for_state(gateway.api, site.job, "RUNNING")
        yield gateway


def listed(hub: Gateway, job: str) -> dict:
    (entry,) = (entry for entry in hub.api.get("/jobs/overview").ok()["jobs"] if entry["jid"] == job)
    return entry


def wait_for_a_checkpoint(hub: Gateway, job: str) -> None:
    wait_until(lambda: listed(hub, job)["health"].get("last-checkpoint"), "the hub to know of a checkpoint")


def test_the_hub_lists_what_its_token_may_see_at_each_site_with_the_jobs_health(hub, sites):
    names = {cluster["name"] for cluster in hub.api.get("/clusters").ok()["clusters"]}

    assert names == {"orders.shop.eu", "orders.shop.us"}
    assert hub.cluster("payroll.secret.eu").get("/config").headers["x-flink-gateway-error"] == "unknown-cluster"
    for name, site in sites.items():
        assert hub.cluster(f"orders.shop.{name}").get("/config").ok()["flink-version"] == site.cluster.version
        wait_for_a_checkpoint(hub, site.job)
        wait_until(lambda: listed(hub, site.job)["health"]["status"] == "ok", "the job to be known as healthy")
        assert listed(hub, site.job)["cluster"] == f"orders.shop.{name}"


@pytest.mark.parametrize(("site_name", "ending", "state"), [("eu", "stop", "FINISHED"), ("us", "cancel", "CANCELED")])
def test_flinks_cli_deploys_through_the_hub_and_both_audit_logs_name_the_caller(
    hub, sites, tokens, site_name, ending, state
):
    site, name = sites[site_name], f"orders.shop.{site_name}"
    version = site.cluster.version

    def cli(role: str, *arguments: str | Path) -> str:
        login = {"FLINK_REST_CLIENT_HEADERS": f"Authorization:Bearer {tokens[role]}"}
        return flink.cli(version, *arguments, env=login).stdout

    output = cli("admin", "run", "--detached", "-m", hub.cluster(name).base, flink.job_jar(version), "from-cli")
    (job,) = re.findall(r"JobID (\w{32})", output)
    flink.wait_for_state(hub.api, job, "RUNNING")

    listing = cli("viewer", "list", "-m", hub.address)
    assert f"{job} : from-cli (RUNNING)" in listing and all(each.job in listing for each in sites.values())
    (savepoint,) = re.findall(r"Path: file:(\S+)", cli("editor", "savepoint", "-m", hub.address, job))
    assert Path(savepoint).is_relative_to(site.cluster.folder) and Path(savepoint, "_metadata").exists()
    cli("editor", ending, "-m", hub.address, job)
    flink.wait_for_state(site.cluster.api, job, state)

    for operation, caller in [("submit", "admin"), ("savepoint", "editor"), (ending, "editor")]:
        at_hub, at_site = (
            wait_for_line(gateway, "audit", operation=operation, job=job, status=202) for gateway in (hub, site.gateway)
        )
        assert (at_hub["who"], at_hub["cluster"]) == (f"token:{caller}", name)
        assert (at_site["who"], at_site["cluster"]) == ("token:hub", "orders.shop")
        assert at_site["on_behalf_of"] == f"token:{caller}"


def test_the_hubs_page_leads_to_a_jobs_panel_and_to_flinks_ui_at_each_site(hub, sites, tokens, browser):
    home = f"http://localhost:{hub.port}/"
    browser.get(home)
    browser.sign_in_with_token(tokens["viewer"])

    for name, site in sites.items():
        wait_for_a_checkpoint(hub, site.job)
        browser.get(home)
        browser.click("a.opens", f"steady-{name}")
        browser.wait_for_text(f"RUNNING on orders.shop.{name}")
        browser.wait(lambda: browser.visible("#panel svg rect"), "the picture of its checkpoints")
        browser.screenshot("hub-panel")

        browser.click("#tabs a", "Overview")
        browser.wait_for_text(site.job, site.cluster.version, "Parallelism: 1", "Signed in as token:viewer")
        assert browser.current_url.startswith(f"http://orders.shop.{name}.localhost:{hub.port}/#/")
        assert len(browser.visible("#flink-gateway")) == 1, "the hub's bar, and not the site's too"
        assert browser.status_of("/jobmanager/log") == 403, "the caller's role holds, although the hub's token may"


def test_a_site_that_is_down_is_shown_as_such_while_the_other_works_and_then_returns(hub, sites, tokens, browser):
    lost = sites["us"]
    other = sites["eu"]
    browser.get(f"http://localhost:{hub.port}/")
    browser.sign_in_with_token(tokens["viewer"])
    browser.wait_for_text("steady-eu", "steady-us")
    assert browser.visible(".notice") == []

    lost.gateway.process.kill()
    try:
        wait_until(lambda: listed(hub, lost.job)["state"] == "RECONCILING", "its jobs to be in doubt")
        browser.wait(lambda: browser.visible("#site-us") and "RECONCILING" in browser.text(), "the notice, unasked")
        assert browser.visible("#site-eu") == []
        browser.screenshot("hub-site-down")
        phone = {"width": 390, "height": 900, "deviceScaleFactor": 1, "mobile": True}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        browser.screenshot("hub-site-down-phone", "dark")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 390

        for api in (hub.api, hub.cluster("orders.shop.us")):
            refused = api.request("PATCH", f"/jobs/{lost.job}?mode=cancel")
            assert (refused.status, list(refused.json())) == (503, ["errors"])
        assert listed(hub, other.job)["state"] == "RUNNING"
        job = flink.run_job(hub.cluster("orders.shop.eu"), other.cluster.version, "meanwhile")
        flink.cancel_job(hub.api, job)
    finally:
        lost.gateway.start().wait_ready()

    flink.wait_for_state(hub.api, lost.job, "RUNNING")
    browser.wait(lambda: not browser.visible(".notice"), "the notice to go")
