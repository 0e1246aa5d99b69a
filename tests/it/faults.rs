//! A seeded fault run. `FAULT_REQUESTS` and `FAULT_SEED` make it longer or different.
//!
//! The seed fixes each request and the fault that meets it; how they interleave is up to the scheduler.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::RwLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use crate::support::*;

const CLIENTS: usize = 24;
const MAX_CONNECTIONS: usize = 4;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

fn dice(mark: u64, purpose: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(
        fastrand::Rng::with_seed(setting("FAULT_SEED", 1) << 32 | purpose).u64(..) ^ mark,
    )
}

fn mark_of(request: &Message) -> Option<u64> {
    request.target().split_once("mark=")?.1.parse().ok()
}

/// The only complete response to the request with this mark.
fn body_for(mark: u64) -> String {
    format!("[{mark}]").repeat(match mark % 499 {
        0 => 400_000,
        1..5 => 40_000,
        _ => 3,
    })
}

fn unreliable(gate: Gate) -> Flink {
    Flink::start(move |request, peer| {
        let Some(mark) = mark_of(request) else {
            if request.target().contains("held") {
                gate.wait();
            }
            return peer.json(200, r#"{"jobs":[]}"#);
        };
        let body = body_for(mark);
        let half = &body[..body.len() / 2];
        match dice(mark, 1).u32(..2000) {
            0 => peer.stall(),
            1 => {
                peer.write_then(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{half}", body.len()), Peer::stall)
            }
            2..20 => peer.reset(),
            20..40 => peer.close(),
            40..60 => {
                peer.write_then(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{half}", body.len()), Peer::close)
            }
            60..80 => peer.write_then(
                format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{half}\r\n", half.len()),
                Peer::close,
            ),
            80..100 => peer.write_then("\0\u{1}garbage\r\n\r\n", Peer::close),
            100..120 => {
                peer.json(200, &body);
                peer.close()
            }
            120..140 => peer.write(format!(
                "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nstray",
                body.len()
            )),
            140..200 => peer.write(format!(
                "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
                body.len()
            )),
            _ => peer.json(200, &body),
        }
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Status(u16),
    Dropped,
    Vanished,
}

/// Makes the request with this mark. Gives whether it changes state, and what came of it.
fn attempt(
    mark: u64,
    connection: &mut Option<Client>,
    address: &RwLock<SocketAddr>,
    site: &str,
) -> (bool, Outcome) {
    let mut dice = dice(mark, 2);
    let (changes, method, path) = [
        (false, "GET", "jobs/overview"),
        (false, "GET", "jobmanager/log"),
        (true, "POST", "jars/x/run"),
        (true, "PATCH", "jobs/x"),
        (true, "GET", "jobs/x/yarn-cancel"),
        (true, "POST", "jars/upload"),
    ][dice.usize(..6)];
    let body = if path == "jars/upload" && dice.u8(..10) == 0 {
        "x".repeat(100_000)
    } else {
        "{}".into()
    };
    let last = dice.u8(..10) == 0;
    let text = request(
        &format!(
            "{method} /clusters/c{}{site}/{path}?mark={mark}",
            dice.u8(..3)
        ),
        if last { &["connection: close"] } else { &[] },
        &body,
    );

    let Some(mut client) = connection
        .take()
        .or_else(|| Client::connect(*address.read().unwrap()).ok())
    else {
        return (changes, Outcome::Dropped);
    };
    if dice.u8(..50) == 0 {
        let sent = if dice.bool() {
            text.len()
        } else {
            dice.usize(..text.len())
        };
        let _ = client.write(&text[..sent]);
        return (changes, Outcome::Vanished);
    }
    let response = match client.exchange(&text) {
        Ok(response) => response,
        Err(error) => {
            assert_ne!(
                error.kind(),
                std::io::ErrorKind::WouldBlock,
                "request {mark} hung"
            );
            return (changes, Outcome::Dropped);
        }
    };
    match response.status() {
        200 => assert!(
            response.text() == body_for(mark),
            "request {mark} got another's response, or part of its own: {:.200}",
            response.text()
        ),
        502 | 504 if !changes => panic!("read {mark} got {}", response.status()),
        status @ 502..=504 => {
            drop(response.refusal(status, response.header("x-flink-gateway-error").unwrap()))
        }
        other => panic!("request {mark} got {other}: {}", response.text()),
    }
    *connection = (!last && response.header("connection").is_none()).then_some(client);
    (changes, Outcome::Status(response.status()))
}

#[test]
fn nothing_runs_twice_and_nothing_leaks_whatever_fails() {
    run(setting("FAULT_REQUESTS", 8_000), false);
}

#[test]
fn nor_through_a_hub() {
    run(setting("FAULT_REQUESTS", 5_000), true);
}

fn run(requests: u64, has_a_hub: bool) {
    let gate = Gate::default();
    let flinks = [(); 4].map(|()| unreliable(gate.clone()));
    let yaml = |cap: usize| {
        let [a, b, c, d] = flinks.each_ref().map(|flink| flink.address);
        format!(
            "log: {{audit: false}}\nfleet: {{poll_interval: 200ms}}\nshutdown: {{timeout: 50ms}}\n\
             defaults: {{max_connections: {cap}, max_queue: 12, read_timeout: 150ms, deploy_timeout: 150ms, queue_timeout: 100ms}}\n\
             clusters: {{c0: {{url: '{a}'}}, c1: {{url: '{b}'}}, c2: {{url: ['{c}', '{d}']}}}}"
        )
    };
    let mut gateway = Gateway::start(&yaml(MAX_CONNECTIONS));
    let hub_yaml = |site: &Gateway| {
        format!(
            "log: {{audit: false}}\nfleet: {{poll_interval: 200ms}}\nsites: {{s: {{url: 'http://{}'}}}}",
            site.address
        )
    };
    let hub = has_a_hub.then(|| Gateway::start(&hub_yaml(&gateway)));
    hub.iter()
        .for_each(|hub| hub.wait_for_metric("clusters", 3));
    let (address, next) = (
        RwLock::new(hub.as_ref().unwrap_or(&gateway).address),
        AtomicU64::new(0),
    );
    let mut arrivals: HashMap<u64, usize> = HashMap::new();
    let mut tally = |flinks: &[Flink]| {
        flinks
            .iter()
            .flat_map(Flink::take_seen)
            .filter_map(|sent| mark_of(&sent))
            .for_each(|mark| *arrivals.entry(mark).or_default() += 1)
    };
    let all_permits_are_back = |gateway: &Gateway| {
        wait_until("every permit is back", || {
            let active = |n| {
                gateway.metric(&format!(
                    r#"upstream_connections{{cluster="c{n}",state="active"}}"#
                ))
            };
            (0..3).all(|n| active(n) == 0.0) && gateway.metric("upstream_queued") == 0.0
        });
    };

    let mut upsets = BTreeMap::new();
    let outcomes: Vec<_> = thread::scope(|scope| {
        let client = || {
            let marks = std::iter::repeat_with(|| next.fetch_add(1, SeqCst))
                .take_while(|mark| *mark < requests);
            let mut connection = None;
            marks
                .map(|mark| {
                    (
                        mark,
                        attempt(
                            mark,
                            &mut connection,
                            &address,
                            if has_a_hub { ".s" } else { "" },
                        ),
                    )
                })
                .collect::<Vec<_>>()
        };
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        // No SIGTERM in the last half, so that a leak has time to show.
        for step in 1..requests / 500 {
            wait_until("the run goes on", || next.load(SeqCst) >= step * 500);
            let mut dice = dice(step, 3);
            let upset = ["reload", "restart", "SIGTERM"]
                [(step % if step < requests / 1000 { 3 } else { 2 }) as usize];
            match upset {
                "reload" => gateway.folder.configure(&yaml(dice.usize(2..8))),
                "restart" => {
                    let flink = &flinks[dice.usize(..4)];
                    flink.stop();
                    thread::sleep(Duration::from_millis(2));
                    flink.resume();
                }
                _ => {
                    let mut old =
                        std::mem::replace(&mut gateway, Gateway::start(&yaml(MAX_CONNECTIONS)));
                    match &hub {
                        Some(hub) => hub.folder.configure(&hub_yaml(&gateway)),
                        None => *address.write().unwrap() = gateway.address,
                    }
                    old.signal("TERM");
                    assert!(old.wait_for_exit().success());
                }
            }
            *upsets.entry(upset).or_insert(0) += 1;
            tally(&flinks);
        }
        clients
            .into_iter()
            .flat_map(|client| client.join().unwrap())
            .collect()
    });
    all_permits_are_back(&gateway);
    tally(&flinks);

    let mut counts = BTreeMap::new();
    for (mark, (changes, outcome)) in outcomes {
        let arrived = arrivals.get(&mark).copied().unwrap_or(0);
        assert!(
            arrived <= if changes { 1 } else { 2 },
            "request {mark} arrived {arrived} times"
        );
        if changes && arrived == 1 {
            assert!(
                !matches!(outcome, Outcome::Status(503) | Outcome::Dropped),
                "change {mark} arrived, but its client would repeat it: {outcome:?}"
            );
        }
        *counts
            .entry((if changes { "change" } else { "read" }, outcome))
            .or_insert(0) += 1;
    }
    println!("{upsets:?}\n{counts:#?}");
    for expected in [
        ("change", 200),
        ("change", 502),
        ("read", 200),
        ("read", 503),
    ] {
        assert!(
            counts.contains_key(&(expected.0, Outcome::Status(expected.1))),
            "the run had no {expected:?}"
        );
    }

    // The whole cap can still be used, and no more.
    gateway.reload("success", |folder| {
        folder.configure(
            &yaml(MAX_CONNECTIONS)
                .replace("150ms", "1min")
                .replace("100ms", "1min")
                .replace("200ms", "off"),
        )
    });
    all_permits_are_back(&gateway);
    let _held: Vec<_> = (0..=MAX_CONNECTIONS)
        .map(|n| gateway.begin(&format!("PATCH /clusters/c0/jobs/held-{n}")))
        .collect();
    gateway.wait_for_metric("upstream_queued", 1);
    wait_until("the cap is reached", || {
        flinks[0].count("held") == MAX_CONNECTIONS && flinks[0].open() == MAX_CONNECTIONS
    });
    gate.open();
}
