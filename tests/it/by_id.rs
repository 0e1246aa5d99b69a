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
    let ((a, _), (b, _)) = (Jobs::serve(&[(JOB, "x", "RUNNING")]), Jobs::serve(&[]));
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
    let ((a, on_a), (b, on_b)) = (Jobs::serve(&[(JOB, "x", "RUNNING")]), Jobs::serve(&[]));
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
fn a_repeated_miss_costs_nothing_but_a_job_that_is_submitted_is_found_at_once() {
    let ((a, _), (b, on_b)) = (Jobs::serve(&[]), Jobs::serve(&[]));
    let (gateway, path) = (fleet(&a, &b), format!("/jobs/{JOB}"));
    gateway.get(&path).refusal(404, "unknown-id");
    let before = a.count(LIST);
    (0..20).for_each(|_| drop(gateway.get(&path).refusal(404, "unknown-id")));
    on_b.set(JOB, "x", "RUNNING");
    gateway.call("POST /clusters/b/jars/x/run", &[]);
    assert_eq!((gateway.get(&path).cluster(), a.count(LIST)), ("b", before));
}

#[test]
fn each_cancel_sees_a_copy_that_has_just_started_but_a_flood_of_them_is_paced() {
    let ((a, _), (b, on_b)) = (Jobs::serve(&[(JOB, "x", "RUNNING")]), Jobs::serve(&[]));
    let (gateway, stop) = (fleet(&a, &b), format!("POST /jobs/{JOB}/stop"));
    let (before, began) = (b.count(LIST), std::time::Instant::now());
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
    let (a, b) = (ended("first"), ended("second"));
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
    let before = a.count(LIST);
    assert_eq!((status("neither").status(), a.count(LIST)), (404, before));
    status("both").refusal(400, "ambiguous-id");
    b.stop();
    assert_eq!(
        (status("first").status(), status("second").status()),
        (200, 503)
    );
}
