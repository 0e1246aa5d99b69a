//! Routing by id, the merged view and the fleet page.

use serde_json::{Value, json};

use crate::support::*;

const OTHER: &str = "6e460cd084b677ca966e75ad8124888e";

/// Polls once at the start, and then not during the test.
fn fleet(a: &Flink, b: &Flink) -> Gateway {
    let gateway = Gateway::start(&format!(
        "fleet: {{poll_interval: 300d, job_health: false}}\nclusters: {{a: {{url: '{}'}}, b.prod: {{url: '{}'}}}}",
        a.address, b.address
    ));
    assert_eq!(gateway.get("/clusters").status(), 200);
    gateway
}

fn served_by(response: &Message) -> &str {
    response
        .header("x-flink-gateway-cluster")
        .unwrap_or_else(|| panic!("{}", response.text()))
}

fn names(gateway: &Gateway, query: &str) -> Vec<Value> {
    gateway.get(&format!("/jobs/overview{query}")).json()["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["name"].clone())
        .collect()
}

#[test]
fn every_job_and_application_route_finds_its_cluster_in_any_letter_case() {
    let (a, _) = Jobs::serve(&[(OTHER, "x", "RUNNING")]);
    let (b, _) = Jobs::serve(&[(JOB, "y", "RUNNING")]);
    let gateway = fleet(&a, &b);
    let by_id = flink_routes().into_iter().filter(|(_, path, _)| {
        path.split('/').nth(2) == Some(JOB)
            && (path.starts_with("/jobs/") || path.starts_with("/applications/"))
    });
    let mut walked = 0;
    for (method, path, _) in by_id {
        let path = format!("/v1{}", path.replace(JOB, &JOB.to_uppercase()));
        // Each change waits for a look, which a change by name lets start at once.
        ["a", "b.prod"]
            .iter()
            .for_each(|name| drop(gateway.call(&format!("POST /clusters/{name}/jobs"), &[])));
        let response = gateway.call(&format!("{method} {path}"), &[]);
        assert_eq!(
            (served_by(&response), response.json()),
            ("b.prod", json!(path))
        );
        walked += 1;
    }
    assert!(walked > 50);
}

#[test]
fn a_job_submitted_a_moment_ago_is_found() {
    let (a, _) = Jobs::serve(&[]);
    let (b, jobs) = Jobs::serve(&[]);
    let gateway = fleet(&a, &b);
    jobs.set(JOB, "new", "RUNNING");
    assert_eq!(served_by(&gateway.get(&format!("/jobs/{JOB}"))), "b.prod");
}

#[test]
fn a_miss_is_404_only_if_every_cluster_answered() {
    let (a, _) = Jobs::serve(&[]);
    let (b, _) = Jobs::serve(&[]);
    let gateway = fleet(&a, &b);
    gateway
        .get(&format!("/jobs/{JOB}"))
        .refusal(404, "unknown-id");
    b.stop();
    assert!(
        gateway
            .call(&format!("PATCH /jobs/{JOB}"), &[])
            .refusal(503, "fleet-incomplete")
            .contains("b.prod")
    );
}

#[test]
fn a_flood_of_unknown_ids_does_not_multiply_load() {
    let (a, _) = Jobs::serve(&[]);
    let (b, _) = Jobs::serve(&[]);
    let began = std::time::Instant::now();
    let gateway = fleet(&a, &b);
    let mut clients: Vec<_> = (0..200)
        .map(|n| gateway.begin(&format!("GET /jobs/{n:032x}")))
        .collect();
    clients
        .iter_mut()
        .for_each(|client| drop(client.response().refusal(404, "unknown-id")));
    assert!(
        a.count("/jobs/overview") as u64 <= 2 + began.elapsed().as_secs(),
        "{}",
        a.count("/jobs/overview")
    );
}

#[test]
fn of_several_copies_only_a_lone_live_one_is_taken() {
    let (a, on_a) = Jobs::serve(&[(JOB, "x", "CANCELED")]);
    let (b, on_b) = Jobs::serve(&[(JOB, "x", "RUNNING")]);
    let gateway = fleet(&a, &b);
    assert_eq!(served_by(&gateway.get(&format!("/jobs/{JOB}"))), "b.prod");

    // The index still has one live copy; a change must not go by it.
    for (state_on_a, state_on_b) in [("RESTARTING", "RUNNING"), ("FAILED", "FINISHED")] {
        on_a.set(JOB, "x", state_on_a);
        on_b.set(JOB, "x", state_on_b);
        let text = gateway
            .call(&format!("PATCH /jobs/{JOB}"), &[])
            .refusal(400, "ambiguous-id");
        assert!(
            text.contains(&format!(
                "/clusters/a/jobs/{JOB}, /clusters/b.prod/jobs/{JOB}"
            )),
            "{text}"
        );
    }
    assert!(
        [a.seen(), b.seen()]
            .concat()
            .iter()
            .all(|sent| sent.method() == "GET")
    );
}

#[test]
fn recorded_lists_of_both_versions_merge_into_a_shape_that_both_clis_read() {
    let serve = |list: &'static str| Flink::start(move |_, peer| peer.json(200, list));
    let old = include_str!("../data/1.20.5-jobs-overview.json");
    let new = include_str!("../data/2.3.0-jobs-overview.json");
    let a = serve(old);
    let b = serve(new);
    let mut merged = fleet(&a, &b).get("/v1/jobs/overview").json();
    merged["jobs"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|job| {
            for added in ["health", "flink-version", "labels", "checkpoint-interval"] {
                job.as_object_mut().unwrap().remove(added).unwrap();
            }
        });

    let jobs_of = |list: &str, cluster: &str| {
        let mut jobs = serde_json::from_str::<Value>(list).unwrap()["jobs"]
            .as_array()
            .unwrap()
            .clone();
        for job in &mut jobs {
            (job["cluster"], job["pending-operators"]) = (json!(cluster), json!(0));
        }
        jobs
    };
    assert_eq!(
        merged,
        json!({"jobs": ([jobs_of(old, "a"), jobs_of(new, "b.prod")].concat()), "unreachable": []})
    );
}

#[test]
fn lists_are_merged_summed_and_filtered() {
    let (a, _) = Jobs::serve(&[(OTHER, "Fraud check", "FAILED")]);
    let (b, _) = Jobs::serve(&[(JOB, "orders", "RUNNING")]);
    let gateway = fleet(&a, &b);
    assert_eq!(
        gateway.get("/jobs").json()["jobs"][1],
        json!({"id": JOB, "status": "RUNNING", "cluster": "b.prod"})
    );
    let overview = gateway.get("/overview").json();
    assert_eq!(
        ["slots-total", "jobs-running", "jobs-failed"].map(|key| overview[key].as_u64().unwrap()),
        [8, 1, 1]
    );

    assert_eq!(names(&gateway, "?cluster=*.prod"), ["orders"]);
    assert_eq!(names(&gateway, "?state=failed,restarting"), ["Fraud check"]);
    assert_eq!(names(&gateway, "?name=FRAUD+c&cluster=a"), ["Fraud check"]);
    for bad in ["?state=runing", "?stat=RUNNING"] {
        gateway
            .get(&format!("/jobs{bad}"))
            .refusal(400, "bad-request");
    }
    assert_eq!(
        (
            gateway.metric(r#"jobs{cluster="a",state="FAILED"}"#),
            gateway.metric("cluster_up")
        ),
        (1.0, 2.0)
    );
}

#[test]
fn a_change_through_the_gateway_shows_in_the_next_list() {
    let (a, _) = Jobs::serve(&[(JOB, "x", "RUNNING")]);
    let (b, _) = Jobs::serve(&[(OTHER, "y", "RUNNING")]);
    let gateway = fleet(&a, &b);
    gateway.call(&format!("PATCH /clusters/a/jobs/{JOB}"), &[]);
    assert_eq!(names(&gateway, "?state=running"), ["y"]);
    gateway.call(&format!("PATCH /jobs/{OTHER}"), &[]);
    assert_eq!(names(&gateway, "?state=cancelled").len(), 2);
}

#[test]
fn an_unreachable_cluster_keeps_its_entries_and_is_never_blocked() {
    let (a, _) = Jobs::serve(&[]);
    let (b, _) = Jobs::serve(&[(JOB, "y", "RUNNING")]);
    let gateway = fleet(&a, &b);
    b.stop();
    gateway
        .get(&format!("/jobs/{OTHER}"))
        .refusal(503, "fleet-incomplete");

    let list = gateway.get("/jobs/overview").json();
    assert_eq!(
        [&list["jobs"][0]["name"], &list["unreachable"][0]["cluster"]],
        ["y", "b.prod"]
    );
    assert!(list["unreachable"][0]["age-ms"].as_u64().unwrap() > 0);
    let entry = &gateway.get("/clusters").json()["clusters"][1];
    assert_eq!(
        [&entry["status"], &entry["flink-version"], &entry["link"]],
        ["down", "2.3.0", "/clusters/b.prod/"]
    );
    assert!(
        entry["error"].as_str().unwrap().contains("refused")
            && entry["jobs"] == json!({"RECONCILING": 1})
    );

    b.resume();
    assert_eq!(
        (
            gateway.get(&format!("/jobs/{JOB}")).status(),
            gateway.metric(r#"cluster_up{cluster="b.prod"}"#)
        ),
        (200, 0.0)
    );
}

#[test]
fn a_cluster_that_hangs_or_talks_nonsense_delays_no_other() {
    let hung = Flink::start(|_, peer| peer.stall());
    let odd = Flink::start(|_, peer| peer.json(200, r#"{"jobs":[{"jid":1}]}"#));
    let (good, jobs) = Jobs::serve(&[]);
    let gateway = Gateway::start(&format!(
        "fleet: {{poll_interval: 20ms}}\nclusters: {{a: {{url: '{}'}}, b: {{url: '{}'}}, c: {{url: '{}'}}}}",
        hung.address, odd.address, good.address
    ));
    jobs.set(JOB, "x", "RUNNING");
    wait_until("the good one was polled often", || {
        good.count("/jobs/overview") > 10
    });
    assert_eq!((hung.heads(), gateway.metric("jobs{")), (1, 1.0));
    assert_eq!(
        gateway.get("/clusters?cluster=b").json()["clusters"][0]["status"],
        "down"
    );
}

#[test]
fn with_polling_off_lists_and_ids_still_work() {
    let (flink, _) = Jobs::serve(&[(JOB, "x", "RUNNING")]);
    let gateway = Gateway::before(&flink, "");
    gateway.call("POST /clusters/a/jobs", &[]);
    assert_eq!(flink.heads(), 1);
    assert_eq!(
        (
            names(&gateway, "").len(),
            served_by(&gateway.get(&format!("/jobs/{JOB}")))
        ),
        (1, "a")
    );
    // These would stay as they are now for ever.
    let metrics = gateway.get_admin("/metrics").text();
    assert!(!metrics.contains("cluster_up") && !metrics.contains("gateway_jobs"));
}

#[test]
fn any_other_flink_path_at_the_root_shows_how_to_name_a_cluster() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    for line in [
        "POST /v1/jobs",
        "GET /config",
        "POST /jars/upload",
        "GET /jobs/metrics",
        "DELETE /cluster",
        "GET /applications/overview",
    ] {
        assert!(
            gateway
                .call(line, &[])
                .refusal(400, "no-cluster-named")
                .contains("/clusters/NAME")
        );
    }
    assert_eq!(flink.heads(), 0);
}

#[test]
fn the_page_puts_trouble_first_searches_and_keeps_names_as_text() {
    let (a, _) = Jobs::serve(&[(JOB, "<script>alert(1)</script>", "RUNNING")]);
    let (b, _) = Jobs::serve(&[(OTHER, "fraud", "FAILING")]);
    let gateway = fleet(&a, &b);
    let page = gateway.get("/").text();
    assert!(page.find(OTHER).unwrap() < page.find(JOB).unwrap());
    assert!(
        page.contains("alert(1)")
            && !page.contains("<script>alert")
            && page.contains(&format!("\"clusters/a/#/job/running/{JOB}/overview"))
    );
    for query in ["FRAUD", "6E460CD0", "b.prod"] {
        let page = gateway.get(&format!("/?q={query}")).text();
        assert!(page.contains(OTHER) && !page.contains(JOB), "{query}");
    }
    assert!(!gateway.get("/?q=%22%3E%3Cimg").text().contains("<img"));
}

#[test]
fn the_page_stays_small_with_ten_thousand_jobs() {
    let jobs: Vec<_> = (0..10_000).map(|n| json!({"jid": format!("{n:032x}"), "name": format!("job-{n}"), "state": if n == 9_999 { "FAILING" } else { "RUNNING" }})).collect();
    let list = json!({"jobs": jobs}).to_string();
    let flink = Flink::start(move |_, peer| peer.json(200, &list));
    let gateway = Gateway::before(&flink, "fleet: {poll_interval: 300d, job_health: false}");
    wait_until("the list is known", || {
        gateway.get("/").text().contains("job-9999")
    });
    let page = gateway.get("/").text();
    assert!(page.len() < 200_000 && page.contains("job-9999") && page.contains("1–50 of 10000"));
    assert!(gateway.get("/?q=job-7777").text().contains(">job-7777<"));
}

#[test]
fn an_ended_copy_gets_no_change_while_a_cluster_that_may_have_a_live_one_is_silent() {
    let (a, _) = Jobs::serve(&[(JOB, "old", "CANCELED")]);
    let b = Flink::start(|_, peer| peer.json(503, "{}"));
    fleet(&a, &b)
        .call(&format!("PATCH /jobs/{JOB}"), &[])
        .refusal(503, "fleet-incomplete");
    assert_eq!(a.count(JOB), 0);
}

#[test]
fn entries_that_could_not_be_renewed_do_not_pass_for_fresh() {
    let changed = std::sync::atomic::AtomicBool::new(false);
    let slow = Flink::start(move |request, peer| {
        match changed.fetch_or(
            request.method() == "PATCH",
            std::sync::atomic::Ordering::SeqCst,
        ) {
            false => peer.json(200, r#"{"jobs":[]}"#),
            true => peer.stall(),
        }
    });
    let gateway = fleet(&slow, &Jobs::serve(&[]).0);
    gateway.call("PATCH /clusters/a/jobs/x", &[]);
    assert_eq!(
        gateway.get("/jobs").json()["unreachable"][0]["cluster"],
        "a"
    );
}
