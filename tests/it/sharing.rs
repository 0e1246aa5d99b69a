//! No stale answers: reads share a call only if it starts after all of them arrived.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::*;

/// One connection, which a first read holds. Each response is the number of its call, padded to
/// `size`.
fn busy(size: usize, yaml: &str) -> (Flink, Gateway, Gate, Client) {
    let gate = Gate::default();
    let calls = AtomicUsize::new(0);
    let held = gate.clone();
    let flink = Flink::start(move |_, peer| {
        let number = calls.fetch_add(1, SeqCst) + 1;
        held.wait();
        peer.json(200, &(number.to_string() + &" ".repeat(size)));
    });
    let folder = Folder::with(&[("one", "the-first-secret"), ("two", "the-second-secret")]);
    let gateway = Gateway::start_in(
        folder,
        &format!(
            "io_threads: 1\nclusters: {{a: {{url: '{}', max_connections: 1}}}}\n{yaml}",
            flink.address
        ),
    );
    let first = gateway.begin("GET /clusters/a/jobs/overview");
    wait_until("the connection is busy", || flink.heads() == 1);
    (flink, gateway, gate, first)
}

/// With one IO thread, a response on a later connection shows that it has read the earlier
/// requests.
fn settle(gateway: &Gateway) {
    for _ in 0..2 {
        gateway.get("/clusters/none/config");
    }
}

#[test]
fn waiting_reads_share_a_new_call_and_not_the_one_under_way() {
    let (flink, gateway, gate, mut first) = busy(0, "");
    let mut later: Vec<_> = (0..50)
        .map(|_| gateway.begin("GET /clusters/a/jobs/overview"))
        .collect();
    settle(&gateway);
    gate.open();
    assert_eq!(first.response().text(), "1");
    assert!(
        later
            .iter_mut()
            .all(|client| client.response().text() == "2")
    );
    assert_eq!(
        (flink.heads(), gateway.metric("shared_reads_total")),
        (2, 49.0)
    );
    assert_eq!(gateway.get("/clusters/a/jobs/overview").text(), "3");
}

#[test]
fn changes_other_callers_and_other_requests_share_nothing() {
    let auth = "auth: {anonymous: admin, tokens: [{name: one, token_file: one}, {name: two, token_file: two}]}";
    let (flink, gateway, gate, _first) = busy(0, auth);
    let requests = [
        request(
            "GET /clusters/a/jobs",
            &["authorization: Bearer the-first-secret"],
            "",
        ),
        request(
            "GET /clusters/a/jobs",
            &["authorization: Bearer the-second-secret"],
            "",
        ),
        request("GET /clusters/a/jobs", &[], ""),
        request("GET /clusters/a/jobs?x", &[], ""),
        request("GET /clusters/a/jobs", &["if-modified-since: x"], ""),
        request("GET /clusters/a/jobs/x/yarn-cancel", &[], ""),
        request("GET /clusters/a/jobs/x/yarn-cancel", &[], ""),
    ];
    let mut clients = requests.map(|text| {
        Some(gateway.connect())
            .and_then(|mut client| client.write(text).ok().map(|()| client))
            .unwrap()
    });
    gateway.wait_for_metric("upstream_queued", 7);
    gate.open();
    assert!(
        clients
            .iter_mut()
            .all(|client| client.response().status() == 200)
    );
    assert_eq!(flink.heads(), 8);
}

#[test]
fn a_large_response_is_fetched_for_each_reader() {
    let (flink, gateway, gate, mut first) = busy(300_000, "");
    let readers: Vec<_> = (0..4)
        .map(|_| gateway.begin("GET /clusters/a/jobs/overview"))
        .collect();
    settle(&gateway);
    gate.open();
    first.response();
    let readers: Vec<_> = readers
        .into_iter()
        .map(|mut client| std::thread::spawn(move || client.response().length))
        .collect();
    assert!(
        readers
            .into_iter()
            .all(|reader| reader.join().unwrap() == 300_001)
    );
    assert_eq!(flink.heads(), 5);
}

#[test]
fn the_others_are_served_when_the_first_to_wait_leaves() {
    let (flink, gateway, gate, _first) = busy(0, "");
    let leader = gateway.begin("GET /clusters/a/jobs");
    gateway.wait_for_metric("upstream_queued", 1);
    let mut others: Vec<_> = (0..5)
        .map(|_| gateway.begin("GET /clusters/a/jobs"))
        .collect();
    settle(&gateway);
    drop(leader);
    settle(&gateway);
    gate.open();
    assert!(
        others
            .iter_mut()
            .all(|client| client.response().text() == "2")
    );
    assert_eq!(flink.heads(), 2);
}
