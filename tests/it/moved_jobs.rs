//! By id, the index may be up to a poll old. That never misleads a client, and no client can turn it
//! into a flood of polls.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::*;

const NO_MORE_POLLS: &str = "fleet: {poll_interval: 300d, job_health: false}";

/// Has `JOB` in the state that the test sets, or not at all, and answers about it as Flink does.
fn cluster_with(state: Option<&'static str>) -> (Flink, Arc<Mutex<Option<&'static str>>>) {
    let state = Arc::new(Mutex::new(state));
    let shared = state.clone();
    let flink = Flink::start(move |request, peer| {
        let job = shared
            .lock()
            .unwrap()
            .map(|state| json!({"jid": JOB, "name": "x", "state": state}));
        match (request.target(), job) {
            ("/jobs/overview", job) => peer.json(200, &json!({"jobs": job.as_slice()}).to_string()),
            ("/overview" | "/config", _) => peer.json(200, "{}"),
            (_, Some(job)) => peer.json(200, &job.to_string()),
            (_, None) => peer.json(
                404,
                &json!({"errors": [format!("Job {JOB} not found")]}).to_string(),
            ),
        }
    });
    (flink, state)
}

#[test]
fn a_job_that_moved_behind_the_gateways_back_is_read_where_it_now_runs() {
    for left_behind in [Some("FINISHED"), None] {
        let (a, on_a) = cluster_with(Some("RUNNING"));
        let (b, on_b) = cluster_with(None);
        let clusters = format!(
            "clusters: {{a: {{url: '{}'}}, b: {{url: '{}'}}}}",
            a.address, b.address
        );
        let gateway = Gateway::start(&format!("{NO_MORE_POLLS}\n{clusters}"));
        assert_eq!(gateway.get(&format!("/jobs/{JOB}")).cluster(), "a");

        *on_a.lock().unwrap() = left_behind;
        *on_b.lock().unwrap() = Some("RUNNING");
        let response = gateway.get(&format!("/jobs/{JOB}"));
        assert_eq!(
            (response.status(), response.cluster()),
            (200, "b"),
            "{left_behind:?}"
        );
    }
}

#[test]
fn cancels_that_are_refused_poll_no_other_cluster() {
    let (a, _) = cluster_with(Some("RUNNING"));
    let (b, _) = cluster_with(None);
    for (role_on_a, setting, reason) in [
        ("viewer", "", "forbidden"),
        ("editor", ", frozen: maintenance", "frozen"),
    ] {
        let gateway = Gateway::start(&format!(
            "{NO_MORE_POLLS}\nclusters: {{a: {{url: '{}'{setting}}}, b: {{url: '{}'}}}}\nauth: {{grants: [\
             {{subject: anonymous, role: {role_on_a}, clusters: a}}, {{subject: anonymous, role: editor, clusters: b}}]}}",
            a.address, b.address
        ));
        assert_eq!(gateway.get(&format!("/jobs/{JOB}")).cluster(), "a");
        let polls = b.count("/jobs/overview");
        for _ in 0..10 {
            gateway
                .call(&format!("PATCH /jobs/{JOB}"), &[])
                .refusal(403, reason);
        }
        assert!(b.count("/jobs/overview") <= polls + 1, "{reason}");
    }
}

#[test]
fn a_hub_finds_a_job_on_the_first_cluster_that_a_site_has_for_this_caller() {
    let (other, _) = cluster_with(None);
    let (mine, _) = cluster_with(Some("RUNNING"));
    let clusters = |more: &str| format!("clusters: {{other: {{url: '{}'}}{more}}}", other.address);
    let site = Gateway::start(&clusters(""));
    let hub = Gateway::start(&format!(
        "{NO_MORE_POLLS}\nsites: {{eu: {{url: 'http://{}'}}}}\n\
         auth: {{grants: [{{subject: anonymous, role: editor, clusters: mine.eu}}]}}",
        site.address
    ));
    let job = format!("/jobs/{JOB}");
    wait_until("the site is listed", || hub.get(&job).status() == 404);

    let with_mine = clusters(&format!(", mine: {{url: '{}'}}", mine.address));
    site.reload("success", |folder| folder.configure(&with_mine));
    // For a moment the hub may know the job before it has a route to its cluster, and say 503.
    wait_until("it is found", || {
        let response = hub.get(&job);
        assert_ne!(response.status(), 404);
        response.status() == 200 && response.cluster() == "mine.eu"
    });
}
