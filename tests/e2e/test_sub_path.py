"""The gateway at /flink/ behind a real nginx, which strips the prefix or keeps it."""

import re
import secrets
from contextlib import ExitStack

import pytest

from browser import Browser
from harness import flink
from harness.gateway import Gateway
from harness.nginx import Nginx
from harness.processes import free_port
from harness.providers import CLIENT_ID, CLIENT_SECRET, OidcProvider

NAME = "orders.shop"
PREFIX = "/flink"


@pytest.fixture(scope="module")
def job(clusters):
    cluster = clusters[NAME]
    job = cluster.run_job("under-a-path")
    yield job
    flink.cancel_job(cluster.api, job)


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def home(port):
    return f"http://localhost:{port}{PREFIX}"


@pytest.fixture(params=["stripped", "kept"])
def serve(request, cluster_urls, port, home, tmp_path):
    """Starts a gateway at `home`, with more settings. The test fails if any request leaves the prefix."""
    strips, address = request.param == "stripped", f"127.0.0.1:{free_port()}"
    config = {"listen": address, "clusters": cluster_urls, **({} if strips else {"public_url": home})}
    with ExitStack() as stack:
        ingress = stack.enter_context(Nginx.ingress(tmp_path / "nginx", port, {PREFIX: address}, strips=strips))
        yield lambda **more: stack.enter_context(Gateway(tmp_path, {**config, **more}))
        assert ingress.strays() == []


def assert_links_stay_under(browser: Browser, home: str) -> None:
    links = browser.execute_script("return [...document.links, ...document.forms].map(it => it.href ?? it.action)")
    assert links and [link for link in links if not link.startswith(f"{home}/")] == []


def wait_for_the_fleet_page(browser: Browser, home: str) -> None:
    browser.wait_for_text("Flink fleet", "ledger.bank")
    assert browser.current_url == f"{home}/"
    assert_links_stay_under(browser, home)


def test_the_fleet_page_leads_to_a_panel_and_flinks_ui_and_a_refusal_leads_back(serve, home, job, browser):
    flink.wait_for_state(serve().api, job, "RUNNING")

    browser.get(f"{home}/")
    wait_for_the_fleet_page(browser, home)
    browser.fill("q", job)
    browser.wait(lambda: len(browser.visible("a.opens")) == 1 and job in browser.current_url, "the search")
    browser.click("a.opens")
    browser.wait_for_text(f"RUNNING on {NAME}")
    assert browser.current_url.startswith(f"{home}/?")
    assert_links_stay_under(browser, home)
    browser.click("#tabs a", "Overview")
    browser.wait_for_text(job, "Cancel Job", "Parallelism: 1")
    assert browser.current_url.startswith(f"{home}/clusters/{NAME}/#/")

    browser.get(f"{home}/clusters/ledger.bank")
    browser.wait_for_text("Available Task Slots", "1.20")
    assert browser.current_url.startswith(f"{home}/clusters/ledger.bank/")

    for path in ("/clusters/nowhere", "/clusters/nowhere/jobs/overview", f"/jobs/{'0' * 32}/exceptions"):
        browser.get(home + path)
        browser.click("a", "Back to the fleet")
        wait_for_the_fleet_page(browser, home)


def test_the_prefix_typed_without_its_slash_gives_a_page_whose_links_work(serve, home, browser):
    serve()

    browser.get(home)

    browser.wait(lambda: browser.current_url == f"{home}/", "the slash")
    wait_for_the_fleet_page(browser, home)


def test_a_token_signs_in_to_the_page_that_was_asked_for_and_signs_out(serve, home, job, logins, tokens, browser):
    serve(auth={**logins, "trust_cluster_pages": True})
    wanted = f"{home}/clusters/{NAME}/#/job/running/{job}/overview"

    browser.get(wanted)
    browser.wait_for_text("Sign in")
    assert browser.current_url.startswith(f"{home}/auth/login")
    browser.sign_in_with_token(tokens["viewer"])
    browser.wait_for_text(job, "Parallelism: 1", "Signed in as token:viewer")
    assert browser.current_url == wanted
    assert_links_stay_under(browser, home)
    browser.click("#flink-gateway a", "Fleet")
    wait_for_the_fleet_page(browser, home)

    browser.get(f"{home}/clusters/{NAME}/jobmanager/log")
    browser.wait_for_text("needs the editor role")
    assert_links_stay_under(browser, home)
    browser.sign_out()
    browser.get(f"{home}/")
    browser.wait_for_text("You are signed out")

    browser.sign_in_with_token(tokens["editor"])
    wait_for_the_fleet_page(browser, home)
    browser.wait_for_text("Signed in as token:editor")


def test_a_provider_signs_in_to_the_page_that_was_asked_for(serve, home, job, browser, tmp_path):
    (tmp_path / "session.key").write_text(secrets.token_hex(32))
    (tmp_path / "oidc.secret").write_text(CLIENT_SECRET)
    wanted = f"{home}/clusters/{NAME}/#/job/running/{job}/exceptions"
    with OidcProvider(tmp_path, home) as provider:
        auth = {
            "oidc": {"issuer": provider.issuer, "client_id": CLIENT_ID, "client_secret_file": "oidc.secret"},
            "session": {"key_file": "session.key"},
            "grants": [{"subject": "group:shop", "role": "viewer", "clusters": ["*"]}],
            "trust_cluster_pages": True,
        }
        serve(auth=auth)

        browser.get(wanted)
        browser.sign_in_at(provider, user := provider.add_user(["shop"]))

        browser.wait_for_text(job, f"Signed in as user:{user}@example.com")
        assert browser.current_url == wanted
        browser.sign_out()
        browser.get(f"{home}/")
        browser.wait_for_text("You are signed out")


def test_flinks_cli_runs_a_job_on_a_cluster_and_cancels_it_by_id(serve, home, clusters):
    serve()
    cluster = clusters[NAME]
    jar = flink.job_jar(cluster.version)

    output = flink.cli(cluster.version, "run", "--detached", "-m", f"{home}/clusters/{NAME}", jar, "from-cli").stdout
    (job,) = re.findall(r"JobID (\w{32})", output)
    flink.wait_for_state(cluster.api, job, "RUNNING")
    flink.cli(cluster.version, "cancel", "-m", home, job)

    flink.wait_for_state(cluster.api, job, "CANCELED")


def test_the_prefix_without_its_slash_leads_to_signing_in_and_back(serve, home, logins, tokens, browser):
    serve(auth=logins)
    for _ in range(2):
        browser.get(home)
        browser.wait(lambda: browser.current_url.startswith(f"{home}/auth/login"), "the sign-in page")
        browser.sign_in_with_token(tokens["viewer"])
        wait_for_the_fleet_page(browser, home)
        browser.sign_out()


def test_a_link_to_flinks_ui_gives_the_page_that_says_why_not(serve, home, logins, tokens, browser):
    serve(auth=logins)
    browser.get(f"{home}/clusters/{NAME}/")
    browser.sign_in_with_token(tokens["viewer"])
    browser.wait_for_text("needs an origin of its own")
    browser.look_at("untrusted-page")


@pytest.mark.parametrize("strips", [True, False], ids=["stripped", "kept"])
def test_two_gateways_on_one_host_both_stay_signed_in(strips, cluster_urls, port, logins, tokens, browser, tmp_path):
    roles = {"/flink": "viewer", "/flink-staging": "admin"}
    addresses = {path: f"127.0.0.1:{free_port()}" for path in roles}
    with ExitStack() as stack:
        stack.enter_context(Nginx.ingress(tmp_path / "nginx", port, addresses, strips=strips))
        for path, role in roles.items():
            home = f"http://localhost:{port}{path}"
            config = {"listen": addresses[path], "clusters": cluster_urls, "auth": logins}
            stack.enter_context(Gateway(tmp_path / role, config if strips else {**config, "public_url": home}))
            browser.get(f"{home}/")
            browser.sign_in_with_token(tokens[role])

        for path, role in roles.items():
            browser.get(f"http://localhost:{port}{path}/")
            browser.wait_for_text(f"Signed in as token:{role}")
        browser.sign_out()
        browser.get(f"http://localhost:{port}/flink/")
        browser.wait_for_text("Signed in as token:viewer")


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2"])
@pytest.mark.parametrize("settings", ["", "proxy_set_header Host $host; proxy_set_header X-Forwarded-Proto $scheme;"])
def test_behind_an_nginx_that_says_little_every_link_stays_or_the_error_names_the_header(
    host, settings, cluster_urls, port, logins, tokens, browser, tmp_path
):
    home = f"http://{host}:{port}{PREFIX}"
    with Gateway(tmp_path, {"clusters": cluster_urls, "auth": logins}) as gateway:
        location = f"listen 127.0.0.2:{port}; location {PREFIX}/ {{ proxy_pass {gateway.url}/; {settings} }}"
        with Nginx.with_locations(tmp_path / "nginx", port, location) as nginx:
            browser.get(f"{home}/clusters/{NAME}/")
            assert browser.current_url.startswith(f"{home}/auth/login")
            browser.sign_in_with_token(tokens["viewer"])
            browser.wait_for_text("needs an origin of its own", "Signed in as token:viewer")
            browser.click("a", "Back to the fleet")
            wait_for_the_fleet_page(browser, home)
            assert nginx.strays() == []
