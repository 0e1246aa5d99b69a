//! Whatever one caller or one cluster does, the others are served and the probes respond.

use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use crate::support::*;

const VIEWERS: usize = 16;

/// Sends 80 MB for a target with "large" in it, which no kernel buffer holds, and waits for ever on
/// one with "hang".
fn flink() -> Flink {
    Flink::start(|request, peer| match request.target() {
        target if target.contains("large") => peer.megabytes(80),
        target if target.contains("hang") => sleep(PATIENCE),
        target => peer.json(200, target),
    })
}

fn login(name: impl std::fmt::Display) -> String {
    format!("authorization: Bearer the-token-of-caller-{name}")
}

/// Has the viewers 0 to 15, and the admins "a", "b" and "c".
fn with_callers(flink: &Flink, yaml: &str) -> Gateway {
    let names: Vec<_> = (0..VIEWERS)
        .map(|n| n.to_string())
        .chain(["a", "b", "c"].map(String::from))
        .collect();
    let folder = Folder::with(&[]);
    names
        .iter()
        .for_each(|name| folder.write(&format!("t{name}"), format!("the-token-of-caller-{name}")));
    let tokens: Vec<_> = names
        .iter()
        .map(|name| format!("{{name: t{name}, token_file: t{name}}}"))
        .collect();
    let grant =
        |subject, role| format!("{{subject: 'token:{subject}', role: {role}, clusters: '*'}}");
    let grants = [
        grant("*", "viewer"),
        grant("ta", "admin"),
        grant("tb", "admin"),
        grant("tc", "admin"),
    ]
    .join(", ");
    let clusters = format!(
        "clusters: {{a: {{url: '{0}'}}, b: {{url: '{0}'}}}}",
        flink.address
    );
    Gateway::start_in(
        folder,
        &format!(
            "{clusters}\nauth: {{tokens: [{}], grants: [{grants}]}}\n{yaml}",
            tokens.join(", ")
        ),
    )
}

fn begin_as(
    gateway: &Gateway,
    caller: impl std::fmt::Display,
    line: &str,
    headers: &[&str],
) -> Client {
    let mut client = gateway.connect();
    client
        .write(request(line, &[&[&*login(caller)], headers].concat(), ""))
        .unwrap();
    client
}

fn status_as(gateway: &Gateway, caller: &str, line: &str) -> u16 {
    gateway.call(line, &[&login(caller)]).status()
}

#[test]
fn viewers_who_do_not_read_block_neither_a_cancel_nor_a_read_nor_a_run() {
    for callers in [1, VIEWERS] {
        let flink = flink();
        let gateway = with_callers(&flink, "");
        let _unread: Vec<_> = (0..40)
            .map(|n| {
                begin_as(
                    &gateway,
                    n % callers,
                    &format!("GET /clusters/a/jobs/large-{n}"),
                    &[],
                )
            })
            .collect();
        wait_until("they hold all that they can", || flink.count("large") >= 13);
        for line in [
            "PATCH /clusters/a/jobs/x",
            "GET /clusters/a/jobs",
            "POST /clusters/a/jars/x/run",
        ] {
            assert_eq!(status_as(&gateway, "a", line), 200, "{line}");
        }
    }
}

#[test]
fn logs_that_are_not_read_give_way_to_another_callers_and_never_look_complete() {
    let flink = flink();
    let gateway = with_callers(&flink, "");
    let unread: Vec<_> = (0..8)
        .map(|n| {
            let caller = if n < 7 { "a" } else { "c" };
            let log = begin_as(
                &gateway,
                caller,
                &format!("GET /clusters/a/jobmanager/logs/large-{n}"),
                &[],
            );
            wait_until("it has begun", || flink.count("large") == n + 1);
            log
        })
        .collect();
    assert_eq!(
        status_as(&gateway, "b", "GET /clusters/a/jobmanager/log"),
        200
    );
    assert_eq!(
        unread
            .into_iter()
            .map(|mut client| client.read())
            .filter(Result::is_err)
            .count(),
        1
    );
}

#[test]
fn reads_that_hang_leave_connections_to_cancels_and_polls_and_a_lone_caller_gets_nearly_all_the_rest()
 {
    let flink = flink();
    let gateway = with_callers(&flink, "");
    let _hanging: Vec<_> = (0..20)
        .map(|n| {
            begin_as(
                &gateway,
                "a",
                &format!("GET /clusters/a/jobs/hang-{n}"),
                &[],
            )
        })
        .collect();
    gateway.wait_for_metric("upstream_queued", 7);
    assert_eq!(status_as(&gateway, "a", "PATCH /clusters/a/jobs/x"), 200);
    gateway.call("GET /jobs?cluster=a", &[&login("a")]);
    assert_eq!(
        (flink.count("hang"), flink.count("/jobs/overview")),
        (13, 1)
    );
}

#[test]
fn a_body_that_is_never_finished_holds_no_connection() {
    let flink = flink();
    let gateway = with_callers(&flink, "");
    let unfinished = |caller, line| {
        let mut client = begin_as(&gateway, caller, line, &["transfer-encoding: chunked"]);
        client.write("1\r\na\r\n").map(|()| client)
    };
    let _held: Vec<_> = (0..16)
        .map(|_| {
            (
                unfinished("0", "GET /clusters/a/jobs"),
                unfinished("b", "POST /clusters/a/jobs/x/stop"),
            )
        })
        .collect();
    gateway.wait_for_metric(r#"budget_used{resource="requests"}"#, 32);
    assert_eq!(
        (
            status_as(&gateway, "a", "POST /clusters/a/jars/x/run"),
            flink.heads()
        ),
        (200, 1)
    );
    let large = request("GET /clusters/a/jobs", &[&login(0)], &"x".repeat(300_000));
    gateway
        .connect()
        .exchange(&large)
        .unwrap()
        .refusal(413, "body-too-large");
}

#[test]
fn uploads_that_are_never_finished_give_way_to_another_callers_run() {
    for framing in ["transfer-encoding: chunked", "content-length: 1000000"] {
        let flink = flink();
        let gateway = with_callers(&flink, "");
        let _held: Vec<_> = (0..12)
            .map(|n| {
                let caller = if n < 11 { "b" } else { "c" };
                let upload = begin_as(&gateway, caller, "POST /clusters/a/jars/upload", &[framing]);
                wait_until("it has begun", || flink.heads() == n + 1);
                upload
            })
            .collect();
        assert_eq!(status_as(&gateway, "a", "POST /clusters/a/jars/x/run"), 200);
        // Each of the two IO threads may cut one off before the run has its connection.
        let cut_off = || gateway.metric(r#"rejections_total{reason="client-timeout"}"#);
        wait_until("one has given way", || cut_off() > 0.0);
        assert!(cut_off() <= 2.0);
    }
}

#[test]
fn identical_reads_of_a_hung_cluster_cannot_fill_the_client_slots() {
    let flink = flink();
    let gateway = with_callers(&flink, "clients: {max_connections: 64}");
    let _crowd: Vec<_> = (0..200)
        .map(|_| begin_as(&gateway, "a", "GET /clusters/a/jobs/hang", &[]))
        .collect();
    wait_until("most have been refused", || {
        gateway.metric(r#"rejections_total{reason="too-many-clients"}"#) > 150.0
    });
    assert_eq!(
        [
            status_as(&gateway, "a", "GET /clusters/b/jobs"),
            status_as(&gateway, "a", "PATCH /clusters/a/jobs/x")
        ],
        [200; 2]
    );
}

#[test]
fn a_caller_who_fills_the_queue_leaves_a_place_for_another() {
    let (flink, gate) = Flink::gated();
    let gateway = with_callers(&flink, "defaults: {max_connections: 1, max_queue: 4}");
    let _flood: Vec<_> = (0..5)
        .map(|n| begin_as(&gateway, 0, &format!("GET /clusters/a/jobs/held-{n}"), &[]))
        .collect();
    gateway.wait_for_metric("upstream_queued", 4);
    let mut guest = begin_as(&gateway, 1, "GET /clusters/a/config", &[]);
    gateway.wait_for_metric(r#"rejections_total{reason="queue-full"}"#, 1);
    gate.open();
    assert_eq!(guest.response().status(), 200);
}

#[test]
fn an_http2_upload_to_a_hung_cluster_does_not_block_a_stop_beside_it() {
    let flink = flink();
    let gateway = Gateway::with_http2(&flink, "");
    let mut client = gateway.http2();
    let _uploads: Vec<_> = (0..3)
        .map(|_| {
            client
                .open("POST /clusters/a/jars/upload?hang&unread", &[])
                .send(vec![0; 30 << 20])
        })
        .collect();
    wait_until("they have begun", || flink.heads() == 3);
    sleep(Duration::from_millis(500));
    assert_eq!(client.call("POST /clusters/a/jobs/x/stop").status(), 200);
}

#[test]
fn http2_streams_that_are_reset_together_do_not_cost_a_run_its_response() {
    let (flink, gate) = Flink::gated();
    let gateway = Gateway::with_http2(&flink, "");
    let mut client = gateway.http2();
    let run = client.begin("POST /clusters/a/jars/held/run");
    wait_until("the run has arrived", || flink.heads() == 1);
    gateway.signal("STOP");
    let reads: Vec<_> = (0..90)
        .map(|_| client.begin("GET /clusters/a/jobs"))
        .collect();
    // The client sends in the background, and nothing shows when it has.
    sleep(Duration::from_millis(200));
    drop(reads);
    sleep(Duration::from_millis(200));
    gateway.signal("CONT");
    assert!(client.ping());
    gate.open();
    assert_eq!(run.read().unwrap().status(), 200);
}

#[test]
fn http2_streams_that_are_not_read_end_at_the_stall_timeout_despite_pings() {
    let flink = Flink::start(|_, peer| peer.json(200, &" ".repeat(70_000)));
    let gateway = Gateway::with_http2(&flink, "clients: {stall_timeout: 1s}");
    let mut client = gateway.http2();
    let unread: Vec<_> = (0..100)
        .map(|n| client.begin(&format!("GET /clusters/a/jobs/{n}")))
        .collect();
    wait_until("they have ended", || {
        client.ping()
            && flink.heads() == 100
            && gateway.metric("budget_used{resource=\"memory\"}") == 0.0
    });
    assert!(unread.into_iter().all(|stream| stream.read().is_err()));
    assert_eq!(client.call("GET /clusters/a/jobs").status(), 200);
}

#[test]
fn idle_connections_to_the_admin_port_do_not_fail_a_probe() {
    let gateway = Gateway::before(&Flink::echo(), "");
    let begun = |_| {
        Client::connect(gateway.admin).and_then(|mut client| client.write("GET").map(|()| client))
    };
    let _idle: Vec<_> = (0..300).map(begun).collect();
    assert_eq!(gateway.get_admin("/healthz").status(), 200);
}

#[test]
fn a_stalled_log_stops_only_what_must_be_audited() {
    let flink = flink();
    let mut gateway = with_callers(&flink, "");
    let mut client = gateway.connect();
    let log = gateway.log_lock();
    let stalled = log.lock().unwrap();
    (0..600).for_each(|_| {
        drop(
            client
                .exchange(&request("GET /clusters/a/jobs", &[], ""))
                .unwrap()
                .refusal(401, "login-required"),
        )
    });
    // The cancels that pass before the pipe is full are logged like any other.
    wait_until("the log is stalled", || {
        status_as(&gateway, "a", "PATCH /clusters/a/jobs/early") == 503
    });
    gateway
        .call("PATCH /clusters/a/jobs/late", &[&login("a")])
        .refusal(503, "audit-unavailable");
    assert_eq!(
        (
            status_as(&gateway, "a", "GET /clusters/a/jobs"),
            gateway.get_admin("/healthz").status()
        ),
        (200, 200)
    );
    assert_eq!(flink.count("late"), 0);

    drop(stalled);
    wait_until("the log flows again", || {
        status_as(&gateway, "a", "PATCH /clusters/a/jobs/x") == 200
    });
    let stalled = log.lock().unwrap();
    (0..600).for_each(|_| drop(client.exchange(&request("GET /clusters/a/jobs", &[], ""))));
    gateway.signal("TERM");
    let status = gateway.wait_for_exit();
    drop(stalled);
    assert!(status.success());
}

#[test]
fn wrong_guesses_wait_but_a_right_token_from_the_same_address_does_not() {
    let flink = flink();
    let gateway = with_callers(&flink, "");
    let mut guesses: Vec<_> = (0..150)
        .map(|n| begin_as(&gateway, format!("wrong-{n}"), "GET /clusters/a/jobs", &[]))
        .collect();
    wait_until("guesses are waiting", || {
        gateway.metric(r#"budget_used{resource="requests"}"#) > 50.0
    });
    assert_eq!(status_as(&gateway, "a", "GET /clusters/a/jobs"), 200);
    assert!(gateway.metric(r#"rejections_total{reason="bad-credentials"}"#) < 150.0);
    assert!(
        guesses
            .iter_mut()
            .all(|client| client.0.by_ref().bytes().next().is_some())
    );
}
