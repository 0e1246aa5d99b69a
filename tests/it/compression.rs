//! What is compressed, for whom, and what a browser may keep.

use std::sync::{Arc, Mutex};

use crate::support::*;

const GZIP: &[&str] = &["accept-encoding: gzip, br"];

fn serving(text: &str) -> (Flink, Arc<Mutex<String>>) {
    let text = Arc::new(Mutex::new(text.repeat(100_000)));
    let body = text.clone();
    (
        Flink::start(move |_, peer| {
            peer.respond(
                200,
                &["cache-control: private, max-age=300"],
                &body.lock().unwrap(),
            )
        }),
        text,
    )
}

#[test]
fn reads_are_compressed_for_those_who_ask_and_a_mutating_requests_response_never() {
    let (flink, text) = serving("console.log(1);");
    let (gateway, text) = (Gateway::before(&flink, ""), text.lock().unwrap().clone());
    for path in ["main.js", "jobs", "jobmanager/log"] {
        let packed = gateway.call(&format!("GET /clusters/a/{path}"), GZIP);
        assert!(
            packed.length < text.len() / 10 && packed.unzipped() == text,
            "{path}"
        );
        assert!(gateway.get(&format!("/clusters/a/{path}")).text() == text);
    }
    assert!(gateway.call("POST /clusters/a/jars/x/plan", GZIP).text() == text);
    assert!(
        flink
            .seen()
            .iter()
            .all(|sent| sent.header("accept-encoding").is_none())
    );
}

#[test]
fn one_clusters_file_never_answers_for_anothers_nor_outlives_an_upgrade() {
    let ((a, on_a), (b, _)) = (serving("old"), serving("bbb"));
    let gateway = Gateway::start(&format!(
        "clusters: {{a: {{url: '{}'}}, b: {{url: '{}'}}}}",
        a.address, b.address
    ));
    let script = |cluster: &str| {
        gateway
            .call(&format!("GET /clusters/{cluster}/main.js"), GZIP)
            .unzipped()
    };
    for _ in 0..2 {
        assert!(script("a") == "old".repeat(100_000) && script("b") == "bbb".repeat(100_000));
    }
    on_a.lock().unwrap().replace_range(150_000..150_003, "new");
    assert!(script("a") == *on_a.lock().unwrap());
}

#[test]
fn only_a_file_with_a_hash_in_its_name_is_kept_for_long() {
    let (flink, _) = serving("x");
    let gateway = Gateway::before(&flink, "");
    let is_kept = |path: &str| {
        gateway
            .get(&format!("/clusters/a/{path}"))
            .header("cache-control")
            .unwrap()
            .contains("immutable")
    };
    assert!(is_kept("main.5d2c31a0c3e1b7f4.js") && is_kept("styles.5d2c31a0c3e1b7f4.css"));
    assert!(
        !is_kept("")
            && !is_kept("assets/vs/loader.js")
            && !is_kept("jobmanager/logs/a.5d2c31a0c3e1b7f4.js")
    );
}

#[test]
fn a_compressed_body_that_is_cut_off_does_not_look_complete() {
    let flink = Flink::start(|_, peer| {
        peer.write_then(
            format!(
                "HTTP/1.1 200 OK\r\ncontent-length: 900000\r\n\r\n{}",
                "x".repeat(400_000)
            ),
            Peer::close,
        )
    });
    let gateway = Gateway::before(&flink, "");
    assert!(
        gateway
            .connect()
            .exchange(&request("GET /clusters/a/jobmanager/log", GZIP, ""))
            .is_err()
    );
    gateway
        .call("GET /clusters/a/main.js", GZIP)
        .refusal(503, "upstream-failed");
}

#[test]
fn a_cluster_is_asked_whether_a_large_file_with_a_hash_has_changed_and_speaks_only_for_its_own() {
    let dated = |text: &str| {
        let file = Arc::new(Mutex::new((
            "Fri, 01 Jan 2027 10:00:00 GMT",
            text.repeat(100_000),
        )));
        let served = file.clone();
        let flink = Flink::start(move |request, peer| match &*served.lock().unwrap() {
            (date, _) if request.header("if-modified-since") == Some(date) => peer.write_then(
                "HTTP/1.1 304 Not Modified\r\nconnection: close\r\n\r\n",
                Peer::close,
            ),
            (date, text) => {
                let head = format!(
                    "last-modified: {date}\r\ncontent-type: text/css\r\ncontent-length: {}",
                    text.len()
                );
                peer.write_then(
                    format!("HTTP/1.1 200 OK\r\nconnection: close\r\n{head}\r\n\r\n{text}"),
                    Peer::close,
                )
            }
        });
        (flink, file)
    };
    let ((a, on_a), (b, _)) = (dated("old"), dated("bbb"));
    let gateway = Gateway::start(&format!(
        "clusters: {{a: {{url: '{}'}}, b: {{url: '{}'}}}}",
        a.address, b.address
    ));
    let line = |cluster: &str| format!("GET /clusters/{cluster}/styles.5d2c31a0c3e1b7f4.css");
    let was_asked = || {
        a.seen()
            .last()
            .unwrap()
            .header("if-modified-since")
            .is_some()
    };
    for is_known in [false, true] {
        let [of_a, of_b] = ["a", "b"].map(|cluster| gateway.call(&line(cluster), GZIP));
        assert!(
            of_a.unzipped() == "old".repeat(100_000) && of_b.unzipped() == "bbb".repeat(100_000)
        );
        assert_eq!(
            (of_a.status(), of_a.header("content-type"), was_asked()),
            (200, Some("text/css"), is_known)
        );
        assert!(of_a.header("cache-control").unwrap().contains("immutable"));
    }

    let with_a_copy = [GZIP[0], "if-modified-since: Fri, 01 Jan 2027 10:00:00 GMT"];
    assert_eq!(gateway.call(&line("a"), &with_a_copy).status(), 304);
    assert!(gateway.call(&line("a"), &[]).text() == "old".repeat(100_000));
    for _ in 0..2 {
        assert!(gateway.call("GET /clusters/a/styles.css", GZIP).status() == 200 && !was_asked());
    }
    *on_a.lock().unwrap() = ("Fri, 01 Jan 2027 09:00:00 GMT", "new".repeat(100_000));
    assert!(gateway.call(&line("a"), GZIP).unzipped() == "new".repeat(100_000));
}
