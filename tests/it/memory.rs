//! Bodies stream under back-pressure, so their size does not show in the process.

use crate::support::*;

const MEGABYTES: usize = 300;
/// Buffers and the allocator's slack: a small part of one body.
const ALLOWED_KIB: usize = 16 * 1024;

fn growth_of(gateway: &Gateway, work: impl FnOnce()) -> usize {
    gateway.get("/clusters/a/config");
    let before = gateway.status("VmRSS");
    work();
    gateway.status("VmHWM") - before
}

fn large_logs() -> Flink {
    Flink::start(|request, peer| {
        if request.target().ends_with("log") {
            peer.megabytes(MEGABYTES)
        } else {
            peer.json(200, "{}")
        }
    })
}

#[test]
fn a_large_download_does_not_grow_the_process() {
    let flink = large_logs();
    let gateway = Gateway::before(&flink, "");
    let growth = growth_of(&gateway, || {
        assert_eq!(
            gateway.get("/clusters/a/jobmanager/log").length,
            MEGABYTES * 1_000_000
        )
    });
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}

#[test]
fn nor_does_one_that_cannot_be_spliced() {
    let flink = large_logs();
    let gateway = Gateway::before(&flink, "");
    let old_style = "GET /clusters/a/jobmanager/log HTTP/1.0\r\n\r\n";
    let growth = growth_of(&gateway, || {
        let mut stalled = gateway.connect();
        stalled.write(old_style).unwrap();
        assert_eq!(
            gateway.connect().exchange(old_style).unwrap().length,
            MEGABYTES * 1_000_000
        );
        assert_eq!(stalled.response().length, MEGABYTES * 1_000_000);
    });
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}

#[test]
fn a_large_upload_does_not_grow_the_process() {
    let flink = large_logs();
    let gateway = Gateway::before(&flink, "");
    let growth = growth_of(&gateway, || {
        let mut client = gateway.connect();
        let megabyte = vec![b'x'; 1_000_000];
        client
            .write(request(
                "POST /clusters/a/jars/upload",
                &[&format!("content-length: {MEGABYTES}000000")],
                "",
            ))
            .unwrap();
        (0..MEGABYTES).for_each(|_| client.write(&megabyte).unwrap());
        assert_eq!(client.response().status(), 200);
    });
    assert_eq!(flink.seen()[1].length, MEGABYTES * 1_000_000);
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}

#[test]
fn readers_that_stall_do_not_grow_the_process() {
    let flink = large_logs();
    let gateway = Gateway::before(&flink, "");
    let growth = growth_of(&gateway, || {
        let mut stalled: Vec<_> = (0..3)
            .map(|_| gateway.begin("GET /clusters/a/jobmanager/log"))
            .collect();
        // Time enough for the stalled ones to have been read whole, had nothing held them back.
        gateway.get("/clusters/a/jobmanager/log");
        assert_eq!(stalled[0].response().length, MEGABYTES * 1_000_000);
    });
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}

#[test]
fn endless_heads_and_job_lists_do_not_grow_the_process() {
    let flink = Flink::start(|request, peer| {
        if request.target() == "/jobs/overview" {
            peer.megabytes(MEGABYTES)
        } else {
            peer.json(200, "{}")
        }
    });
    let gateway = Gateway::before(&flink, "");
    let growth = growth_of(&gateway, || {
        for _ in 0..20 {
            gateway
                .call("GET /", &[&format!("x: {}", "x".repeat(5_000_000))])
                .refusal(431, "head-too-large");
        }
        assert!(
            gateway.get("/jobs").json()["unreachable"][0]["error"]
                .as_str()
                .unwrap()
                .contains("too large")
        );
    });
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}

#[test]
fn uploads_over_the_limit_do_not_grow_the_process() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "defaults: {max_upload_size: 1mb}");
    let line = "POST /clusters/a/jars/upload";
    let jar = "x".repeat(32 << 20);
    let chunked =
        request(line, &["transfer-encoding: chunked"], "") + "2000000\r\n" + &jar + "\r\n0\r\n\r\n";
    let growth = growth_of(&gateway, || {
        for upload in [request(line, &[], &jar), chunked].iter().cycle().take(8) {
            gateway
                .connect()
                .exchange(upload)
                .unwrap()
                .refusal(413, "body-too-large");
        }
    });
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}

#[test]
fn a_crowd_of_slow_clients_costs_no_more_than_those_let_in() {
    let flink = Flink::echo();
    let gateway = Gateway::before(
        &flink,
        "clients: {max_connections: 20, head_timeout: 300ms}",
    );
    let unfinished = format!(
        "GET /clusters/a/config HTTP/1.1\r\nx: {}",
        "x".repeat(60_000)
    );
    let growth = growth_of(&gateway, || {
        // Together, their heads are twice what is allowed.
        let mut crowd: Vec<_> = (0..600).map(|_| gateway.connect()).collect();
        crowd
            .iter_mut()
            .for_each(|client| drop(client.write(&unfinished)));
        for client in &mut crowd {
            match client.read() {
                Ok(response) => assert!(
                    [408, 503].contains(&response.status()),
                    "{}",
                    response.text()
                ),
                Err(error) => assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock),
            }
        }
    });
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}
