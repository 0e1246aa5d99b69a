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
    Flink::start(
        |request, peer| {
            if request.target().ends_with("log") { peer.megabytes(MEGABYTES) } else { peer.json(200, "{}") }
        },
    )
}

#[test]
fn a_large_download_does_not_grow_the_process() {
    let flink = large_logs();
    let gateway = Gateway::before(&flink, "");
    let growth =
        growth_of(&gateway, || assert_eq!(gateway.get("/clusters/a/jobmanager/log").length, MEGABYTES * 1_000_000));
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
        assert_eq!(gateway.connect().exchange(old_style).unwrap().length, MEGABYTES * 1_000_000);
        assert_eq!(stalled.answer().length, MEGABYTES * 1_000_000);
    });
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}

#[test]
fn a_large_upload_does_not_grow_the_process() {
    let flink = large_logs();
    let gateway = Gateway::before(&flink, "");
    let growth = growth_of(&gateway, || {
        let (mut client, megabyte) = (gateway.connect(), vec![b'x'; 1_000_000]);
        client
            .write(request("POST /clusters/a/jars/upload", &[&format!("content-length: {MEGABYTES}000000")], ""))
            .unwrap();
        (0..MEGABYTES).for_each(|_| client.write(&megabyte).unwrap());
        assert_eq!(client.answer().status(), 200);
    });
    assert_eq!(flink.seen()[1].length, MEGABYTES * 1_000_000);
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}

#[test]
fn readers_that_stall_do_not_grow_the_process() {
    let flink = large_logs();
    let gateway = Gateway::before(&flink, "");
    let growth = growth_of(&gateway, || {
        let mut stalled: Vec<_> = (0..3).map(|_| gateway.begin("GET /clusters/a/jobmanager/log")).collect();
        // Time enough for the stalled ones to have been read whole, had nothing held them back.
        gateway.get("/clusters/a/jobmanager/log");
        assert_eq!(stalled[0].answer().length, MEGABYTES * 1_000_000);
    });
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}

#[test]
fn endless_heads_and_job_lists_do_not_grow_the_process() {
    let flink = Flink::start(|request, peer| {
        if request.target() == "/jobs/overview" { peer.megabytes(MEGABYTES) } else { peer.json(200, "{}") }
    });
    let gateway = Gateway::before(&flink, "");
    let growth = growth_of(&gateway, || {
        for _ in 0..20 {
            gateway.call("GET /", &[&format!("x: {}", "x".repeat(5_000_000))]).refusal(431, "head-too-large");
        }
        assert!(gateway.get("/jobs").json()["unreachable"][0]["error"].as_str().unwrap().contains("too large"));
    });
    assert!(growth < ALLOWED_KIB, "{growth} KiB");
}
