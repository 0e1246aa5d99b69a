//! Requests that hang in Flink, or whose clients leave, take nothing from other callers. That also
//! holds for a hub's callers at a site.

use crate::support::*;

const EDITOR: &str = "authorization: Bearer the-token-of-the-editor";
const ADMIN: &str = "authorization: Bearer the-token-of-the-admin";
const HUB: &str = "authorization: Bearer the-token-of-the-hub";

/// Each of the three callers may do anything.
fn start(yaml: &str) -> Gateway {
    let folder = Folder::with(&[
        ("editor", "the-token-of-the-editor"),
        ("admin", "the-token-of-the-admin"),
        ("hub", "the-token-of-the-hub"),
    ]);
    let auth = "auth: {grants: [{subject: 'token:*', role: admin, clusters: '*'}], tokens: [\
                {name: editor, token_file: editor}, {name: admin, token_file: admin}, \
                {name: hub, token_file: hub}]}";
    Gateway::start_in(folder, &format!("{auth}\n{yaml}"))
}

/// Lists no jobs, and holds back targets with "held" in them until the gate opens.
fn flink() -> (Flink, Gate) {
    let gate = Gate::default();
    let held = gate.clone();
    let flink = Flink::start(move |request, peer| {
        if request.target().contains("held") {
            held.wait();
        }
        peer.json(200, r#"{"jobs":[]}"#);
    });
    (flink, gate)
}

/// Serves `flink` as the clusters `c0` to `c5`.
fn site(flink: &Flink, yaml: &str) -> Gateway {
    let clusters: String = (0..6)
        .map(|n| format!("  c{n}: {{url: '{}'}}\n", flink.address))
        .collect();
    start(&format!(
        "{yaml}\nfleet: {{poll_interval: 1h}}\nclusters:\n{clusters}"
    ))
}

fn hub(site: &Gateway, yaml: &str) -> Gateway {
    let hub = start(&format!(
        "{yaml}\nfleet: {{poll_interval: 1h}}\nsites: {{eu: {{url: 'http://{}', token_file: hub}}}}",
        site.address
    ));
    hub.wait_for_metric("clusters", 6);
    hub
}

fn begin(gateway: &Gateway, line: &str, headers: &[&str]) -> Client {
    let mut client = gateway.connect();
    client.write(request(line, headers, "")).unwrap();
    client
}

fn hold(gateway: &Gateway, count: usize, line: &str, headers: &[&str]) -> Vec<Client> {
    // They differ, so that reads share no request.
    (0..count)
        .map(|n| begin(gateway, &format!("{line}?{n}"), headers))
        .collect()
}

#[track_caller]
fn assert_served(gateway: &Gateway, line: &str) {
    let response = gateway.call(line, &[ADMIN]);
    assert_eq!(response.status(), 200, "{line}: {}", response.text());
}

#[test]
fn savepoints_that_hang_stop_neither_anothers_cancel_nor_the_polls() {
    let (flink, _gate) = flink();
    let gateway = start(&format!(
        "fleet: {{poll_interval: 100ms}}\nclusters: {{a: {{url: '{}'}}}}",
        flink.address
    ));
    let _hung = hold(
        &gateway,
        40,
        "POST /clusters/a/jobs/held/savepoints",
        &[EDITOR],
    );
    wait_until("they hold all that they can", || flink.count("held") == 14);
    let polls = flink.count("/jobs/overview");
    assert_served(&gateway, "PATCH /clusters/a/jobs/x");
    assert_served(&gateway, "GET /clusters/a/config");
    wait_until("the polls go on", || {
        flink.count("/jobs/overview") > polls + 3
    });
    assert_eq!(gateway.metric("cluster_up"), 1.0);
    assert_eq!(flink.count("held"), 14);
}

#[test]
fn no_caller_fills_a_lane_with_calls_that_hang() {
    for (hanging, alone, served) in [
        ("GET /clusters/c0/jobs/held", 13, "GET /clusters/c0/config"),
        (
            "POST /clusters/c0/jars/held/run",
            11,
            "POST /clusters/c0/jars/x/run",
        ),
        (
            "GET /clusters/c0/jobmanager/logs/held",
            7,
            "GET /clusters/c0/jobmanager/log",
        ),
    ] {
        let (flink, _gate) = flink();
        let gateway = site(&flink, "");
        let _hung = hold(&gateway, 20, hanging, &[EDITOR]);
        wait_until("they hold all that they can", || {
            flink.count("held") == alone
        });
        gateway.wait_for_metric("upstream_queued", 20 - alone);
        assert_served(&gateway, served);
    }
}

#[test]
fn one_of_a_hubs_callers_cannot_take_the_hubs_connections_at_the_site() {
    for (hanging, most, served) in [
        (
            "POST /clusters/c0.eu/jobs/held/savepoints",
            12,
            "PATCH /clusters/c0.eu/jobs/x",
        ),
        (
            "GET /clusters/c0.eu/jobs/held",
            11,
            "GET /clusters/c0.eu/config",
        ),
    ] {
        let (flink, _gate) = flink();
        let site = site(&flink, "");
        let hub = hub(&site, "");
        let _hung = hold(&hub, 40, hanging, &[EDITOR]);
        wait_until("they hold all that they can", || {
            flink.count("held") == most
        });
        assert_served(&hub, served);
        assert_served(&site, "PATCH /clusters/c0/jobs/x");
    }
}

#[test]
fn slow_uploads_through_a_hub_leave_room_for_its_other_callers_and_its_polls() {
    let (flink, _gate) = flink();
    let site = site(&flink, "memory_limit: 256MiB");
    let hub = hub(&site, "memory_limit: 4GiB");
    let _uploads: Vec<_> = (0..6)
        .map(|n| {
            let line = format!("POST /clusters/c{n}.eu/jars/upload");
            hold(&hub, 10, &line, &[EDITOR, "content-length: 5000000"])
        })
        .collect();
    wait_until("the site has taken or refused each", || {
        let taken = site.metric(r#"budget_used{resource="requests"}"#);
        let refused = site.metric(r#"rejections_total{reason="memory-limit"}"#);
        refused > 0.0 && taken + refused == 60.0
    });
    for n in 0..6 {
        assert_served(&hub, &format!("GET /clusters/c{n}.eu/config"));
        assert_served(&hub, &format!("POST /clusters/c{n}.eu/jars/x/run"));
    }
    assert_eq!(site.call("GET /export", &[HUB]).status(), 200);
}

#[test]
fn naming_callers_gets_a_sender_no_more_connections() {
    let (flink, _gate) = flink();
    let gateway = site(&flink, "");
    let _hung: Vec<_> = (0..30)
        .map(|n| {
            let name = format!("x-flink-gateway-caller: user:{n}");
            begin(
                &gateway,
                "POST /clusters/c0/jobs/held/savepoints",
                &[EDITOR, &name],
            )
        })
        .collect();
    wait_until("they hold all that they can", || flink.count("held") == 14);
    gateway.wait_for_metric("upstream_queued", 16);
    assert_served(&gateway, "PATCH /clusters/c0/jobs/x");
}

#[test]
fn a_hubs_poll_is_served_when_its_share_is_used_up() {
    let (flink, _gate) = flink();
    let site = site(&flink, "clients: {max_connections: 32}");
    let mut hung = Vec::new();
    // Over all clusters, since one alone may not take the whole share.
    for n in 0..30 {
        let line = format!("GET /clusters/c{}/jobs/held?{n}", n % 6);
        hung.push(begin(&site, &line, &[HUB]));
        wait_until("it is sent or refused", || {
            let refused = site.metric(r#"rejections_total{reason="too-many-clients"}"#);
            flink.count("held") + refused as usize == hung.len()
        });
    }
    site.call("GET /clusters", &[HUB])
        .refusal(503, "too-many-clients");
    assert_eq!(site.call("GET /export", &[HUB]).status(), 200);
}

#[test]
fn runs_keep_their_places_and_are_audited_whatever_an_http2_client_does() {
    for closes_its_connection in [false, true] {
        let (flink, gate) = flink();
        let gateway = Gateway::with_http2(&flink, "");
        let mut client = gateway.http2();
        for count in 1..=50 {
            let run = client.begin("POST /clusters/a/jars/held/run");
            if count <= 11 {
                wait_until("it has been sent", || flink.count("held") == count);
            } else {
                gateway.wait_for_metric("upstream_queued", 1);
            }
            if closes_its_connection {
                client = gateway.http2();
            }
            drop(run);
            gateway.wait_for_metric("upstream_queued", 0);
        }
        assert_eq!(flink.heads(), 11);
        assert_eq!(flink.open(), 11);

        gate.open();
        wait_until("all are audited", || gateway.logged("run_jar").len() == 50);
        let lines = gateway.logged("run_jar");
        let sent: Vec<_> = lines
            .iter()
            .filter(|line| line["message"] == "sent")
            .collect();
        assert_eq!(sent.len(), 11);
        assert!(
            sent.iter()
                .all(|line| line["status"] == 200 && line["outcome"] == "ok")
        );
        gateway.wait_for_metric(r#"budget_used{resource="requests"}"#, 0);
    }
}

#[test]
fn a_read_keeps_its_place_when_its_client_leaves() {
    let (flink, gate) = flink();
    let gateway = Gateway::before(&flink, "defaults: {max_connections: 1}");
    let mut leaving = begin(
        &gateway,
        "GET /clusters/a/jobs/held",
        &["connection: close"],
    );
    wait_until("it has been sent", || flink.heads() == 1);
    let socket = leaving.0.get_ref();
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(leaving.is_closed());

    let mut next = gateway.begin("GET /clusters/a/config");
    gateway.wait_for_metric("upstream_queued", 1);
    gate.open();
    assert_eq!(next.response().status(), 200);
    assert_eq!(flink.accepted(), 1);
    gateway.wait_for_metric("client_connections", 1);
}
