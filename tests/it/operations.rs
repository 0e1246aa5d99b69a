//! The operation table, and the timeouts that follow from it.

use std::thread::sleep;
use std::time::Duration;

use flink_rest_gateway::flink::{Operation, classify};

use crate::support::*;

fn operation(method: &str, path: &str) -> Operation {
    classify(&method.parse().unwrap(), path).operation
}

#[test]
fn every_route_of_both_versions_is_known_and_only_plain_gets_are_harmless() {
    let routes = flink_routes();
    assert_eq!(routes.len(), 98);
    for (method, path, _) in routes {
        let found = operation(method, &path);
        assert_ne!(found, Operation::Unknown, "{method} {path}");
        let acts = path.contains("yarn-") || path.ends_with(".jar/plan");
        assert_eq!(
            found.is_harmless(),
            method == "GET" && !acts,
            "{method} {path}"
        );
        if found != Operation::UiFile {
            assert_eq!(operation(method, &format!("/v1{path}")), found);
        }
    }
}

#[test]
fn paths_are_decoded_twice_as_flink_does() {
    for (path, expected) in [
        ("/jobs%2Foverview", Operation::ListJobs),
        ("//%761/jobs/overview//", Operation::ListJobs),
        ("/jobmanager/%2563onfig", Operation::Configuration),
        ("/jobmanager/config%3F.js", Operation::Configuration),
        ("/jobs/x%2Fyarn-cancel", Operation::Cancel),
        ("/jobs/x%252Fyarn-cancel", Operation::Unknown),
        ("/assets/../jobmanager/log", Operation::Unknown),
        ("/assets/%25252e%25252e/x", Operation::Unknown),
        ("/JOBS", Operation::Unknown),
        ("/jobs/%ff", Operation::Unknown),
        ("/assets/fonts/a.woff", Operation::UiFile),
    ] {
        assert_eq!(operation("GET", path), expected, "{path}");
    }
    assert_eq!(operation("PATCH", "/jobs/overview"), Operation::Cancel);
    assert_eq!(operation("HEAD", "/jobs/x/yarn-cancel"), Operation::Cancel);
}

#[test]
fn a_jar_run_outlasts_the_read_timeout() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::before(&flink, "defaults: {read_timeout: 200ms}");
    let mut run = gateway.begin("POST /clusters/a/jars/held/run");
    wait_until("the run has arrived", || flink.heads() == 1);
    gateway
        .get("/clusters/a/jobs/held")
        .refusal(503, "upstream-timeout");
    gate.open();
    assert_eq!(run.response().status(), 200);
}

#[test]
fn a_streaming_response_is_passed_on_as_it_comes_and_timed_by_silence() {
    let gate = Gate::default();
    let first_read = gate.clone();
    let flink = Flink::start(move |_, peer| {
        peer.write("HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\nx");
        first_read.wait();
        for _ in 0..15 {
            sleep(Duration::from_millis(100));
            peer.write("x");
        }
        peer.stall();
    });
    let gateway = Gateway::before(&flink, "defaults: {read_timeout: 1s}");
    let mut client = gateway.begin("GET /clusters/a/jobmanager/log");
    let mut response = Message::read_head(&mut client.0).unwrap();
    gate.open();
    assert!(response.read_body(&mut client.0).is_err());
    assert_eq!(response.body.len(), 16);
}

#[test]
fn an_upload_is_timed_by_the_silence_of_whoever_is_silent() {
    let flink = Flink::start(|request, peer| {
        if request.target().contains("unread") {
            sleep(PATIENCE)
        } else {
            peer.json(200, "{}")
        }
    });
    let gateway = Gateway::before(
        &flink,
        "defaults: {read_timeout: 300ms}\nclients: {stall_timeout: 2s}",
    );
    let head = request(
        "POST /clusters/a/jars/upload",
        &["content-length: 200000"],
        "",
    );

    let mut pausing = gateway.connect();
    pausing.write(head.clone() + &"x".repeat(100_000)).unwrap();
    sleep(Duration::from_millis(600));
    assert_eq!(
        pausing.exchange(&"x".repeat(100_000)).unwrap().status(),
        200
    );

    gateway
        .connect()
        .exchange(&(head + "x"))
        .unwrap()
        .refusal(408, "client-timeout");

    let unread = request(
        "POST /clusters/a/jars/upload?unread",
        &[],
        &"x".repeat(40 << 20),
    );
    gateway
        .connect()
        .exchange(&unread)
        .unwrap()
        .refusal(504, "upstream-timeout");
    assert_eq!(flink.seen().len(), 1);
}
