use crate::support::*;

#[test]
fn sigterm_turns_unready_finishes_what_is_in_flight_and_exits_at_once() {
    let (flink, gate) = Flink::gated();
    let mut gateway = Gateway::before(&flink, "shutdown: {timeout: 1h}");
    let mut idle = gateway.begin("GET /clusters/a/config");
    idle.response();
    let (mut silent, mut run) = (
        gateway.connect(),
        gateway.begin("POST /clusters/a/jars/held/run"),
    );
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
