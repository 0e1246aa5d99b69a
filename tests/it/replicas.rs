//! Jars live on one replica.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::*;

fn replica(name: &'static str) -> Flink {
    Flink::start(move |_, peer| {
        let files = [format!("{name}.jar"), format!("{name}#7.jar")]
            .map(|id| serde_json::json!({"id": id}));
        peer.json(
            200,
            &serde_json::json!({"replica": name, "jobs": [], "files": files}).to_string(),
        )
    })
}

fn before(first: &Flink, second: &Flink, yaml: &str) -> Gateway {
    Gateway::start(&format!(
        "clusters: {{a: {{url: ['{}', '{}']}}}}\n{yaml}",
        first.address, second.address
    ))
}

fn responding(gateway: &Gateway, line: &str) -> String {
    gateway.call(line, &[]).json()["replica"]
        .as_str()
        .unwrap_or("none")
        .into()
}

#[test]
fn every_gateway_holds_to_the_same_replica_before_during_and_after_a_failure() {
    let first = replica("first");
    let second = replica("second");
    let gateways = [before(&first, &second, ""), before(&first, &second, "")];
    let all_use = |name: &str| {
        (0..20).all(|n| responding(&gateways[n % 2], "POST /clusters/a/jars/upload") == name)
    };
    assert!(all_use("first"));
    first.stop();
    wait_until("its connections are closed", || first.open() == 0);
    assert!(all_use("second"));
    first.resume();
    wait_until("both are back on the first", || all_use("first"));
}

#[test]
fn any_gateway_runs_a_jar_where_it_is() {
    let first = replica("first");
    let second = replica("second");
    let gateway = before(&first, &second, "");
    for line in [
        "POST /clusters/a/v1/jars/second.jar/run",
        "DELETE /clusters/a/jars/second.jar",
        "POST /clusters/a/jars/second%237.jar/run",
    ] {
        assert_eq!(responding(&gateway, line), "second");
    }
    assert_eq!(
        responding(&gateway, "POST /clusters/a/jars/nowhere.jar/run"),
        "first"
    );
    second.stop();
    assert!(
        gateway
            .call("POST /clusters/a/jars/second.jar/run", &[])
            .refusal(503, "unreachable")
            .contains("jar")
    );
    assert_eq!(
        (
            responding(&gateway, "POST /clusters/a/jars/first.jar/run").as_str(),
            first.count("second")
        ),
        ("first", 0)
    );
}

#[test]
fn a_change_of_replica_is_logged() {
    let first = replica("first");
    let second = replica("second");
    let gateway = before(&first, &second, "");
    gateway.get("/clusters/a/config");
    first.stop();
    gateway.get("/clusters/a/config");
    let line = gateway.wait_for_log("another replica");
    assert_eq!(
        [&line["from"], &line["to"]],
        [&first.address.to_string(), &second.address.to_string()]
    );
}

#[test]
fn polls_move_calls_off_a_replica_that_hangs() {
    let hanging = Arc::new(AtomicBool::new(true));
    let hangs = hanging.clone();
    let first = Flink::start(move |_, peer| {
        if hangs.load(SeqCst) {
            peer.stall()
        } else {
            peer.json(200, r#"{"replica":"first","jobs":[]}"#)
        }
    });
    let second = replica("second");
    let gateway = before(
        &first,
        &second,
        "fleet: {poll_interval: 100ms}\ndefaults: {read_timeout: 500ms}",
    );
    gateway.wait_for_metric("cluster_up", 1);
    assert_eq!(
        responding(&gateway, "POST /clusters/a/jars/upload"),
        "second"
    );
    hanging.store(false, SeqCst);
    wait_until("the first is back", || {
        responding(&gateway, "GET /clusters/a/config") == "first"
    });
}

#[test]
fn polls_move_calls_off_a_replica_that_only_fails_but_its_jars_stay_there() {
    let first = Flink::start(
        |request, peer| match request.target().starts_with("/jars") {
            true => peer.json(200, r#"{"replica":"first","files":[{"id":"first.jar"}]}"#),
            _ => peer.json(500, "{}"),
        },
    );
    let second = replica("second");
    let gateway = before(&first, &second, "");
    assert_eq!(
        responding(&gateway, "POST /clusters/a/jars/upload"),
        "first"
    );
    gateway.get("/jobs");
    wait_until("it has been probed twice", || first.count("/overview") >= 3);
    assert_eq!(
        responding(&gateway, "POST /clusters/a/jars/upload"),
        "second"
    );
    assert_eq!(
        responding(&gateway, "POST /clusters/a/jars/first.jar/run"),
        "first"
    );
}

#[test]
fn a_standby_that_redirects_to_the_active_replica_is_passed_over() {
    let second = replica("second");
    let active = second.address;
    let standby = Flink::start(move |request, peer| {
        peer.respond(
            307,
            &[&format!("location: http://{active}{}", request.target())],
            "",
        )
    });
    for line in ["GET /clusters/a/jobs", "POST /clusters/a/jobs/x/stop"] {
        let gateway = before(&standby, &second, "");
        assert!((0..3).all(|_| responding(&gateway, line) == "second"));
    }
    assert_eq!((standby.count("/stop"), second.count("/stop")), (1, 3));
    assert!(
        Gateway::before(&standby, "")
            .get("/clusters/a/jobs")
            .refusal(503, "unreachable")
            .contains("standby")
    );
}

#[test]
fn a_run_that_is_redirected_anywhere_but_to_another_replica_is_sent_once_and_gets_502() {
    for location in ["http://HOST", "", "http://elsewhere.test:8081"] {
        let redirecting = Flink::start(move |request, peer| {
            let host = request.header("host").unwrap();
            let location = location.replace("HOST", host);
            peer.respond(
                307,
                &[&format!("location: {location}{}", request.target())],
                "",
            )
        });
        let second = replica("second");
        for gateway in [
            before(&redirecting, &second, ""),
            Gateway::before(&redirecting, ""),
        ] {
            let text = gateway
                .call("POST /clusters/a/jobs", &[])
                .refusal(502, "upstream-failed");
            assert!(text.contains("redirects"), "{text}");
        }
        assert_eq!(redirecting.heads(), 2);
        assert_eq!(second.heads(), 0);
    }
}

#[test]
fn one_job_whose_reads_fail_or_hang_moves_no_request_to_another_replica() {
    let first = Flink::start(|request, peer| match request.target() {
        "/jobs/overview" => {
            let job = serde_json::json!({"jid": JOB, "name": "x", "state": "RESTARTING"});
            peer.json(200, &serde_json::json!({"jobs": [job]}).to_string())
        }
        target if target.ends_with("/plan") => peer.stall(),
        target if target.contains(JOB) => peer.json(500, r#"{"errors":["no"]}"#),
        _ => peer.json(200, r#"{"replica":"first"}"#),
    });
    let second = replica("second");
    let yaml = "fleet: {poll_interval: 100ms}\ndefaults: {read_timeout: 2s}";
    let gateway = before(&first, &second, yaml);
    wait_until("its health has been checked", || first.count(JOB) > 0);
    gateway
        .get(&format!("/clusters/a/jobs/{JOB}/plan"))
        .refusal(503, "upstream-timeout");
    assert_eq!(responding(&gateway, "GET /clusters/a/config"), "first");
    assert_eq!(second.heads(), 0);
}

#[test]
fn the_debug_log_names_the_replica_and_says_why_a_request_is_repeated() {
    let second = replica("second");
    let active = second.address;
    let standby = Flink::start(move |request, peer| {
        let location = format!("location: http://{active}{}", request.target());
        peer.respond(307, &[&location], "")
    });
    let gateway = before(&standby, &second, "log: {level: debug}");
    assert_eq!(responding(&gateway, "GET /clusters/a/config"), "second");
    assert_eq!(gateway.wait_for_log("and is repeated")["why"], "Standby");
    wait_until("both attempts are logged", || {
        gateway.logged("goes to a replica").len() == 2
    });
    assert_eq!(
        gateway.logged("goes to a replica")[1]["replica"],
        active.to_string()
    );
}
