//! Input past each stated limit, and slow or idle clients.

use std::thread::sleep;
use std::time::Duration;

use crate::support::*;

#[test]
fn a_head_that_flink_would_mishandle_is_refused_with_a_body() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "defaults: {forward_headers: x-large}");
    let run = |header: String| gateway.call("POST /clusters/a/jars/x/run", &[&header]);
    for size in [8_200, 60_000, 70_000, 500_000] {
        run(format!("x-large: {}", "x".repeat(size))).refusal(431, "head-too-large");
    }
    run(vec!["a: b"; 150].join("\r\n")).refusal(431, "head-too-large");
    gateway
        .get(&format!("/clusters/a/jobs?{}", "x".repeat(4_100)))
        .refusal(414, "uri-too-long");
    assert_eq!(flink.heads(), 0);

    // Cookies are not forwarded, so they do not count.
    assert_eq!(run(format!("cookie: {}", "x".repeat(20_000))).status(), 200);
    assert_eq!(
        gateway
            .get(&format!("/clusters/a/jobs?{}", "x".repeat(4_000)))
            .status(),
        200
    );
}

#[test]
fn the_largest_forwarded_head_is_exactly_8_kib() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "defaults: {forward_headers: x}");
    for size in 8_000..8_120 {
        gateway.call(
            "GET /clusters/a/config",
            &[&format!("x: {}", "x".repeat(size))],
        );
    }
    assert_eq!(
        flink.seen().iter().map(|sent| sent.head.len()).max(),
        Some(8_192)
    );
}

#[test]
fn malformed_http_gets_the_error_shape_too() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    for bad in [
        "nonsense\r\n\r\n",
        "GET / HTTP/1.1\r\ncontent-length: x\r\n\r\n",
        "CONNECT a:1 HTTP/1.1\r\n\r\n",
        "OPTIONS * HTTP/1.1\r\n\r\n",
    ] {
        let mut client = gateway.connect();
        assert_eq!(
            client
                .exchange(&request("GET /clusters/a/config", &[], ""))
                .unwrap()
                .status(),
            200
        );
        client.exchange(bad).unwrap().refusal(400, "bad-request");
    }
}

#[test]
fn an_upload_over_the_limit_is_refused_and_never_completes() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "defaults: {max_upload_size: 1mb}");
    let upload = |text: String| gateway.connect().exchange(&text).unwrap();
    let line = "POST /clusters/a/jars/upload";
    upload(request(line, &["content-length: 1048577"], "")).refusal(413, "body-too-large");
    // A client that sends all of it before reading still gets the response.
    upload(request(line, &[], &"x".repeat(20 << 20))).refusal(413, "body-too-large");
    upload(
        request(line, &["transfer-encoding: chunked"], "")
            + "200000\r\n"
            + &"x".repeat(2 << 20)
            + "\r\n0\r\n\r\n",
    )
    .refusal(413, "body-too-large");
    assert!(flink.seen().is_empty());
    assert_eq!(
        upload(request(line, &[], &"x".repeat(1 << 20))).status(),
        200
    );
}

#[test]
fn a_request_too_many_is_told_so_in_either_protocol() {
    let (flink, _gate) = Flink::gated();
    let gateway = Gateway::with_http2(&flink, "clients: {max_connections: 2}");
    let _busy = ["a", "b"].map(|job| gateway.begin(&format!("GET /clusters/a/jobs/held-{job}")));
    wait_until("both are in flight", || flink.heads() == 2);
    assert!(
        gateway
            .get("/clusters/a/jobs")
            .refusal(503, "too-many-clients")
            .contains("clients.max_connections")
    );
    gateway
        .http2()
        .call("POST /clusters/a/jars/x/run")
        .refusal(503, "too-many-clients");
}

#[test]
fn a_request_needs_one_host_and_no_transfer_coding_but_chunked() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    for (headers, cause) in [
        ("content-length: 5", "one Host"),
        (
            "content-length: 5\r\nhost: localhost\r\nhost: localhost",
            "one Host",
        ),
        (
            "host: localhost\r\ntransfer-encoding: gzip, chunked",
            "transfer coding",
        ),
        (
            "host: localhost\r\ntransfer-encoding: gzip\r\ntransfer-encoding: chunked",
            "transfer coding",
        ),
    ] {
        let response = gateway.connect().exchange(&format!(
            "POST /clusters/a/jobs HTTP/1.1\r\n{headers}\r\n\r\n0\r\n\r\n"
        ));
        assert!(
            response
                .unwrap()
                .refusal(400, "bad-request")
                .contains(cause),
            "{headers}"
        );
    }
    assert_eq!(flink.heads(), 0);
}

#[test]
fn clients_of_a_large_fleet_all_time_out_when_they_go_idle() {
    let flink = Flink::echo();
    let clusters: String = (0..200)
        .map(|n| format!("  c{n}: {{url: '{}'}}\n", flink.address))
        .collect();
    let gateway = Gateway::start(&format!(
        "clients: {{idle_timeout: 300ms}}\nclusters:\n{clusters}"
    ));
    let mut clients: Vec<_> = (0..200)
        .map(|n| gateway.begin(["GET /jobs", &format!("GET /clusters/c{n}/config")][n % 2]))
        .collect();
    assert!(
        clients
            .iter_mut()
            .all(|client| client.response().status() == 200 && client.is_closed())
    );
}

#[test]
fn a_head_that_trickles_in_is_cut_short() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "clients: {head_timeout: 300ms}");
    for kept_alive in [false, true] {
        let mut client = gateway.connect();
        if kept_alive {
            client
                .exchange(&request("GET /clusters/a/config", &[], ""))
                .unwrap();
        }
        let mut socket = client.0.get_ref().try_clone().unwrap();
        std::thread::spawn(move || {
            for byte in b"GET /".iter().chain(&[b'x'; 1000]) {
                let _ = std::io::Write::write(&mut socket, &[*byte]);
                sleep(Duration::from_millis(50));
            }
        });
        client.response().refusal(408, "client-timeout");
    }
}

#[test]
fn idle_clients_are_closed_but_not_one_that_waits_for_flink() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::before(
        &flink,
        "clients: {idle_timeout: 200ms, head_timeout: 500ms}",
    );
    let mut waiting = gateway.begin("POST /clusters/a/jars/held/run");
    let mut used = gateway.begin("GET /clusters/a/config");
    used.response();
    used.write("\r\n").unwrap();
    assert!(used.is_closed() && gateway.connect().is_closed());
    gate.open();
    assert_eq!(waiting.response().status(), 200);
}

#[test]
fn a_reader_that_stalls_loses_its_connection_to_flink() {
    let flink = Flink::start(|_, peer| peer.megabytes(300));
    let gateway = Gateway::before(&flink, "clients: {stall_timeout: 300ms}");
    // A log is spliced, and a file of the UI is copied.
    let readers =
        ["jobmanager/log", "main.js"].map(|path| gateway.begin(&format!("GET /clusters/a/{path}")));
    wait_until("both were sent and have been given up", || {
        flink.heads() == 2 && flink.open() == 0
    });
    gateway.wait_for_metric("client_connections", 0);
    assert!(readers.into_iter().all(|mut reader| reader.read().is_err()));
    assert_eq!(gateway.metric("upstream_connections"), 0.0);
}

#[test]
fn connecting_and_closing_is_not_worth_a_line() {
    let gateway = Gateway::before(&Flink::echo(), "log: {level: debug}");
    (0..20).for_each(|_| drop(gateway.connect()));
    gateway.call("PATCH /clusters/a/jobs/x", &[]);
    gateway.wait_for_log("audit");
    gateway.wait_for_metric("client_connections", 0);
    assert_eq!(gateway.metric("requests_total"), 1.0);
    assert!(gateway.logged("::server").is_empty());
    assert!(gateway.logged("WARN").is_empty());
}

#[test]
fn running_out_of_descriptors_all_the_same_neither_spins_nor_kills() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    let mut early = gateway.begin("GET /clusters/none/config");
    early.response();
    // The budget was planned for the limit that it had at the start.
    gateway.limit_open_files(3);
    let crowd: Vec<_> = (0..100)
        .map(|_| gateway.begin("GET /clusters/none/config"))
        .collect();
    gateway.wait_for_log("cannot accept clients");
    let refusal = early
        .exchange(&request("POST /clusters/a/jars/x/run", &[], ""))
        .unwrap()
        .refusal(503, "unreachable");
    assert!(refusal.contains("file descriptors"), "{refusal}");

    let cpu_ticks = || {
        gateway
            .proc("stat")
            .split(' ')
            .skip(13)
            .take(2)
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum::<u64>()
    };
    let before = cpu_ticks();
    sleep(Duration::from_secs(1));
    assert!(
        cpu_ticks() - before < 20,
        "a spinning thread would take up to 100"
    );
    assert_eq!(gateway.logged("not reloaded").len(), 0);
    drop(crowd);
    gateway.limit_open_files(1024);
    wait_until("it serves again", || {
        gateway.get("/clusters/a/config").status() == 200
    });
}
