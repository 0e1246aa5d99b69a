//! What a request by id costs the fleet, and that gateways agree on it.

use serde_json::json;

use crate::support::*;

const OTHER: &str = "6e460cd084b677ca966e75ad8124888e";
const LIST: &str = "/jobs/overview";

fn fleet(a: &Flink, b: &Flink) -> Gateway {
    let clusters = format!(
        "clusters: {{a: {{url: '{}'}}, b: {{url: '{}'}}}}",
        a.address, b.address
    );
    let gateway = Gateway::start(&format!(
        "fleet: {{poll_interval: 300d, job_health: false}}\n{clusters}"
    ));
    assert_eq!(gateway.get("/clusters").status(), 200);
    gateway
}

#[test]
fn a_savepoint_asks_only_the_cluster_with_the_id_unless_it_also_cancels() {
    let (a, _) = Jobs::serve(&[(JOB, "x", "RUNNING")]);
    let (b, _) = Jobs::serve(&[]);
    let gateway = fleet(&a, &b);
    let before = b.count(LIST);
    for kind in ["savepoints", "checkpoints"].repeat(15) {
        assert_eq!(
            gateway
                .call(&format!("POST /jobs/{JOB}/{kind}"), &[])
                .cluster(),
            "a"
        );
        assert_eq!(
            gateway
                .get(&format!("/jobs/{JOB}/{kind}/{OTHER}"))
                .cluster(),
            "a"
        );
    }
    assert_eq!(b.count(LIST), before);
    let cancelling = request(
        &format!("POST /jobs/{JOB}/savepoints"),
        &[],
        r#"{"cancel-job": true}"#,
    );
    assert_eq!(
        gateway.connect().exchange(&cancelling).unwrap().cluster(),
        "a"
    );
    assert_eq!(b.count(LIST), before + 1);
}

#[test]
fn a_savepoint_follows_a_job_that_has_moved() {
    let (a, on_a) = Jobs::serve(&[(JOB, "x", "RUNNING")]);
    let (b, on_b) = Jobs::serve(&[]);
    let gateway = fleet(&a, &b);
    on_a.set(JOB, "x", "CANCELED");
    on_b.set(JOB, "x", "RUNNING");
    assert_eq!(
        gateway
            .call(&format!("POST /jobs/{JOB}/savepoints"), &[])
            .cluster(),
        "b"
    );
}

#[test]
fn a_repeated_miss_gets_a_poll_a_second_and_a_job_that_is_submitted_needs_no_search() {
    let (a, _) = Jobs::serve(&[]);
    let (b, on_b) = Jobs::serve(&[]);
    let began = std::time::Instant::now();
    let gateway = fleet(&a, &b);
    let path = format!("/jobs/{JOB}");
    for _ in 0..3 {
        gateway.get(&path).refusal(404, "unknown-id");
    }
    let polls = a.count(LIST);
    assert!((4..=2 + began.elapsed().as_secs()).contains(&(polls as u64)));
    on_b.set(JOB, "x", "RUNNING");
    gateway.call("POST /clusters/b/jars/x/run", &[]);
    assert!(gateway.get("/jobs").text().contains(JOB));
    assert_eq!(gateway.get(&path).cluster(), "b");
    assert_eq!(a.count(LIST), polls);
}

#[test]
fn each_cancel_sees_a_copy_that_has_just_started_but_a_flood_of_them_is_paced() {
    let (a, _) = Jobs::serve(&[(JOB, "x", "RUNNING")]);
    let (b, on_b) = Jobs::serve(&[]);
    let gateway = fleet(&a, &b);
    let stop = format!("POST /jobs/{JOB}/stop");
    let before = b.count(LIST);
    let began = std::time::Instant::now();
    (0..23).for_each(|_| assert_eq!(gateway.call(&stop, &[]).cluster(), "a"));
    assert_eq!(b.count(LIST), before + 23);
    assert!(began.elapsed().as_secs() >= 1);
    on_b.set(JOB, "x", "RUNNING");
    gateway.call(&stop, &[]).refusal(400, "ambiguous-id");
}

/// The job has ended here, and it knows one trigger.
fn ended(trigger: &'static str) -> Flink {
    Flink::start(move |request, peer| match request.target() {
        LIST => peer.json(
            200,
            &json!({"jobs": [{"jid": JOB, "state": "FINISHED"}]}).to_string(),
        ),
        "/overview" => peer.json(200, r#"{"flink-version": "2.3.0"}"#),
        target if target.ends_with(trigger) || target.ends_with("both") => {
            peer.json(200, &json!(trigger).to_string())
        }
        _ => peer.json(404, r#"{"errors": ["Operation not found under key"]}"#),
    })
}

#[test]
fn a_stops_status_is_found_by_a_gateway_that_never_saw_the_stop_and_read_only_once() {
    let a = ended("first");
    let b = ended("second");
    let gateway = fleet(&a, &b);
    let status = |trigger: &str| gateway.get(&format!("/v1/jobs/{JOB}/savepoints/{trigger}"));
    assert_eq!(
        (status("second").json(), b.count("/second")),
        (json!("second"), 1)
    );
    assert_eq!(status("first").cluster(), "a");
    assert_eq!(
        (
            status("neither").status(),
            status("neither").header("x-flink-gateway-error")
        ),
        (404, None)
    );

    status("both").refusal(400, "ambiguous-id");
    b.stop();
    assert_eq!(
        (status("first").status(), status("second").status()),
        (200, 503)
    );
}
