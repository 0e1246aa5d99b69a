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
    let held = gateway.wait_for_log("jobs/held");
    let queued = gateway.wait_for_log("jobs/queued");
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
    let flink = Flink::echo();
    let collector = Flink::start(|_, peer| peer.stall());
    let gateway = Gateway::before(
        &flink,
        &format!("tracing: {{otlp_endpoint: 'http://{}'}}", collector.address),
    );
    let parent = format!("00-{TRACE}-b7ad6b7169203331-01");
    let mut client = gateway.connect();
    let text = request(
        "GET /clusters/a/jobs",
        &[&format!("traceparent: {parent}")],
        "",
    );
    // More than the queue holds.
    (0..3000).for_each(|_| assert_eq!(client.exchange(&text).unwrap().status(), 200));
    let passed_on = flink.seen()[0].header("traceparent").unwrap().to_owned();
    assert!(passed_on.starts_with(&format!("00-{TRACE}-")) && passed_on != parent);
    wait_until("a batch has come", || collector.count("/v1/traces") > 0);
}

/// What a collector with a host name has received of one request, once the gateway has exited.
fn exported_with(variables: &[(&str, &str)]) -> String {
    let flink = Flink::echo();
    let collector = Flink::start_at(([127, 0, 0, 1], 0).into(), None, |_, peer| {
        peer.respond(200, &[], "")
    });
    let folder = Folder::with(&[]);
    folder.configure(&format!(
        "clusters: {{a: {{url: '{}'}}}}\nlog: {{access: true}}\n\
         tracing: {{otlp_endpoint: 'http://localhost:{}'}}",
        flink.address,
        collector.address.port()
    ));
    let mut command = program();
    // No batch is due before the exit.
    command.env("OTEL_BSP_SCHEDULE_DELAY", "600000");
    command.envs(variables.iter().copied());
    let mut gateway = Gateway::run(command, folder);
    assert_eq!(gateway.get("/clusters/a/jobs").status(), 200);
    gateway.wait_for_log("/clusters/a/jobs");
    gateway.signal("TERM");
    assert!(gateway.wait_for_exit().success());
    collector.seen().iter().map(Message::text).collect()
}

#[test]
fn the_last_spans_reach_a_collector_with_a_host_name_after_sigterm() {
    assert!(exported_with(&[]).contains("/clusters/a/jobs"));
}

#[test]
fn the_standard_variables_name_the_service_or_turn_tracing_off() {
    let attributes = ("OTEL_RESOURCE_ATTRIBUTES", "service.name=from-attributes");
    let exported = exported_with(&[attributes, ("OTEL_SDK_DISABLED", "false")]);
    assert!(exported.contains("from-attributes"), "{exported}");

    let exported = exported_with(&[attributes, ("OTEL_SERVICE_NAME", "from-name")]);
    assert!(exported.contains("from-name") && !exported.contains("from-attributes"));

    assert_eq!(exported_with(&[("OTEL_SDK_DISABLED", "True")]), "");
}
