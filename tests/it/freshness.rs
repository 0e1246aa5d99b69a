//! Nothing is 404 from memory, and what a site sends is input.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use crate::support::*;

const QUICK: &str = "fleet: {poll_interval: 100ms}";
const NEVER: &str = "fleet: {poll_interval: 300d, job_health: false}";
const CLUSTER: &str = "{\"cluster\":{\"name\":\"o\",\"polled-ms\":0}}\n";
const END: &str = "{\"end\":{\"incomplete\":false}}\n";
const FROM_A_GATEWAY: &[&str] = &["x-flink-gateway-export: 1"];

fn job_line(id: &str) -> String {
    format!("{{\"job\":[{{\"jid\":\"{id}\",\"state\":\"RUNNING\"}},null]}}\n")
}

fn site_that_sends(export: String) -> Flink {
    Flink::start(move |_, peer| peer.respond(200, FROM_A_GATEWAY, &export))
}

fn hub(site: &Flink, yaml: &str) -> Gateway {
    let address = site.address;
    Gateway::start(&format!(
        "{yaml}\nsites: {{eu: {{url: 'http://{address}'}}}}"
    ))
}

fn site_entry(hub: &Gateway) -> Value {
    hub.get("/clusters").json()["sites"][0].take()
}

#[test]
fn an_id_that_was_just_missed_is_found_once_its_job_has_started_and_again_when_it_moves() {
    let (a, on_a) = Jobs::serve(&[]);
    let (b, on_b) = Jobs::serve(&[]);
    let gateway = Gateway::start(&format!(
        "{NEVER}\nclusters: {{a: {{url: '{}'}}, b: {{url: '{}'}}}}",
        a.address, b.address
    ));
    let job = format!("/jobs/{JOB}");
    gateway.get(&job).refusal(404, "unknown-id");
    on_a.set(JOB, "x", "CANCELED");
    assert_eq!(gateway.get(&job).cluster(), "a");
    on_b.set(JOB, "x", "RUNNING");
    assert_eq!(gateway.get(&job).cluster(), "b");

    let other = "0".repeat(32);
    let status = format!("/jobs/{other}/savepoints/{JOB}");
    gateway.get(&status).refusal(404, "unknown-id");
    on_b.set(&other, "y", "RUNNING");
    assert_eq!(gateway.get(&status).cluster(), "b");
}

#[test]
fn a_site_whose_list_stalls_after_its_head_is_down_and_is_named_with_its_address() {
    let stalls = Arc::new(AtomicBool::new(false));
    let stalls_now = stalls.clone();
    let site = Flink::start(move |_, peer| {
        if stalls_now.load(SeqCst) {
            let head =
                "HTTP/1.1 200 OK\r\nx-flink-gateway-export: 1\r\ncontent-length: 999\r\n\r\n";
            peer.write_then(head, Peer::stall);
        } else {
            let export = format!("{CLUSTER}{}{END}", job_line(JOB));
            peer.respond(200, FROM_A_GATEWAY, &export);
        }
    });
    let hub = hub(&site, QUICK);
    hub.wait_for_metric("site_up", 1);
    stalls.store(true, SeqCst);
    hub.wait_for_metric("site_up", 0);
    assert_eq!(hub.get("/jobs").json()["jobs"][0]["status"], "RECONCILING");
    let error = site_entry(&hub)["error"].to_string();
    assert!(
        error.contains("in time") && !error.contains("JobManager"),
        "{error}"
    );
    assert!(error.contains(&site.address.to_string()), "{error}");
}

#[test]
fn a_job_whose_line_cannot_be_read_is_never_404() {
    let unreadable = format!("{{\"job\":{{\"jid\":\"{JOB}\"}}}}\n");
    let site = site_that_sends(format!("{CLUSTER}{unreadable}{END}"));
    let hub = hub(&site, NEVER);
    hub.wait_for_metric("clusters", 1);
    let response = hub.get(&format!("/jobs/{JOB}"));
    assert!(response.refusal(503, "fleet-incomplete").contains("o.eu"));
    assert_eq!(hub.get("/jobs").json()["incomplete"], true);
}

#[test]
fn an_export_of_900_000_jobs_is_refused_by_name_within_the_limit_even_amid_cancels() {
    let jobs = job_line(JOB).repeat(900_000);
    let site = site_that_sends(format!("{CLUSTER}{jobs}{END}"));
    let hub = hub(&site, &format!("{NEVER}\nmemory_limit: 128MiB"));
    let cancel = format!("PATCH /jobs/{JOB}");
    // An unoptimized build may not read all of the lines in time, and then refuses the whole site.
    wait_until("the list is refused", || {
        let clusters = hub.get("/clusters").text();
        ["raise memory_limit", "over 50,000 jobs", "in time"]
            .iter()
            .any(|cause| clusters.contains(cause))
    });
    let mut cancels: Vec<_> = (0..10).map(|_| hub.begin(&cancel)).collect();
    for cancel in &mut cancels {
        cancel.response().refusal(503, "fleet-incomplete");
    }
    let peak = hub.status("VmHWM");
    assert!(peak < 128 * 1024, "{peak} KiB");
}

#[test]
fn a_site_that_lists_nothing_is_pointed_out() {
    let site = site_that_sends(END.into());
    let hub = hub(&site, NEVER);
    hub.wait_for_log("a site lists no clusters");
    hub.wait_for_metric("site_up", 1);
    assert!(site_entry(&hub)["warning"].to_string().contains("grant"));
    assert!(hub.get("/").text().contains("is up, but it lists no"));
}

#[test]
fn a_link_to_a_cluster_of_a_site_that_is_down_names_the_site() {
    let site = Flink::echo();
    site.stop();
    let response = hub(&site, NEVER).get("/clusters/orders.eu/");
    let text = response.refusal(503, "unknown-cluster");
    assert!(text.contains("site eu is down"), "{text}");
}

#[test]
fn a_cluster_that_is_down_is_named_with_its_address() {
    let flink = Flink::start(|_, peer| peer.json(404, "{}"));
    let gateway = Gateway::before(&flink, NEVER);
    let logged = gateway.wait_for_log("a cluster is down")["error"].take();
    assert_eq!(
        gateway.get("/clusters").json()["clusters"][0]["error"],
        logged
    );
    assert!(logged.to_string().contains(&flink.address.to_string()));
}

#[test]
fn a_name_or_a_typo_in_place_of_an_id_is_told_how_to_find_the_id() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    for path in ["/jobs/orders", "/jobs/oveview", "/v1/jobs/1234/exceptions"] {
        let text = gateway.get(path).refusal(400, "no-cluster-named");
        assert!(text.contains("/jobs/overview?name="), "{path}: {text}");
    }
}

#[test]
fn the_debug_log_says_where_an_id_was_routed_and_why() {
    let (flink, _) = Jobs::serve(&[(JOB, "x", "RUNNING")]);
    let gateway = Gateway::before(&flink, "log: {level: debug}");
    gateway.call(&format!("PATCH /jobs/{JOB}"), &[]);
    let line = gateway.wait_for_log("routed by id");
    let fields = json!([line["id"], line["cluster"], line["searched"]]);
    assert_eq!(fields, json!([JOB, "a", true]));
}
