"""Signing in at two real providers, in Chromium, through two replicas that take turns request by request."""

import secrets
import uuid
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from harness import flink
from harness.balancer import balancer
from harness.gateway import Gateway
from harness.http import Client
from harness.processes import free_port, wait_until
from harness.providers import CLIENT_ID, CLIENT_SECRET, Keycloak, OidcProvider

PORT = free_port()
HOME, SHOP, BANK = (f"http://{host}localhost:{PORT}" for host in ("", "orders.shop.", "ledger.bank."))
MANY_GROUPS = [str(uuid.uuid4()) for _ in range(299)]
GRANTS = [
    {"subject": "group:shop", "role": "editor", "clusters": ["*.shop"]},
    {"subject": "group:everyone", "role": "viewer", "clusters": ["*"]},
    {"subject": "jwt:ci:*", "role": "admin", "clusters": ["*.shop"]},
]


@pytest.fixture(scope="module")
def keycloak(tmp_path_factory):
    with Keycloak(tmp_path_factory.mktemp("keycloak"), [HOME], ["shop", "everyone", *MANY_GROUPS]) as started:
        yield started


@pytest.fixture
def oidc_provider(tmp_path):
    with OidcProvider(tmp_path, HOME) as started:
        yield started


@pytest.fixture(params=["keycloak", "oidc_provider"])
def provider(request):
    return request.getfixturevalue(request.param)


@dataclass
class Site:
    replicas: list[Gateway]
    urls: list[str]

    def configure(self, config):
        series = "flink_gateway_config_reloads_total"
        for replica in self.replicas:
            before = replica.metric(series, result="success")
            replica.write_config(config)
            wait_until(lambda: replica.metric(series, result="success") > before, "the reload")

    def log(self):
        return "".join(replica.log() for replica in self.replicas)


@pytest.fixture
def config(provider, cluster_urls, tmp_path):
    (tmp_path / "session.key").write_text(secrets.token_hex(32))
    (tmp_path / "oidc.secret").write_text(CLIENT_SECRET)
    auth = {
        "oidc": {"issuer": provider.issuer, "client_id": CLIENT_ID, "client_secret_file": tmp_path / "oidc.secret"},
        "session": {"key_file": tmp_path / "session.key"},
        "jwt": [{"name": "ci", "issuer": provider.issuer, "audience": "flink-rest-gateway"}],
        "grants": GRANTS,
    }
    return {"clusters": cluster_urls, "auth": auth, "reload_interval": "200ms"}


@pytest.fixture
def site(config, tmp_path):
    with ExitStack() as stack:
        replicas = [stack.enter_context(Gateway(tmp_path / name, config)) for name in ("one", "two")]
        yield Site(replicas, stack.enter_context(balancer(PORT, [replica.api for replica in replicas])))


def only(name):
    return pytest.mark.parametrize("provider", [name], indirect=True)


def test_one_sign_in_lands_on_the_job_and_one_sign_out_ends_it_everywhere(site, provider, clusters, run_job, browser):
    job, user = run_job(clusters["orders.shop"], "idle"), provider.add_user(["shop", "everyone"])
    wanted = f"{SHOP}/#/job/running/{job}/exceptions"

    browser.get(wanted)
    browser.sign_in_at(provider, user)
    browser.wait_for_text(job, "Cancel Job", f"Signed in as user:{user}@example.com")
    assert browser.current_url == wanted
    assert browser.status_of("/jobmanager/config") == 200

    first_tab = browser.current_window_handle
    browser.switch_to.new_window("tab")
    browser.get(f"{HOME}/clusters/ledger.bank/")
    browser.wait_for_text("Available Task Slots", user)
    assert browser.status_of("/jobmanager/config") == 403
    browser.sign_out()
    browser.look_at("signed-out")

    # The other tab notices, and does not sign in again by itself although the provider still knows the user.
    browser.switch_to.window(first_tab)
    browser.wait_for_text("You are signed out")
    cookies = browser.execute_cdp_cmd("Storage.getCookies", {})["cookies"]
    assert [cookie for cookie in cookies if "flink" in cookie["name"] and "session" in cookie["name"]] == []

    callback = next(url for url in site.urls if url.startswith(f"{HOME}/auth/callback"))
    browser.get(callback)
    browser.wait_for_text("You are signed out")
    browser.get(f"{HOME}/whoami")
    browser.wait_for_text("You are signed out")
    assert all(f'who="user:{user}@example.com" operation="{what}"' in site.log() for what in ("sign_in", "sign_out"))


def test_a_user_with_300_groups_signs_in_gets_a_new_grant_and_is_out_once_disabled(site, config, provider, browser):
    user = provider.add_user([*MANY_GROUPS, "shop"])
    browser.get(f"{HOME}/")
    browser.sign_in_at(provider, user)
    browser.wait_for_text(user, "orders.shop")
    browser.get(f"{BANK}/overview")
    browser.wait_for_text(f"Signed in as user:{user}", "has no role on this cluster", "ask whoever runs the gateway")
    browser.look_at("refused")

    config["auth"]["grants"] = [*GRANTS, {"subject": f"group:{MANY_GROUPS[7]}", "role": "viewer", "clusters": "*.bank"}]
    site.configure(config)
    browser.wait(lambda: browser.get(f"{BANK}/overview") or "flink-version" in browser.text(), "the new grant")
    browser.get(f"{HOME}/auth/logout")
    browser.wait_for_text("editor on *.shop", "viewer on *.bank")
    browser.look_at("sign-out")

    config["auth"]["oidc"]["recheck_interval"] = "1s"
    site.configure(config)
    browser.get(f"{HOME}/whoami")
    browser.wait_for_text(user)
    provider.disable(user)
    browser.wait(lambda: browser.status_of("/whoami") == 401, "the session to end")


@only("keycloak")
def test_after_a_sign_out_a_copied_cookie_ends_and_someone_else_can_sign_in(site, config, provider, browser):
    browser.get(f"{HOME}/overview")
    browser.sign_in_at(provider, provider.add_user(["shop"]))
    copied = "; ".join(f"{cookie['name']}={cookie['value']}" for cookie in browser.get_cookies())
    copy = {"Host": HOME.removeprefix("http://"), "Cookie": copied}
    assert site.replicas[0].api.get("/overview", copy).status == 200

    browser.get(f"{HOME}/")
    browser.sign_out()
    config["auth"]["oidc"]["recheck_interval"] = "1s"
    site.configure(config)
    wait_until(lambda: site.replicas[0].api.get("/overview", copy).status == 401, "the copy to end")

    browser.click("#provider button")
    browser.sign_in_at(provider, other := provider.add_user([]))
    browser.wait_for_text(f"user:{other}@example.com has no role on any cluster", "Sign out")


@only("oidc_provider")
def test_a_tampered_or_expired_cookie_and_a_provider_that_gives_no_refresh_token(site, config, provider, browser):
    browser.get(f"{SHOP}/overview")
    browser.sign_in_at(provider, user := provider.add_user(["shop"]))
    cookie = next(cookie for cookie in browser.get_cookies() if cookie["name"].endswith("session0"))
    forged = {"name": cookie["name"], "value": cookie["value"][::-1], "url": SHOP, "secure": True, "httpOnly": True}
    browser.execute_cdp_cmd("Network.setCookie", forged)
    assert browser.status_of("/overview") == 401
    browser.refresh()
    browser.wait_for_text("flink-version")

    config["auth"]["session"]["lifetime"] = "1s"
    site.configure(config)
    browser.wait(lambda: browser.status_of("/overview") == 401, "the session to expire")

    # This provider gives no refresh token, so its page passes through it every few rechecks.
    config["auth"]["session"]["lifetime"] = "1h"
    config["auth"]["oidc"]["recheck_interval"] = "2s"
    site.configure(config)
    browser.get(f"{SHOP}/#/overview")

    def passes():
        return sum("/auth/callback?code=" in url for url in site.urls)

    before = passes()
    browser.wait(lambda: passes() >= before + 2, "two passes through the provider")
    browser.wait_for_text("Available Task Slots", f"Signed in as user:{user}")

    config["auth"]["oidc"]["recheck_interval"] = "1h"
    site.configure(config)
    browser.get(f"{HOME}/auth/logout")
    provider.process.kill()
    browser.click("button", "Sign out")
    browser.wait_for_text("You are signed out")


@only("keycloak")
def test_a_program_deploys_with_a_jwt_and_the_audit_log_names_job_and_jar(site, provider, free_slots_afterwards):
    gateway, version = site.replicas[0], flink.VERSIONS[0]
    api = Client(gateway.url, {"Authorization": f"Bearer {provider.program_token()}"})

    job = flink.run_job(api.under("/clusters/orders.shop"), version, "from-ci")

    assert api.get("/clusters/ledger.bank/jobs").status == 403
    (line,) = wait_until(lambda: [line for line in gateway.log().splitlines() if job in line], "the audit line")
    assert f'who="{api.get("/whoami").ok()["subject"]}"' in line and flink.job_jar(version).name in line
