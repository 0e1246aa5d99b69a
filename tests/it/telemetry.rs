use crate::support::*;

#[test]
fn metrics_count_responses_and_take_no_text_from_requests() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    gateway.get("/clusters/a/jobs/overview");
    gateway.get("/clusters/a/telltale");
    gateway.get("/clusters/telltale/jobs");
    for (series, value) in [
        (r#"requests_total{cluster="a",code="200"}"#, 2.0),
        (r#"requests_total{cluster="",code="503"}"#, 1.0),
        (
            r#"request_duration_seconds_count{operation="list_jobs"}"#,
            2.0,
        ),
        (
            r#"request_duration_seconds_count{operation="unknown"}"#,
            1.0,
        ),
        (r#"rejections_total{reason="unknown-cluster"}"#, 1.0),
        (
            r#"upstream_connects_total{cluster="a"}"#,
            flink.accepted() as f64,
        ),
        (
            r#"upstream_connections{cluster="a",state="idle"}"#,
            flink.accepted() as f64,
        ),
    ] {
        assert_eq!(gateway.metric(series), value, "{series}");
    }
    let text = gateway.get_admin("/metrics").text();
    assert!(!text.contains("telltale") && text.contains("process_resident_memory_bytes"));
}

#[test]
fn the_admin_port_only_reads_and_reaches_no_cluster() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    assert_eq!(gateway.get_admin("/clusters/a/config").status(), 404);
    assert_eq!(
        Client::connect(gateway.admin)
            .unwrap()
            .exchange(&request("POST /readyz", &[], ""))
            .unwrap()
            .status(),
        405
    );
    assert_eq!(flink.heads(), 0);
}

#[test]
fn the_access_log_has_request_ids_and_no_query() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "log: {access: true}");
    let kept = gateway.call(
        "GET /clusters/a/jobs?password=hunter2",
        &["x-request-id: abc-1"],
    );
    let made = gateway.call("GET /clusters/a/config", &["x-request-id: not \"plain\""]);
    let made = made.header("x-request-id").unwrap();
    assert_eq!(
        (kept.header("x-request-id"), made.len()),
        (Some("abc-1"), 32)
    );
    assert_eq!(flink.seen()[1].header("x-request-id"), Some(made));

    let line = gateway.wait_for_log("abc-1");
    assert_eq!(
        [
            &line["target"],
            &line["path"],
            &line["cluster"],
            &line["operation"]
        ],
        ["access", "/clusters/a/jobs", "a", "list_jobs"]
    );
    assert_eq!(
        (line["status"].as_u64(), gateway.logged("hunter2").len()),
        (Some(200), 0)
    );
}

#[test]
fn a_change_whose_client_left_is_still_audited() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::with_http2(&flink, "");
    let mut http2 = gateway.http2();
    let closed = gateway.begin("POST /clusters/a/jars/held/run");
    let reset = http2.begin("POST /clusters/a/jobs/held/stop");
    wait_until("both have arrived", || flink.heads() == 2);
    drop((closed, reset));
    // Each runs to its end, and is audited with Flink's response.
    gate.open();
    assert_eq!(gateway.wait_for_log(r#""stop""#)["outcome"], "ok");
    assert_eq!(gateway.wait_for_log("run_jar")["outcome"], "ok");
}

#[test]
fn a_response_that_is_cut_off_is_counted_and_logged_as_such() {
    let flink = Flink::start(|_, peer| {
        peer.write_then(
            "HTTP/1.1 200 OK\r\ncontent-length: 50\r\n\r\n{",
            Peer::close,
        )
    });
    let gateway = Gateway::before(&flink, "");
    assert!(
        gateway
            .begin("GET /clusters/a/jobmanager/log")
            .read()
            .is_err()
    );
    assert_eq!(gateway.wait_for_log("audit")["outcome"], "cut-off");
    assert_eq!(
        [
            r#"requests_total{cluster="a",code="599"}"#,
            "requests_total"
        ]
        .map(|series| gateway.metric(series)),
        [1.0; 2]
    );
}

#[test]
fn the_debug_level_shows_our_lines_and_none_of_a_library() {
    let flink = Flink::echo();
    for (yaml, flags, is_debug) in [
        ("log: {level: debug}", &[][..], true),
        ("", &["--log-level", "debug"], true),
        ("", &[], false),
    ] {
        let folder = Folder::with(&[]);
        folder.configure(&format!(
            "clusters: {{a: {{url: '{}'}}}}\n{yaml}",
            flink.address
        ));
        let mut command = program();
        command.args(flags);
        let gateway = Gateway::run(command, folder);
        gateway.get("/clusters/a/jobmanager/log");
        gateway.wait_for_log(r#""audit""#);

        let mut debug = gateway.log();
        debug.retain(|line| line["level"] == "DEBUG");
        assert_eq!(!debug.is_empty(), is_debug, "{yaml} {flags:?}");
        for line in debug {
            let target = line["target"].as_str().unwrap();
            assert!(target.starts_with("flink_rest_gateway"), "{line}");
        }
    }
}
