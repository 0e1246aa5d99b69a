//! The cap on sockets, the queue, and when connections retire.

use std::thread;

use crate::repeats::{hub_over, stand_in_site};
use crate::support::*;

#[test]
fn short_lived_clients_share_a_few_connections() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    for _ in 0..100 {
        assert_eq!(
            gateway
                .call("GET /clusters/a/config", &["connection: close"])
                .status(),
            200
        );
    }
    assert!(
        flink.accepted() <= 2,
        "one for each IO thread, not {}",
        flink.accepted()
    );
}

#[test]
fn max_connections_caps_sockets_over_all_threads_and_starves_none() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "io_threads: 4\ndefaults: {max_connections: 3}");
    thread::scope(|scope| {
        for caller in 0..32 {
            let mut client = gateway.connect();
            scope.spawn(move || {
                for call in 0..50 {
                    let target = format!("/jobs/{caller}-{call}");
                    assert_eq!(
                        client
                            .exchange(&request(&format!("GET /clusters/a{target}"), &[], ""))
                            .unwrap()
                            .text(),
                        target
                    );
                }
            });
        }
    });
    assert!(flink.accepted() <= 3, "{}", flink.accepted());
}

#[test]
fn a_burst_waits_in_a_bounded_queue() {
    let (flink, gate) = Flink::gated();
    // One caller gets two of the four.
    let gateway = Gateway::before(&flink, "defaults: {max_connections: 4, max_queue: 3}");
    let mut admitted: Vec<_> = (0..5)
        .map(|n| gateway.begin(&format!("PATCH /clusters/a/jobs/held-{n}")))
        .collect();
    gateway.wait_for_metric("upstream_queued", 3);
    gateway
        .call("PATCH /clusters/a/jobs/extra", &[])
        .refusal(503, "queue-full");
    gate.open();
    assert!(
        admitted
            .iter_mut()
            .all(|client| client.response().status() == 200)
    );
    assert_eq!((flink.heads(), flink.accepted()), (5, 2));
}

#[test]
fn a_call_that_waits_too_long_is_503_and_is_not_sent() {
    let (flink, _gate) = Flink::gated();
    let gateway = Gateway::before(
        &flink,
        "defaults: {max_connections: 1, queue_timeout: 100ms}",
    );
    let _busy = gateway.begin("GET /clusters/a/jobs/held");
    wait_until("the connection is busy", || flink.heads() == 1);
    gateway
        .call("POST /clusters/a/jars/x/run", &[])
        .refusal(503, "queue-timeout");
    assert_eq!((flink.heads(), gateway.metric("upstream_queued")), (1, 0.0));
}

#[test]
fn a_request_whose_client_left_while_it_waited_is_never_sent() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::before(&flink, "io_threads: 1\ndefaults: {max_connections: 1}");
    let mut busy = gateway.begin("GET /clusters/a/jobs/held");
    wait_until("the connection is busy", || flink.heads() == 1);
    let run = gateway.begin("POST /clusters/a/jars/x/run");
    // As Flink's client submits: the close waits behind a body that has not been read.
    let mut submit = gateway.connect();
    submit
        .write(
            request("POST /clusters/a/jobs", &["transfer-encoding: chunked"], "")
                + "1\r\na\r\n1\r\nb\r\n1\r\nc\r\n0\r\n\r\n",
        )
        .unwrap();
    let mut read = gateway.connect();
    read.write(request("GET /clusters/a/jobs", &[], "") + "\r\n")
        .unwrap();
    gateway.wait_for_metric("upstream_queued", 3);
    drop((submit, read, run));
    wait_until("the run has left the queue", || {
        gateway.metric("upstream_queued") < 3.0
    });

    gate.open();
    busy.response();
    gateway.wait_for_metric("upstream_queued", 0);
    assert_eq!(gateway.get("/clusters/a/config").status(), 200);
    assert_eq!(flink.heads(), 2);
}

#[test]
fn a_change_whose_client_left_before_it_was_accepted_is_never_sent() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "io_threads: 1");
    // With a connection at hand, nothing else makes the call wait.
    for line in [
        "POST /clusters/a/jars/x/run",
        "GET /clusters/a/jobs/x/yarn-cancel",
    ] {
        gateway.get("/clusters/a/config");
        gateway.signal("STOP");
        wait_until("it has stopped", || {
            gateway.proc("status").contains("T (stopped)")
        });
        for headers in [&[][..], &["connection: close"], &["expect: 100-continue"]] {
            for behind in [0, 4096] {
                gateway
                    .connect()
                    .write(request(line, headers, "{}") + &"\r\n".repeat(behind))
                    .unwrap();
            }
        }
        gateway.signal("CONT");
    }
    gateway.get("/clusters/a/config");
    gateway.wait_for_metric("client_connections", 0);
    assert_eq!((flink.count("/config"), flink.heads()), (3, 3));
}

#[test]
fn a_connection_header_that_is_not_text_leaves_no_client_unheard() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    let mut client = gateway.connect();
    let read = request("GET /clusters/a/config", &["connection: close, é"], "");
    assert_eq!(client.exchange(&read).unwrap().status(), 200);
    drop(client);
    gateway.wait_for_metric("client_connections", 0);
}

#[test]
fn long_calls_leave_connections_for_reads() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::before(&flink, "defaults: {max_connections: 8}");
    let mut runs: Vec<_> = (0..9)
        .map(|_| gateway.begin("POST /clusters/a/jars/held/run"))
        .collect();
    gateway.wait_for_metric("upstream_queued", 4);
    assert_eq!(gateway.get("/clusters/a/jobs/overview").status(), 200);
    gate.open();
    assert!(
        runs.iter_mut()
            .all(|client| client.response().status() == 200)
    );
}

#[test]
fn connections_retire_when_idle_or_old() {
    for setting in ["idle_timeout", "max_connection_age"] {
        let flink = Flink::echo();
        let gateway = Gateway::before(&flink, &format!("defaults: {{{setting}: 100ms}}"));
        gateway.get("/clusters/a/config");
        wait_until("the connection is closed", || flink.open() == 0);
        assert_eq!(
            (gateway.get("/clusters/a/config").status(), flink.accepted()),
            (200, 2)
        );
    }
}

#[test]
fn an_idle_connection_to_a_site_is_closed() {
    let site = stand_in_site(Peer::close);
    let _hub = hub_over(site.address, "defaults: {idle_timeout: 100ms}");
    wait_until("the poll's connection is closed", || site.open() == 0);
}

#[test]
fn threads_do_not_grow_with_clients_or_clusters() {
    let flink = Flink::start_at(([127, 0, 0, 1], 0).into(), None, |_, peer| {
        peer.json(200, r#"{"jobs":[]}"#)
    });
    let clusters: String = (0..100)
        .map(|n| format!("  c{n}: {{url: 'localhost:{}'}}\n", flink.address.port()))
        .collect();
    let gateway = Gateway::start(&format!(
        "io_threads: 3\nfleet: {{poll_interval: 1s}}\nclusters:\n{clusters}"
    ));
    let mut clients: Vec<_> = (0..200)
        .map(|n| gateway.begin(&format!("GET /clusters/c{}/config", n % 100)))
        .collect();
    assert!(
        clients
            .iter_mut()
            .all(|client| client.response().status() == 200)
    );
    assert!(
        gateway.status("Threads") <= 3 + 5,
        "{}",
        gateway.status("Threads")
    );
    assert_eq!(
        (
            gateway.metric("io_threads"),
            gateway.metric("client_connections")
        ),
        (3.0, 200.0)
    );
}
