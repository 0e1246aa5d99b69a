//! HTTP/2 keeps the promises that the other modules show for HTTP/1.

use crate::repeats::FAULTS;
use crate::support::*;

fn failing(fault: fn(&mut Peer), yaml: &str) -> (Flink, Gateway) {
    let flink = Flink::start(move |_, peer| fault(peer));
    let gateway = Gateway::with_http2(&flink, yaml);
    (flink, gateway)
}

#[test]
fn requests_are_routed_by_path_or_authority_and_arrive_unchanged() {
    let flink = Flink::echo();
    let gateway = Gateway::with_http2(&flink, "");
    let mut client = gateway.http2();
    for target in [
        "/clusters/a/jobs%2Foverview?get=a%2Cb+c",
        "https://a.test/jobs%2Foverview?get=a%2Cb+c",
    ] {
        let response = client
            .open(&format!("POST {target}"), &["cookie: a=b"])
            .send("of unknown length")
            .read()
            .unwrap();
        assert_eq!(response.text(), "/jobs%2Foverview?get=a%2Cb+c");
        assert_eq!(
            ["content-length", "x-flink-gateway-cluster"].map(|name| response.header(name)),
            [Some("28"), Some("a")]
        );
        let sent = flink.take_seen().remove(0);
        assert_eq!(
            (sent.text().as_str(), sent.header("cookie")),
            ("of unknown length", None)
        );
    }
    client
        .call("GET https://evil.test/jobs")
        .refusal(403, "unknown-host");
    client
        .call("GET /clusters/gone/jobs")
        .refusal(503, "unknown-cluster");
}

#[test]
fn large_bodies_stream_both_ways_and_a_head_request_keeps_the_length() {
    let flink = Flink::start(|request, peer| match request.method() {
        "HEAD" => peer.write("HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\n"),
        _ => peer.megabytes(9),
    });
    let gateway = Gateway::with_http2(&flink, "");
    let mut client = gateway.http2();
    let upload = client
        .open("POST /clusters/a/jars/upload", &["content-length: 3000000"])
        .send(vec![b'x'; 3_000_000]);
    assert_eq!(
        (upload.read().unwrap().length, flink.seen()[0].length),
        (9_000_000, 3_000_000)
    );
    assert_eq!(
        client.call("GET /clusters/a/jobmanager/log").length,
        9_000_000
    );
    let head = client.call("HEAD /clusters/a/index.html");
    assert_eq!((head.header("content-length"), head.length), (Some("7"), 0));
}

#[test]
fn the_status_says_whether_to_repeat_and_a_mutation_is_sent_once() {
    for fault in FAULTS {
        let (flink, gateway) = failing(fault, "");
        gateway
            .http2()
            .call("POST /clusters/a/jars/x/run")
            .refusal(502, "upstream-failed");
        assert_eq!(flink.heads(), 1);
    }
    let (flink, gateway) = failing(Peer::stall, "defaults: {read_timeout: 300ms}");
    let mut client = gateway.http2();
    client
        .call("GET /clusters/a/jobs")
        .refusal(503, "upstream-timeout");
    client
        .call("PATCH /clusters/a/jobs/x")
        .refusal(504, "upstream-timeout");
    flink.stop();
    client
        .call("POST /clusters/a/jars/x/run")
        .refusal(503, "unreachable");
}

#[test]
fn a_log_that_is_cut_off_never_looks_complete() {
    for fault in &FAULTS[2..4] {
        let (_flink, gateway) = failing(*fault, "");
        assert!(
            gateway
                .http2()
                .begin("GET /clusters/a/jobmanager/log")
                .read()
                .is_err()
        );
    }
}

#[test]
fn input_past_a_limit_is_refused_with_a_body_and_never_completes() {
    let flink = Flink::echo();
    let yaml =
        "defaults: {max_upload_size: 1mb, forward_headers: x}\nclients: {stall_timeout: 300ms}";
    let gateway = Gateway::with_http2(&flink, yaml);
    let mut client = gateway.http2();
    let upload = "POST /clusters/a/jars/upload";
    client
        .open(upload, &["content-length: 1048577"])
        .read()
        .unwrap()
        .refusal(413, "body-too-large");
    client
        .open(upload, &[])
        .send(vec![0; 2 << 20])
        .read()
        .unwrap()
        .refusal(413, "body-too-large");
    client
        .open(upload, &["content-length: 10"])
        .read()
        .unwrap()
        .refusal(408, "client-timeout");
    client
        .open(upload, &[&format!("x: {}", "x".repeat(9_000))])
        .send("")
        .read()
        .unwrap()
        .refusal(431, "head-too-large");
    client
        .call(&format!("GET /clusters/a/jobs?{}", "x".repeat(4_100)))
        .refusal(414, "uri-too-long");
    assert!(flink.seen().is_empty());
}

#[test]
fn roles_hold_for_each_stream() {
    let flink = Flink::echo();
    let gateway = Gateway::with_http2(&flink, "auth: {anonymous: viewer}");
    let mut client = gateway.http2();
    assert_eq!(client.call("GET /clusters/a/jobs").status(), 200);
    client
        .call("GET /clusters/a/jobs/x/yarn-cancel")
        .refusal(403, "forbidden");
    assert_eq!(flink.heads(), 1);
}

#[test]
fn a_request_that_is_reset_while_it_waits_is_never_sent() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::with_http2(&flink, "defaults: {max_connections: 1}");
    let mut client = gateway.http2();
    let busy = client.begin("GET /clusters/a/jobs/held");
    wait_until("the connection is busy", || flink.heads() == 1);
    let run = client.begin("POST /clusters/a/jars/x/run");
    gateway.wait_for_metric("upstream_queued", 1);
    drop(run);
    gateway.wait_for_metric("upstream_queued", 0);
    gate.open();
    assert_eq!(
        (
            busy.read().unwrap().status(),
            client.call("GET /clusters/a/config").status()
        ),
        (200, 200)
    );
    assert_eq!(flink.heads(), 2);
}

#[test]
fn an_idle_connection_is_closed_despite_pings_but_not_one_that_waits_for_flink() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::with_http2(&flink, "clients: {idle_timeout: 300ms}");
    let mut waiting = gateway.http2();
    let run = waiting.begin("POST /clusters/a/jars/held/run");
    let mut idle = gateway.http2();
    wait_until("the idle one is closed", || !idle.ping());
    gate.open();
    assert_eq!(run.read().unwrap().status(), 200);
}

#[test]
fn sigterm_finishes_what_is_in_flight_or_says_at_the_deadline_that_it_was_sent() {
    for (timeout, status) in [("1h", 200), ("200ms", 504)] {
        let (flink, gate) = Flink::gated();
        let mut gateway = Gateway::with_http2(&flink, &format!("shutdown: {{timeout: {timeout}}}"));
        let mut client = gateway.http2();
        let run = client.begin("POST /clusters/a/jars/held/run");
        wait_until("the run has arrived", || flink.heads() == 1);
        gateway.signal("TERM");
        wait_until("new clients are refused", || {
            Client::connect(gateway.address).is_err()
        });
        if status == 200 {
            gate.open();
        }
        assert_eq!(run.read().unwrap().status(), status);
        assert!(gateway.wait_for_exit().success());
    }
}
