"""What a logged-in browser can do, and what a cluster's pages can do with its login."""

import pytest

from harness import flink
from harness.gateway import Gateway
from harness.standin import StandIn

OWN_ORIGINS = {"host_template": "{cluster}.localhost"}

# Tries every way that a page has of making its visitor's browser cancel a job, or of reading about it.
MEDDLING_PAGE = """<!doctype html><body>waiting<script>
const attempts = JOB_URLS.flatMap(job => [
    fetch(job + "/yarn-cancel", {credentials: "include", mode: "no-cors"}),
    fetch(job + "/stop", {credentials: "include", mode: "no-cors", method: "POST", body: "{}"}),
    fetch(job, {credentials: "include", method: "PATCH"}),
    fetch(job + "/status", {credentials: "include"}).then(reply => reply.text()).then(text => document.body.append(text)),
    ...["img", "iframe"].map(tag => new Promise(done => document.body.append(
        Object.assign(document.createElement(tag), {src: job + "/yarn-cancel", onload: done, onerror: done})))),
]);
Promise.allSettled(attempts).then(() => document.body.append(" script finished"));
</script>"""


def origin(gateway: Gateway, cluster: str) -> str:
    return f"http://{cluster}.localhost:{gateway.port}"


@pytest.mark.parametrize("shared_origin", [False, True], ids=["own origins", "trusted pages"])
def test_a_viewer_can_browse_but_the_cancel_button_fails(
    cluster_urls, cluster, name, version, job, logins, tokens, browser, shared_origin, tmp_path
):
    config = {"auth": {**logins, "trust_cluster_pages": True}} if shared_origin else {"auth": logins, **OWN_ORIGINS}
    with Gateway(tmp_path, {"clusters": cluster_urls, **config}) as gateway:
        front_door = f"http://localhost:{gateway.port}"
        home = f"{front_door}/clusters/{name}" if shared_origin else origin(gateway, name)
        browser.log_in(f"{front_door}/", tokens["viewer"])
        browser.log_in(f"{home}/config", tokens["viewer"])

        browser.get(f"{front_door}/clusters/{name}/")
        browser.wait_for_text("Available Task Slots", version)
        assert browser.current_url.startswith(f"{home}/")
        browser.get(f"{home}/#/job/running/{job}/overview")
        browser.wait_for_text(job, "Pause", "RUNNING")
        assert gateway.metric("flink_gateway_rejections_total", reason="forbidden") == 0

        browser.click("a, button", "Cancel Job")
        browser.click(".ant-popover button.ant-btn-primary")

        browser.wait_for_text("editor")
        browser.screenshot(f"viewer-refused-{version}")
        assert flink.job_states(cluster.api)[job] == "RUNNING"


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
        with StandIn(lambda _: MEDDLING_PAGE.replace("JOB_URLS", repr(job_urls))) as meddler:
            yield {"clusters": {**cluster_urls, "meddler.shop": {"url": meddler.url}}, "auth": logins}

    def test_from_an_origin_of_its_own(self, config, job_urls, cluster, name, job, tokens, browser, tmp_path):
        with Gateway(tmp_path, {**config, **OWN_ORIGINS}) as gateway:
            front_door, victim, meddler = (
                f"http://localhost:{gateway.port}",
                origin(gateway, name),
                origin(gateway, "meddler.shop"),
            )
            bases = [victim, front_door, f"{front_door}/clusters/{name}", meddler, f"{meddler}/clusters/{name}"]
            job_urls += [f"{base}/jobs/{job}" for base in bases]
            for url in (f"{front_door}/", f"{victim}/config", f"{meddler}/config"):
                browser.log_in(url, tokens["admin"])

            browser.get(f"{front_door}/clusters/meddler.shop/")
            browser.wait_for_text("script finished")
            assert '"RUNNING"' not in browser.text()
            browser.execute_script("location = arguments[0]", f"{victim}/jobs/{job}/yarn-cancel")
            browser.wait_for_text('"errors"')

            assert gateway.metric("flink_gateway_rejections_total", reason="cross-site") > 0
            assert flink.job_states(cluster.api)[job] == "RUNNING"

            # The login was good all along: from the victim's own origin, the same call works.
            browser.get(f"{victim}/config")
            browser.execute_script("return fetch(arguments[0]).then(reply => reply.status)", f"/jobs/{job}/yarn-cancel")
            flink.wait_for_state(cluster.api, job, "CANCELED")

    def test_from_the_shared_origin(self, config, job_urls, cluster, name, job, tokens, browser, tmp_path):
        with Gateway(tmp_path, config) as gateway:
            job_urls += [f"{gateway.url}/jobs/{job}", f"{gateway.url}/clusters/{name}/jobs/{job}"]
            browser.log_in(f"{gateway.url}/", tokens["admin"])

            browser.get(f"{gateway.url}/clusters/meddler.shop/")
            browser.wait_for_text("host_template", "trust_cluster_pages")
            browser.screenshot("untrusted-page")

            # A cluster can answer any path with HTML, not only its front page.
            for path in ("index.html", "assets/page.html", "overview", "jobmanager/log"):
                browser.get(f"{gateway.url}/clusters/meddler.shop/{path}")
                assert browser.execute_script("return typeof attempts") == "undefined", path

            assert flink.job_states(cluster.api)[job] == "RUNNING"
