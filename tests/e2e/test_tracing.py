"""A call through a hub and a site to real Flink, as a real OTLP receiver and the access logs tell it."""

import secrets
import signal
from contextlib import ExitStack

import pytest

from harness import flink
from harness.collector import Collector, Span
from harness.gateway import Gateway
from harness.logs import JSON, wait_for_line
from harness.processes import free_port, wait_until

CALLER = "00f067aa0ba902b7"
PHASES = ("queued_ms", "connect_ms", "flink_ms")


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    with Collector(tmp_path_factory.mktemp("collector")) as started:
        yield started


@pytest.fixture(scope="module")
def gateways(collector, cluster_urls, tmp_path_factory):
    with ExitStack() as stack:

        def start(name: str, config: dict) -> Gateway:
            config = {**config, "tracing": {"otlp_endpoint": collector.url}, "fleet": {"poll_interval": "1s"}}
            env = {"OTEL_BSP_SCHEDULE_DELAY": "100", "OTEL_SERVICE_NAME": name}
            folder = tmp_path_factory.mktemp(name)
            return stack.enter_context(Gateway(folder, config, arguments=["--access-log", *JSON], env=env))

        site = start("site", {"clusters": {**cluster_urls, "down.web": {"url": f"127.0.0.1:{free_port()}"}}})
        hub = start("hub", {"sites": {"eu": {"url": site.url}}})
        wait_until(lambda: hub.cluster("orders.shop.eu").get("/config").status == 200, "the hub to know the site")
        yield hub, site


def new_trace(flags: str = "01") -> tuple[str, dict[str, str]]:
    trace = secrets.token_hex(16)
    return trace, {"traceparent": f"00-{trace}-{CALLER}-{flags}"}


def spans_of_hub_and_site(collector: Collector, trace: str) -> list[Span]:
    wait_until(lambda: len(collector.spans(trace)) >= 2, "both spans")
    spans = sorted(collector.spans(trace), key=lambda span: span.resource["service.name"])
    assert [span.resource["service.name"] for span in spans] == ["hub", "site"]
    return spans


def test_spans_continue_the_callers_trace_and_agree_with_the_access_logs(gateways, collector, clusters, run_job):
    (hub, site) = gateways
    cluster = clusters["orders.shop"]
    (trace, headers) = new_trace()
    job = run_job(cluster, "traced")
    flink.wait_for_state(hub.api, job, "RUNNING")

    reply = hub.api.get(f"/jobs/{job}/exceptions", headers)

    assert reply.status == 200
    at_hub, at_site = spans_of_hub_and_site(collector, trace)
    assert (at_hub.parent, at_site.parent) == (CALLER, at_hub.id)
    for gateway, span, name, prefix, upstream in [
        (hub, at_hub, "orders.shop.eu", "", site.address),
        (site, at_site, "orders.shop", "/clusters/orders.shop", f"127.0.0.1:{cluster.port}"),
    ]:
        line = wait_for_line(gateway, "access", trace_id=trace)
        assert (line["cluster"], line["upstream"]) == (name, upstream)
        assert line["flink_ms"] > 0 and sum(line[phase] for phase in PHASES) <= line["ms"] + 0.5
        assert (span.name, span.kind, span.is_error) == (line["operation"], "SPAN_KIND_SERVER", False)
        assert span.attributes == {
            "http.request.method": "GET",
            "http.response.status_code": 200,
            "url.path": f"{prefix}/jobs/{job}/exceptions",
            "client.address": "127.0.0.1",
            "flink.outcome": line["outcome"],
            "flink.cluster": name,
            "flink.job": job,
            "flink.request_id": reply.headers["x-request-id"],
            "flink.upstream": upstream,
            **{f"flink.{phase}": line[phase] for phase in PHASES},
        }


def test_a_call_with_no_traceparent_begins_a_trace_and_its_failure_marks_both_spans(gateways, collector):
    hub, _ = gateways

    reply = hub.cluster("down.web.eu").get("/overview")

    assert reply.status == 503
    trace = wait_for_line(hub, "access", request_id=reply.headers["x-request-id"])["trace_id"]
    at_hub, at_site = spans_of_hub_and_site(collector, trace)
    assert (at_hub.parent, at_site.parent) == ("", at_hub.id)
    assert at_hub.is_error and at_site.is_error
    assert at_site.attributes["flink.outcome"] == "unreachable"


def test_a_trace_that_its_caller_does_not_sample_gets_no_spans(gateways, collector):
    api = gateways[0].cluster("orders.shop.eu")
    (unsampled, first) = new_trace("00")
    (sampled, second) = new_trace()

    api.get("/config", first).ok()
    api.get("/config", second).ok()

    spans_of_hub_and_site(collector, sampled)
    assert collector.spans(unsampled) == []


def test_a_collector_that_hangs_or_is_gone_costs_no_request_and_gets_spans_once_it_is_back(gateways, collector):
    hub, _ = gateways
    api = hub.cluster("orders.shop.eu")

    def is_reported() -> bool:
        api.get("/config").ok()
        return "spans cannot be exported" in hub.log()

    collector.process.signal(signal.SIGSTOP)
    try:
        assert {api.get("/config").status for _ in range(100)} == {200}
        collector.process.kill()
        wait_until(is_reported, "the warning")
        assert {api.get("/config").status for _ in range(100)} == {200}
    finally:
        collector.process.kill()
        collector.start()

    trace, headers = new_trace()
    api.get("/config", headers).ok()
    spans_of_hub_and_site(collector, trace)
