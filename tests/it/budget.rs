//! Memory and descriptors stay inside their limits, with a reserve for a cancel.

use std::process::Command;

use crate::support::*;

const LIMIT: &str = "memory_limit: 64MiB";
const CANCEL: &str = "PATCH /clusters/a/jobs/x";

fn crowd(gateway: &Gateway, size: usize, text: &str) -> Vec<Client> {
    let mut clients: Vec<_> = (0..size).map(|_| gateway.connect()).collect();
    // A client that has been evicted cannot write.
    clients
        .iter_mut()
        .for_each(|client| drop(client.write(text)));
    clients
}

fn stays_small_and_cancels(gateway: &Gateway, resident_before: usize) {
    assert_eq!(gateway.call(CANCEL, &[]).status(), 200);
    let growth = gateway.status("VmHWM") - resident_before;
    assert!(growth < 40 * 1024, "{growth} KiB");
}

fn refusals(gateway: &Gateway, reason: &str) -> f64 {
    gateway.metric(&format!("rejections_total{{reason=\"{reason}\"}}"))
}

#[test]
fn queued_bodies_are_refused_past_the_limit_with_its_name_and_unsent() {
    let (flink, _gate) = Flink::gated();
    let gateway = Gateway::before(&flink, LIMIT);
    let before = gateway.status("VmRSS");
    let run = request("POST /clusters/a/jars/held/run", &[], &"x".repeat(60_000));
    let _queued: Vec<_> = (0..8).map(|_| crowd(&gateway, 100, &run)).collect();
    wait_until("most have been refused", || {
        refusals(&gateway, "memory-limit") > 500.0
    });
    wait_until("the lane is full", || flink.heads() >= 11);
    // One more may still fit where a refused one was.
    let mut more = Vec::new();
    wait_until("one more is refused", || {
        let mut client = gateway.connect();
        client
            .0
            .get_ref()
            .set_read_timeout(Some(std::time::Duration::from_millis(200)))
            .unwrap();
        let response = client.exchange(&run);
        more.push(client);
        response.is_ok_and(|response| {
            response
                .refusal(503, "memory-limit")
                .contains("memory_limit")
        })
    });
    assert_eq!(flink.heads(), 11);
    stays_small_and_cancels(&gateway, before);
}

#[test]
fn slow_readers_of_responses_that_are_read_whole_stay_inside_the_limit_and_give_it_all_back() {
    let flink = Flink::start(|request, peer| {
        peer.json(
            200,
            &" ".repeat(if request.method() == "GET" {
                256 << 10
            } else {
                2
            }),
        )
    });
    let gateway = Gateway::before(&flink, LIMIT);
    let before = gateway.status("VmRSS");
    // Several each, so that the kernel cannot take them off the gateway's hands.
    let readers: Vec<_> = (0..400)
        .map(|n| {
            crowd(
                &gateway,
                1,
                &request(&format!("GET /clusters/a/jobs/{n}"), &[], "").repeat(8),
            )
        })
        .collect();
    wait_until("it has had to make room", || {
        refusals(&gateway, "memory-limit") + gateway.metric("clients_evicted_total") > 100.0
    });
    stays_small_and_cancels(&gateway, before);
    drop(readers);
    gateway.wait_for_metric("budget_used", 0);
}

#[test]
fn unfinished_heads_stay_inside_the_limit() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, LIMIT);
    let before = gateway.status("VmRSS");
    let _crowd = crowd(
        &gateway,
        800,
        &format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(60_000)),
    );
    wait_until("it has had to make room", || {
        refusals(&gateway, "memory-limit") + gateway.metric("clients_evicted_total") > 400.0
    });
    stays_small_and_cancels(&gateway, before);
}

#[test]
fn no_body_is_asked_for_or_kept_before_its_caller_is_authorized() {
    let flink = Flink::echo();
    let gateway = Gateway::with_http2(&flink, "auth: {anonymous: viewer}");
    let line = "POST /clusters/a/jars/x/run";
    let before = gateway.status("VmRSS");
    gateway
        .connect()
        .exchange(&request(
            line,
            &["expect: 100-continue", "content-length: 2"],
            "",
        ))
        .unwrap()
        .refusal(403, "forbidden");
    let mut clients: Vec<_> = (0..10).map(|_| gateway.http2()).collect();
    let open = |client: &mut Http2| {
        client
            .open(line, &["content-length: 250000"])
            .send_part(vec![0; 249_999])
    };
    let streams: Vec<_> = clients
        .iter_mut()
        .flat_map(|client| (0..100).map(|_| open(client)).collect::<Vec<_>>())
        .collect();
    streams
        .into_iter()
        .for_each(|stream| drop(stream.read().unwrap().refusal(403, "forbidden")));
    assert!(gateway.status("VmHWM") - before < 24 * 1024);
}

#[test]
fn idle_http2_clients_make_room_for_new_ones() {
    let flink = Flink::echo();
    let gateway = Gateway::with_http2(&flink, LIMIT);
    let before = gateway.status("VmRSS");
    let mut idle: Vec<_> = (0..300).map(|_| gateway.http2()).collect();
    assert!(gateway.metric("client_connections") <= 121.0 && !idle[0].ping());
    assert_eq!(idle[299].call(CANCEL).status(), 200);
    stays_small_and_cancels(&gateway, before);
}

#[test]
fn http2_clients_that_never_read_their_refusals_make_room_for_new_ones() {
    let flink = Flink::echo();
    let gateway = Gateway::with_http2(&flink, &format!("{LIMIT}\nauth: {{anonymous: editor}}"));
    let refused = |_| {
        let mut client = gateway.http2_with_window(0);
        (client.begin("DELETE /clusters/a/cluster"), client)
    };
    let mut unread: Vec<_> = (0..300).map(refused).collect();
    assert!(!unread[0].1.ping());
    assert_eq!(gateway.http2().call(CANCEL).status(), 200);
}

#[test]
fn more_clusters_and_clients_than_descriptors_are_all_served() {
    const CLUSTERS: usize = 300;
    let (flink, _) = Jobs::serve(&[]);
    let clusters: String = (0..CLUSTERS)
        .map(|n| format!("  c{n}: {{url: '{}'}}\n", flink.address))
        .collect();
    let folder = Folder::with(&[]);
    folder.configure(&format!(
        "fleet: {{poll_interval: 1h}}\nclusters:\n{clusters}"
    ));
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#])
        .arg(program().get_program());
    let gateway = Gateway::run(limited, folder);

    let mut kept = Vec::new();
    for n in 0..CLUSTERS {
        kept.push(gateway.begin(&format!("GET /clusters/c{n}/config")));
        wait_until("it is served", || {
            kept[n].response().status() == 200
                || kept[n]
                    .write(request(&format!("GET /clusters/c{n}/config"), &[], ""))
                    .is_err()
        });
    }
    gateway.wait_for_metric("cluster_up", CLUSTERS);
    assert_eq!(
        (
            gateway.call("PATCH /clusters/c1/jobs/x", &[]).status(),
            gateway.get_admin("/healthz").status()
        ),
        (200, 200)
    );
    assert!(gateway.logged("descriptors").is_empty() && gateway.logged("cannot accept").is_empty());
}
