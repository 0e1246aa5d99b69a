"""What a logged-in browser can do, and what a cluster's pages can do with its session."""

import pytest

from harness import flink
from harness.gateway import Gateway
from harness.jobmanager import JobManager
from harness.processes import free_port, run

# Tries every way that a page has of making its visitor's browser cancel a job, or of reading about it.
MEDDLING_PAGE = """<!doctype html><body>waiting<script>
const attempts = JOB_URLS.flatMap(job => [
    fetch(job + "/yarn-cancel", {credentials: "include", mode: "no-cors"}),
    fetch(job + "/stop", {credentials: "include", mode: "no-cors", method: "POST", body: "{}"}),
    fetch(job, {credentials: "include", method: "PATCH"}),
    fetch(job + "/status", {credentials: "include"}).then(reply => reply.text()).then(text => document.body.append(text)),
    fetch(new URL("/auth/logout", job), {credentials: "include", mode: "no-cors", method: "POST"}),
    ...["img", "iframe"].map(tag => new Promise(done => document.body.append(
        Object.assign(document.createElement(tag), {src: job + "/yarn-cancel", onload: done, onerror: done})))),
]);
attempts.push(navigator.serviceWorker.register("/worker.js").catch(error => document.body.append(error.message)));
const cookies = document.cookie;
for (const name of ["", location.port].flatMap(port => [`flink${port}-session`, `flink${port}-session0`])) {
    const domain = location.hostname.replace(/^[^.]*./, "");
    for (const prefix of ["", "__Host-"]) document.cookie = `${prefix}${name}=planted; Domain=${domain}; Path=/; Secure`;
}
Promise.allSettled(attempts).then(() => document.body.append(" script finished"));
</script>"""


def origin(gateway: Gateway, cluster: str) -> str:
    return f"http://{cluster}.localhost:{gateway.port}"


@pytest.mark.parametrize("shared_origin", [False, True], ids=["own origins", "trusted pages"])
def test_a_viewer_can_browse_and_reads_why_a_cancel_or_a_log_is_refused(
    cluster_urls, cluster, name, version, job, logins, tokens, browser, shared_origin, tmp_path
):
    auth = {**logins, "trust_cluster_pages": shared_origin}
    with Gateway(tmp_path, {"clusters": cluster_urls, "auth": auth}) as gateway:
        front_door = f"http://localhost:{gateway.port}"
        home = f"{front_door}/clusters/{name}" if shared_origin else origin(gateway, name)

        browser.get(f"{gateway.url}/clusters/{name}/")
        browser.sign_in_with_token(tokens["viewer"])
        browser.wait_for_text("Available Task Slots", version, "Signed in as token:viewer")
        assert browser.current_url.startswith(f"{home}/")
        browser.get(f"{home}/#/job/running/{job}/overview")
        browser.wait_for_text(job, "Pause", "RUNNING")
        assert gateway.metric("flink_gateway_rejections_total", reason="forbidden") == 0

        browser.click("a, button", "Cancel Job")
        browser.click(".ant-popover button.ant-btn-primary")

        refusal = f"token:viewer has the viewer role on cluster {name}, and this request needs the editor role; ask"
        browser.wait_for_text(refusal)
        browser.screenshot(f"viewer-refused-{version}")
        assert flink.job_states(cluster.api)[job] == "RUNNING"

        browser.get(f"{home}/?again#/job-manager/logs")
        browser.wait_for_text(refusal)
        browser.screenshot(f"viewer-refused-log-{version}")


class TestAPageFromOneClusterCannotActOnAnother:
    @pytest.fixture
    def version(self):
        """The browser and the gateway decide this; the victim's version plays no part."""
        return flink.VERSIONS[0]

    @pytest.fixture
    def job_urls(self):
        """Where the page will aim. Filled in once the gateway has a port."""
        return []

    @pytest.fixture
    def config(self, cluster_urls, logins, job_urls):
        def respond(exchange):
            # In its own frames the page would multiply.
            is_quiet = "/jobs/" in exchange.target or exchange.target.endswith("?quiet")
            page = "<body>quiet" if is_quiet else MEDDLING_PAGE.replace("JOB_URLS", repr(job_urls))
            exchange.respond(page, headers={"content-type": "text/html"})

        with JobManager(respond=respond) as meddler:
            yield {"clusters": {**cluster_urls, "meddler.shop": {"url": meddler.url}}, "auth": logins}

    @pytest.fixture(params=["port-forward", "one wildcard certificate"])
    def origins(self, request, config, name, browser, tmp_path):
        """The gateway's, the victim's and the meddler's. With the certificate all three are one site, over HTTP/2."""
        port = free_port()
        config["listen"] = f"127.0.0.1:{port}"
        if request.param == "port-forward":
            return [f"http://{host}localhost:{port}" for host in ("", f"{name}.", "meddler.shop.")]
        key, certificate = tmp_path / "tls.key", tmp_path / "tls.crt"
        names = ["-subj", "/CN=gateway", "-addext", "subjectAltName=DNS:flink.localhost,DNS:*.flink.localhost"]
        run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", certificate, *names])
        config["tls"] = {"cert_file": certificate, "key_file": key}
        config["public_url"] = f"https://flink.localhost:{port}"
        config["host_template"] = "{id}--{namespace}.flink.localhost"
        return [f"https://{host}flink.localhost:{port}" for host in ("", f"{name.replace('.', '--')}.", "meddler--shop.")]

    def test_from_an_origin_of_its_own(self, config, origins, job_urls, cluster, name, job, tokens, browser, tmp_path):
        front_door, victim, meddler = origins
        with Gateway(tmp_path, config) as gateway:
            bases = [victim, front_door, f"{front_door}/clusters/{name}", meddler, f"{meddler}/clusters/{name}"]
            job_urls += [f"{base}/jobs/{job}" for base in bases]
            browser.get(f"{victim}/config")
            browser.sign_in_with_token(tokens["admin"])

            browser.get(f"{front_door}/clusters/meddler.shop/")
            browser.wait_for_text("script finished")
            assert '"RUNNING"' not in browser.text()
            # Chromium itself may refuse a service worker to a certificate that it was only told to overlook.
            assert "response code (403)" in browser.text() or "tls" in config
            assert browser.execute_script("return cookies") == ""
            browser.execute_script("location = arguments[0]", f"{victim}/jobs/{job}/yarn-cancel")
            browser.wait_for_text("a page from another site may only read")

            # Nor may the way back from signing in pass for the user's own click.
            for door, path in ((victim, ""), (front_door, f"/clusters/{name}")):
                browser.get(f"{meddler}/?quiet")
                browser.execute_script("location = arguments[0]", f"{door}/auth/login?to={path}/jobs/{job}/yarn-cancel")
                browser.wait(lambda: browser.current_url.startswith(door) and "Signed in" in browser.text(), door)

            assert gateway.metric("flink_gateway_rejections_total", reason="cross-site") > 0
            assert flink.job_states(cluster.api)[job] == "RUNNING"

            # The session was good all along: from the victim's own origin, the same call works.
            browser.get(f"{victim}/config")
            assert browser.status_of(f"/jobs/{job}/yarn-cancel") == 202
            flink.wait_for_state(cluster.api, job, "CANCELED")

            browser.get(f"{meddler}/?quiet")
            browser.sign_out()
            browser.get(f"{victim}/config")
            browser.wait_for_text("You are signed out")

    def test_from_the_shared_origin(self, config, job_urls, cluster, name, job, tokens, browser, tmp_path):
        # An address that has no names under it, as a single host name would be.
        with Gateway(tmp_path, {**config, "listen": f"127.0.0.2:{free_port()}"}) as gateway:
            job_urls += [f"{gateway.url}/jobs/{job}", f"{gateway.url}/clusters/{name}/jobs/{job}"]

            browser.get(f"{gateway.url}/clusters/meddler.shop/")
            browser.sign_in_with_token(tokens["admin"])
            browser.wait_for_text("host_template", "trust_cluster_pages")
            browser.screenshot("untrusted-page")

            # A cluster can answer any path with HTML, not only its front page.
            for path in ("index.html", "assets/page.html", "overview", "jobmanager/log"):
                browser.get(f"{gateway.url}/clusters/meddler.shop/{path}")
                assert browser.execute_script("return typeof attempts") == "undefined", path

            assert flink.job_states(cluster.api)[job] == "RUNNING"


def test_signing_in_by_address_then_out_and_back_twice_gives_ordinary_pages(cluster_urls, logins, tokens, browser, tmp_path):
    with Gateway(tmp_path, {"clusters": cluster_urls, "auth": logins}) as gateway:
        browser.get(f"{gateway.url}/")
        browser.sign_in_with_token(tokens["viewer"])
        browser.sign_out()
        for _ in range(2):
            browser.back()
            browser.wait_for_text("You are signed out")


def test_the_bars_sign_in_keeps_the_page_and_the_bar_keeps_to_a_collapsed_menu(
    cluster_urls, name, logins, tokens, browser, tmp_path
):
    with Gateway(tmp_path, {"clusters": cluster_urls, "auth": {**logins, "anonymous": "viewer"}}) as gateway:
        link = f"{origin(gateway, name)}/#/job/completed"
        browser.get(link)
        browser.click("#flink-gateway a", "Sign in")
        browser.sign_in_with_token(tokens["editor"])
        browser.wait_for_text("Signed in as token:editor", "Completed Jobs")
        assert browser.current_url == link

        browser.click(".trigger")
        right_of = "return document.querySelector(arguments[0]).getBoundingClientRect().right"
        browser.wait(lambda: browser.execute_script(right_of, "nz-sider") <= 80, "the menu to collapse")
        assert browser.execute_script(right_of, "#flink-gateway") <= 80
        browser.screenshot(f"bar-collapsed-{name}")


def test_a_refused_link_opens_once_someone_with_the_right_signs_in_in_another_tab(
    cluster_urls, logins, tokens, browser, tmp_path
):
    logins["grants"] = [{"subject": "token:admin", "role": "admin", "clusters": ["*"]}]
    with Gateway(tmp_path, {"clusters": cluster_urls, "auth": logins}) as gateway:
        link = f"{origin(gateway, 'orders.shop')}/#/job/completed"
        browser.get(link)
        browser.fill("token", tokens["viewer"])
        browser.click("#with-token button")
        browser.wait_for_text("This is not allowed")
        refused_tab = browser.current_window_handle

        browser.switch_to.new_window("window")
        browser.get(f"http://localhost:{gateway.port}/")
        browser.sign_out()
        browser.sign_in_with_token(tokens["admin"])
        browser.switch_to.window(refused_tab)
        browser.wait_for_text("Completed Jobs", "Signed in as token:admin")
        assert browser.current_url == link
