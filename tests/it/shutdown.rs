//! A shutdown finishes what it can, and gives the rest a response.

use base64::prelude::*;

use crate::support::*;

#[test]
fn sigterm_turns_unready_finishes_what_is_in_flight_and_exits_at_once() {
    let (flink, gate) = Flink::gated();
    let mut gateway = Gateway::before(&flink, "shutdown: {timeout: 1h}");
    let mut idle = gateway.begin("GET /clusters/a/config");
    idle.response();
    let mut silent = gateway.connect();
    let mut run = gateway.begin("POST /clusters/a/jars/held/run");
    wait_until("the run has arrived", || flink.heads() == 2);
    gateway.wait_for_metric("client_connections", 3);
    assert_eq!(gateway.get_admin("/readyz").status(), 200);

    gateway.signal("TERM");
    assert!(idle.is_closed() && silent.is_closed());
    assert_eq!(
        (
            gateway.get_admin("/readyz").status(),
            gateway.get_admin("/healthz").status()
        ),
        (503, 200)
    );
    wait_until("new clients are refused", || {
        Client::connect(gateway.address).is_err()
    });
    gate.open();
    assert_eq!(run.response().status(), 200);
    assert!(gateway.wait_for_exit().success());
}

#[test]
fn at_the_deadline_a_mutating_request_gets_a_response_that_says_whether_it_was_sent() {
    let (flink, _gate) = Flink::gated();
    let mut gateway = Gateway::before(
        &flink,
        "shutdown: {timeout: 200ms}\ndefaults: {max_connections: 1}",
    );
    let mut sent = gateway.begin("POST /clusters/a/jars/held/run");
    wait_until("the run has arrived", || flink.heads() == 1);
    let mut queued: Vec<_> = (0..8)
        .map(|_| gateway.begin("POST /clusters/a/jars/held/run"))
        .collect();
    gateway.wait_for_metric("upstream_queued", 8);
    gateway.signal("TERM");
    sent.response().refusal(504, "shutting-down");
    queued
        .iter_mut()
        .for_each(|client| drop(client.response().refusal(503, "shutting-down")));
    assert!(gateway.wait_for_exit().success());
    assert_eq!(flink.heads(), 1);
}

#[test]
fn during_the_delay_it_is_unready_but_serves_and_a_second_signal_ends_it() {
    let flink = Flink::echo();
    let mut gateway = Gateway::before(&flink, "shutdown: {delay: 1h}");
    gateway.signal("TERM");
    wait_until("it is unready", || {
        gateway.get_admin("/readyz").status() == 503
    });
    assert_eq!(gateway.get("/clusters/a/config").status(), 200);
    gateway.signal("INT");
    assert!(gateway.wait_for_exit().success());
}

#[test]
fn at_the_deadline_a_request_that_waits_for_a_search_a_provider_or_a_read_gets_503() {
    let silent = Flink::start(|_, peer| peer.stall());
    let yaml = format!(
        "shutdown: {{timeout: 100ms}}\n\
         auth: {{anonymous: admin, jwt: [{{name: ci, issuer: 'http://{}', audience: flink}}]}}",
        silent.address
    );
    let mut gateway = Gateway::before(&silent, &yaml);
    let mut waiting = vec![
        gateway.begin(&format!("PATCH /jobs/{JOB}")),
        gateway.begin("GET /clusters/a/config"),
    ];
    let mut with_a_token = gateway.connect();
    let authorization = format!("authorization: Bearer {}", token_of(&silent));
    with_a_token
        .write(request("PATCH /clusters/a/jobs/x", &[&authorization], ""))
        .unwrap();
    waiting.push(with_a_token);
    gateway.wait_for_metric(r#"budget_used{resource="requests"}"#, 3);

    gateway.signal("TERM");
    for client in &mut waiting {
        client.response().refusal(503, "shutting-down");
    }
    assert!(gateway.wait_for_exit().success());
    assert!(silent.seen().iter().all(|sent| sent.method() == "GET"));
}

/// A JWT that cannot be checked without this issuer's keys.
fn token_of(issuer: &Flink) -> String {
    let header = r#"{"alg":"ES256","kid":"1"}"#;
    let claims = format!(
        r#"{{"iss":"http://{}","aud":"flink","sub":"x","exp":99999999999}}"#,
        issuer.address
    );
    [header, &claims, "signature"]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
        .join(".")
}
