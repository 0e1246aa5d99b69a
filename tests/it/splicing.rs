//! Large responses go from socket to socket, and must behave like any other.

use crate::support::*;

/// No two places in it are alike.
fn log() -> String {
    (0..400_000).map(|line| format!("{line:07}\n")).collect()
}

/// Sends the log for any log's path; "short" cuts it off, and "stall" then keeps the connection
/// open.
fn flink() -> Flink {
    let log = log();
    Flink::start(move |request, peer| match request.target() {
        target if !target.contains("/logs/") => peer.json(200, target),
        target if target.ends_with("whole") => peer.respond(200, &["x-kept: 1"], &log),
        target => peer.write_then(
            format!(
                "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{log}",
                log.len() + 1
            ),
            if target.ends_with("stall") {
                Peer::stall
            } else {
                Peer::close
            },
        ),
    })
}

const WHOLE: &str = "GET /clusters/a/jobmanager/logs/whole";

#[test]
fn it_arrives_intact_and_both_connections_are_used_again() {
    let flink = flink();
    let gateway = Gateway::before(&flink, "");
    let mut client = gateway.connect();
    for _ in 0..3 {
        let response = client.exchange(&request(WHOLE, &[], "{}")).unwrap();
        assert!(response.text() == log());
        assert_eq!(
            ["x-kept", "x-flink-gateway-cluster"].map(|name| response.header(name)),
            [Some("1"), Some("a")]
        );
        assert_eq!(
            client
                .exchange(&request("POST /clusters/a/jobs", &[], "{}"))
                .unwrap()
                .text(),
            "/jobs"
        );
    }
    assert_eq!(flink.accepted(), 1);
    assert!(
        client
            .exchange(&request(WHOLE, &["connection: close"], ""))
            .unwrap()
            .text()
            == log()
            && client.is_closed()
    );
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let flink = flink();
    let gateway = Gateway::before(&flink, "");
    let mut client = gateway.connect();
    client
        .write(
            ["GET /clusters/a/config", WHOLE, "POST /clusters/a/jobs"]
                .map(|line| request(line, &[], ""))
                .concat(),
        )
        .unwrap();
    assert_eq!(client.response().text(), "/config");
    assert!(client.response().text() == log());
    assert_eq!(
        (client.response().text().as_str(), flink.heads()),
        ("/jobs", 3)
    );
}

#[test]
fn one_that_is_cut_off_or_falls_silent_never_looks_complete() {
    let flink = flink();
    let gateway = Gateway::before(&flink, "defaults: {read_timeout: 500ms}");
    for end in ["short", "stall"] {
        let error = gateway
            .begin(&format!("GET /clusters/a/jobmanager/logs/{end}"))
            .read()
            .unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    gateway.wait_for_metric("upstream_connections", 0);
}

#[test]
fn a_reader_that_leaves_frees_the_connection_at_once() {
    let flink = flink();
    let gateway = Gateway::before(&flink, "defaults: {read_timeout: 1h}");
    let mut client = gateway.begin("GET /clusters/a/jobmanager/logs/stall");
    Message::read_head(&mut client.0).unwrap();
    std::io::Read::read_exact(&mut client.0, &mut vec![0; log().len()]).unwrap();
    drop(client);
    wait_until("the connection is closed", || flink.open() == 0);
}

#[test]
fn a_steady_reader_is_not_taken_for_a_stalled_one_while_it_empties_the_kernels_buffer() {
    let flink = Flink::start(|_, peer| peer.megabytes(5));
    let gateway = Gateway::before(&flink, "clients: {stall_timeout: 1500ms}");
    let mut client = gateway.begin(WHOLE);
    socket2::SockRef::from(client.0.get_ref())
        .set_recv_buffer_size(128 << 10)
        .unwrap();
    Message::read_head(&mut client.0).unwrap();
    for _ in 0..50 {
        std::thread::sleep(std::time::Duration::from_millis(80));
        std::io::Read::read_exact(&mut client.0, &mut vec![0; 100_000]).unwrap();
    }
}

#[test]
fn it_is_spliced_unless_a_layer_wraps_its_body() {
    let flink = flink();
    let gateway = Gateway::before(&flink, "log: {level: debug, access: true}");
    let compressed = gateway.call(WHOLE, &["accept-encoding: gzip"]);
    assert!(compressed.unzipped() == log());
    assert!(gateway.call(WHOLE, &[]).text() == log());
    wait_until("both are logged", || gateway.logged("flink_ms").len() == 2);
    let large = gateway.logged("sending a large response");
    assert_eq!(large.len(), 1);
    assert_eq!(large[0]["is_spliced"], true);
}
