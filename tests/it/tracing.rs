//! Where a call's time went. `scripts/e2e` has a real receiver of spans.

use std::thread::sleep;
use std::time::Duration;

use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

#[test]
fn the_access_log_tells_the_wait_for_a_connection_from_the_wait_for_flink() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::before(
        &flink,
        "log: {access: true}\ndefaults: {max_connections: 1}",
    );
    let _held = gateway.begin("GET /clusters/a/jobs/held");
    wait_until("it has arrived", || flink.heads() == 1);
    let _queued = gateway.begin("GET /clusters/a/jobs/queued");
    gateway.wait_for_metric("upstream_queued", 1);
    sleep(Duration::from_millis(100));
    gate.open();
    let (held, queued) = (
        gateway.wait_for_log("jobs/held"),
        gateway.wait_for_log("jobs/queued"),
    );
    assert!(
        held["flink_ms"].as_f64() > Some(100.0) && held["connect_ms"].as_f64() > Some(0.0),
        "{held}"
    );
    assert!(queued["queued_ms"].as_f64() > Some(100.0), "{queued}");
    for line in [held, queued] {
        let parts: f64 = ["queued_ms", "connect_ms", "flink_ms"]
            .iter()
            .map(|key| line[key].as_f64().unwrap())
            .sum();
        assert!(
            parts <= line["ms"].as_f64().unwrap() && line["upstream"] == flink.address.to_string(),
            "{line}"
        );
    }
}

#[test]
fn a_span_continues_the_callers_trace_and_a_collector_that_hangs_costs_no_request() {
    let (flink, collector) = (Flink::echo(), Flink::start(|_, peer| peer.stall()));
    let gateway = Gateway::before(
        &flink,
        &format!("tracing: {{otlp_endpoint: 'http://{}'}}", collector.address),
    );
    let parent = format!("00-{TRACE}-b7ad6b7169203331-01");
    let (mut client, text) = (
        gateway.connect(),
        request(
            "GET /clusters/a/jobs",
            &[&format!("traceparent: {parent}")],
            "",
        ),
    );
    // More than the queue holds.
    (0..3000).for_each(|_| assert_eq!(client.exchange(&text).unwrap().status(), 200));
    let passed_on = flink.seen()[0].header("traceparent").unwrap().to_owned();
    assert!(passed_on.starts_with(&format!("00-{TRACE}-")) && passed_on != parent);
    wait_until("a batch has come", || collector.count("/v1/traces") > 0);
}
