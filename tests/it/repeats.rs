//! The status says whether to repeat, and the gateway sends a change at most once.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::*;

pub const FAULTS: [fn(&mut Peer); 6] = [
    Peer::reset,
    Peer::close,
    |peer| {
        peer.write_then(
            "HTTP/1.1 202 Accepted\r\ncontent-length: 50\r\n\r\n{",
            Peer::close,
        )
    },
    |peer| {
        peer.write_then(
            "HTTP/1.1 202 Accepted\r\ntransfer-encoding: chunked\r\n\r\n1\r\n{\r\n",
            Peer::close,
        )
    },
    |peer| peer.write_then("\u{1}garbage\r\n\r\n", Peer::close),
    |peer| peer.write_then("HTTP/1.1 202 Accepted\r\n\r\n", Peer::close),
];

/// Fails requests with "fail" in the target. The gateway has a used connection to it.
fn failing(fault: fn(&mut Peer), yaml: &str) -> (Flink, Gateway) {
    let flink = Flink::start(move |request, peer| {
        if request.target().contains("fail") {
            fault(peer)
        } else {
            peer.json(200, "{}")
        }
    });
    let gateway = Gateway::before(&flink, &format!("io_threads: 1\n{yaml}"));
    assert_eq!(gateway.get("/clusters/a/config").status(), 200);
    (flink, gateway)
}

#[test]
fn nothing_sent_is_503_even_for_a_change() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    flink.stop();
    assert!(
        gateway
            .call("POST /clusters/a/jars/x/run", &[])
            .refusal(503, "unreachable")
            .contains("connection refused")
    );
    flink.resume();
    assert_eq!(
        gateway.call("POST /clusters/a/jars/x/run", &[]).status(),
        200
    );
}

#[test]
fn a_change_that_may_have_arrived_is_502_and_is_sent_once() {
    for fault in FAULTS {
        for line in [
            "POST /clusters/a/jars/fail/run",
            "GET /clusters/a/jobs/fail/yarn-cancel",
            "GET /clusters/a/jars/fail/plan",
            "GET /clusters/a/fail",
        ] {
            let (flink, gateway) = failing(fault, "");
            assert!(
                gateway
                    .call(line, &[])
                    .refusal(502, "upstream-failed")
                    .contains("may have taken effect")
            );
            assert_eq!(flink.count("fail"), 1, "{line}");
        }
    }
}

#[test]
fn a_timeout_is_504_for_a_change_and_503_for_a_read_and_neither_is_repeated() {
    let (flink, gateway) = failing(Peer::stall, "defaults: {read_timeout: 500ms}");
    gateway
        .get("/clusters/a/jobs/fail")
        .refusal(503, "upstream-timeout");
    gateway
        .call("PATCH /clusters/a/jobs/fail", &[])
        .refusal(504, "upstream-timeout");
    assert_eq!(flink.count("fail"), 2);
}

#[test]
fn a_read_is_repeated_once_and_only_on_a_reused_connection() {
    let (flink, gateway) = failing(Peer::reset, "");
    gateway
        .get("/clusters/a/jobs/fail")
        .refusal(503, "upstream-failed");
    assert_eq!(flink.count("fail"), 2);
    gateway
        .get("/clusters/a/jobs/fail")
        .refusal(503, "upstream-failed");
    assert_eq!(flink.count("fail"), 3);
}

#[test]
fn a_repeated_read_keeps_its_body_and_succeeds() {
    static FAILED: AtomicBool = AtomicBool::new(false);
    let (flink, gateway) = failing(
        |peer| {
            if FAILED.swap(true, SeqCst) {
                peer.json(200, "second")
            } else {
                peer.close()
            }
        },
        "",
    );
    assert_eq!(gateway.get("/clusters/a/jobs/fail").text(), "second");
    assert_eq!(flink.seen()[2].text(), "{}");
}

#[test]
fn a_connection_that_flink_closed_while_idle_costs_no_change() {
    let (flink, gateway) = failing(Peer::reset, "");
    flink.close_connections();
    wait_until("the connection is closed", || flink.open() == 0);
    assert_eq!(
        gateway.call("POST /clusters/a/jars/x/run", &[]).status(),
        200
    );
    assert_eq!(flink.count("/run"), 1);
}

#[test]
fn a_connection_is_not_reused_after_an_error_without_keep_alive() {
    let (flink, gateway) = failing(
        |peer| {
            peer.write_then(
                "HTTP/1.1 500 Oops\r\ncontent-length: 2\r\n\r\n{}",
                Peer::stall,
            )
        },
        "",
    );
    assert_eq!(gateway.get("/clusters/a/fail%zz").status(), 500);
    assert_eq!(
        gateway.call("POST /clusters/a/jars/x/run", &[]).status(),
        200
    );
    assert_eq!(flink.accepted(), 2);
}

#[test]
fn nor_after_a_304_without_keep_alive() {
    let (flink, gateway) = failing(
        |peer| peer.write_then("HTTP/1.1 304 Not Modified\r\n\r\n", Peer::stall),
        "",
    );
    assert_eq!(gateway.get("/clusters/a/fail.js").status(), 304);
    assert_eq!(
        gateway.call("POST /clusters/a/jars/x/run", &[]).status(),
        200
    );
    assert_eq!(flink.accepted(), 2);
}

#[test]
fn interim_responses_without_end_are_a_failure() {
    let (_flink, gateway) = failing(
        |peer| peer.write_then("HTTP/1.1 100 Continue\r\n\r\n".repeat(100), Peer::stall),
        "",
    );
    gateway
        .get("/clusters/a/fail")
        .refusal(502, "upstream-failed");
}

#[test]
fn a_log_that_is_cut_off_never_looks_complete() {
    for fault in &FAULTS[2..4] {
        let (_flink, gateway) = failing(*fault, "");
        assert!(
            gateway
                .begin("GET /clusters/a/jobmanager/logs/fail")
                .read()
                .is_err()
        );
        // Here the end of the connection is the end of the body, so it must not end cleanly.
        let mut old = gateway.connect();
        old.write("GET /clusters/a/jobmanager/logs/fail HTTP/1.0\r\n\r\n")
            .unwrap();
        assert!(std::io::copy(&mut old.0, &mut std::io::sink()).is_err());
    }
}

#[test]
fn an_upload_that_flink_cuts_short_gets_a_response_not_a_dropped_connection() {
    for (fault, status) in [
        (Peer::reset as fn(&mut Peer), 502),
        (
            |peer| {
                peer.json(413, "{}");
                std::thread::sleep(PATIENCE)
            },
            413,
        ),
    ] {
        let (_flink, gateway) = failing(fault, "");
        let response = gateway.connect().exchange(&request(
            "POST /clusters/a/jobs?fail&unread",
            &[],
            &"x".repeat(30 << 20),
        ));
        assert_eq!(response.unwrap().status(), status);
    }
}

#[test]
fn stray_bytes_after_a_last_request_do_not_cost_its_response() {
    for line in [
        "POST /clusters/a/jars/held/run",
        "GET /clusters/a/jobs/held/yarn-cancel",
    ] {
        let (flink, gate) = Flink::gated();
        let gateway = Gateway::before(&flink, "io_threads: 1");
        let mut client = gateway.connect();
        client
            .write(request(line, &["connection: close"], "{}") + "\r\n")
            .unwrap();
        wait_until("it has arrived", || flink.heads() == 1);
        client.write("\r\n").unwrap();
        gate.open();
        assert_eq!(client.response().status(), 200);
    }
}

#[test]
fn a_client_that_only_stops_sending_still_gets_its_response() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::before(&flink, "");
    let half_close = |client: &Client| {
        client
            .0
            .get_ref()
            .shutdown(std::net::Shutdown::Write)
            .unwrap()
    };
    let mut read = gateway.begin("GET /clusters/a/config");
    half_close(&read);
    assert_eq!(read.response().status(), 200);

    let mut stop = gateway.begin("POST /clusters/a/jobs/held/stop");
    let mut slow_read = gateway.begin("GET /clusters/a/jobs/held");
    wait_until("both have arrived", || flink.heads() == 3);
    [&stop, &slow_read].into_iter().for_each(half_close);
    // A read is given up after a while, and that shows that the stop's close has been seen too.
    assert!(slow_read.is_closed());
    gate.open();
    assert_eq!(stop.response().status(), 200);
}

#[test]
fn a_cluster_that_is_down_is_named_with_its_address() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    flink.stop();
    let text = gateway
        .get("/clusters/a/config")
        .refusal(503, "unreachable");
    assert!(
        text.contains(&format!("cluster a ({})", flink.address)),
        "{text}"
    );
}

const FORGED: &str = "x-flink-gateway-error: login-required";
const REFUSAL: &str = r#"{"errors":["no"]}"#;

/// A hub over the site `eu`, which has one cluster.
pub fn hub_over(site: std::net::SocketAddr, yaml: &str) -> Gateway {
    let hub = Gateway::start(&format!(
        "{yaml}\nfleet: {{poll_interval: 1h}}\nsites: {{eu: {{url: 'http://{site}'}}}}"
    ));
    hub.wait_for_metric("clusters", 1);
    hub
}

/// A stand-in site with the cluster `a`, whose requests it answers with `respond`.
pub fn stand_in_site(respond: fn(&mut Peer)) -> Flink {
    Flink::start(move |request, peer| {
        if !request.target().starts_with("/export") {
            return respond(peer);
        }
        let lines =
            "{\"cluster\":{\"name\":\"a\",\"polled-ms\":0}}\n{\"end\":{\"incomplete\":false}}\n";
        peer.respond(200, &["x-flink-gateway-export: 1"], lines)
    })
}

#[test]
fn a_cluster_cannot_speak_for_a_gateway() {
    let flink =
        Flink::start(|_, peer| peer.respond(401, &[FORGED, "x-flink-gateway-export: 1"], REFUSAL));
    let site = Gateway::before(&flink, "");
    let hub = hub_over(site.address, "");
    // An older release passes the header on.
    let old_site =
        stand_in_site(|peer| peer.respond(401, &[FORGED, "x-flink-gateway-cluster: a"], REFUSAL));
    let hub_over_old = hub_over(old_site.address, "");
    for (gateway, cluster) in [(&site, "a"), (&hub, "a.eu"), (&hub_over_old, "a.eu")] {
        let response = gateway.call(&format!("POST /clusters/{cluster}/jobs/x/stop"), &[]);
        assert_eq!(response.status(), 401, "{}", response.text());
        assert_eq!(response.text(), REFUSAL);
        assert_eq!(response.header("x-flink-gateway-error"), None);
        assert_eq!(response.header("x-flink-gateway-export"), None);
    }
}

#[test]
fn a_site_that_hangs_is_named_and_no_jobmanager_is_blamed() {
    let site = stand_in_site(Peer::stall);
    let hub = hub_over(site.address, "defaults: {read_timeout: 2s}");
    let text = hub
        .call("PATCH /clusters/a.eu/jobs/x", &[])
        .refusal(504, "upstream-timeout");
    assert!(
        text.contains(&format!("the site at {}", site.address)),
        "{text}"
    );
    assert!(
        !text.contains("JobManager") && !text.contains("read_timeout"),
        "{text}"
    );
}
