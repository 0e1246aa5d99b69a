use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::support::*;

fn clusters(list: &[(&str, &Flink)]) -> String {
    list.iter()
        .fold("clusters:\n".into(), |text, (name, flink)| {
            format!("{text}  {name}: {{url: '{}'}}\n", flink.address)
        })
}

#[test]
fn untouched_clusters_keep_their_connections_and_a_removed_one_leaves_nothing() {
    let kept = Flink::echo();
    let (removed, gate) = Flink::gated();
    let added = Flink::echo();
    let gateway = Gateway::start(&format!(
        "io_threads: 1\n{}",
        clusters(&[("kept", &kept), ("removed", &removed)])
    ));
    let mut in_flight = gateway.begin("POST /clusters/removed/jars/held/run");
    wait_until("the run has arrived", || removed.heads() == 1);
    gateway.get("/clusters/removed/config");
    gateway.get("/clusters/kept/config");

    gateway.reload("success", |folder| {
        folder.configure(&format!(
            "io_threads: 1\n{}",
            clusters(&[("kept", &kept), ("added", &added)])
        ))
    });
    gateway
        .get("/clusters/removed/config")
        .refusal(503, "unknown-cluster");
    assert_eq!(
        (
            gateway.get("/clusters/added/config").status(),
            gateway.get("/clusters/kept/config").status(),
            kept.accepted()
        ),
        (200, 200, 1)
    );
    gate.open();
    assert_eq!(in_flight.response().status(), 200);
    wait_until("its sockets are closed", || removed.open() == 0);
    assert!(!gateway.get_admin("/metrics").text().contains("removed"));
}

#[test]
fn a_new_address_moves_traffic_and_the_cap_holds_across_reloads() {
    let (old, gate) = Flink::gated();
    let new = Flink::echo();
    let yaml = |flink| {
        format!(
            "defaults: {{max_connections: 1}}\n{}",
            clusters(&[("a", flink)])
        )
    };
    let gateway = Gateway::start(&yaml(&old));
    let _busy = gateway.begin("GET /clusters/a/jobs/held");
    wait_until("the connection is busy", || old.heads() == 1);
    gateway.reload("success", |folder| folder.configure(&yaml(&new)));
    let mut next = gateway.begin("GET /clusters/a/config");
    gateway.wait_for_metric("upstream_queued", 1);
    gate.open();
    assert_eq!(
        (next.response().status(), old.heads(), new.heads()),
        (200, 1, 1)
    );
}

#[test]
fn a_broken_or_half_written_file_leaves_the_last_good_one_and_one_log_line() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    let broken = [
        "",
        "clusters:\n",
        "kubernetes: {}",
        "clusters: {b: {url: x}, c: {url: 'ftp://x'}}",
        "clusters: {a: [",
        "clusters: {b: {url: x}}\ntypo: 1",
    ];
    for text in broken {
        gateway.reload("failure", |folder| folder.write("gateway.yaml", text));
        assert_eq!(
            (
                gateway.get("/clusters/a/config").status(),
                gateway.metric("clusters")
            ),
            (200, 1.0)
        );
    }
    gateway.reload("failure", |folder| {
        fs::remove_file(folder.path("gateway.yaml")).unwrap()
    });
    assert_eq!(gateway.metric("config_last_reload_successful"), 0.0);

    gateway.reload("success", |folder| {
        folder.configure(&clusters(&[("b", &flink)]))
    });
    gateway.wait_for_log("was reloaded");
    assert_eq!(
        (
            gateway.logged("not reloaded").len(),
            gateway.metric("config_last_reload_successful")
        ),
        (broken.len() + 1, 1.0)
    );
}

#[test]
fn the_symlink_swap_of_a_configmap_is_seen() {
    let flink = Flink::echo();
    let folder = Folder::with(&[]);
    let mount = |folder: &Folder, name: &str| {
        fs::create_dir(folder.path(name)).unwrap();
        fs::write(
            folder.path(name).join("gateway.yaml"),
            format!(
                "listen: 127.0.0.1:0\nadmin_listen: 127.0.0.1:0\nreload_interval: 20ms\n{}",
                clusters(&[(name, &flink)])
            ),
        )
        .unwrap();
        symlink(name, folder.path("..data_tmp")).unwrap();
        fs::rename(folder.path("..data_tmp"), folder.path("..data")).unwrap();
    };
    mount(&folder, "old");
    symlink("..data/gateway.yaml", folder.path("gateway.yaml")).unwrap();
    let gateway = Gateway::run(program(), folder);
    gateway.reload("success", |folder| mount(folder, "new"));
    assert_eq!(gateway.get("/clusters/new/config").status(), 200);
}

#[test]
fn a_change_that_needs_a_restart_is_named_and_cannot_open_the_gateway() {
    let flink = Flink::echo();
    let cluster = clusters(&[("a", &flink)]);
    let gateway = Gateway::start(&format!(
        "listen: 0.0.0.0:0\nauth: {{anonymous: viewer}}\n{cluster}"
    ));
    gateway.reload("success", |folder| {
        folder.configure(&format!(
            "io_threads: 3\nauth: {{anonymous: viewer}}\n{cluster}"
        ))
    });
    assert_eq!(
        gateway.wait_for_log("need a restart")["keys"],
        "listen, io_threads"
    );
    // Valid for a new start, on loopback; but this process still listens everywhere.
    gateway.reload("failure", |folder| folder.configure(&cluster));
    gateway
        .call("POST /clusters/a/jars/x/run", &[])
        .refusal(401, "login-required");
}

#[test]
fn a_hundred_reloads_under_load_fail_no_request() {
    let one = Flink::echo();
    let two = Flink::echo();
    let gateway = Gateway::before(&one, "reload_interval: 1h");
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let load = |line: &'static str| {
            let mut client = gateway.connect();
            let done = &done;
            scope.spawn(move || {
                let answers = (0..200_000)
                    .take_while(|_| !done.load(SeqCst))
                    .map(|_| client.exchange(&request(line, &[], "{}")).unwrap());
                answers
                    .inspect(|response| assert_eq!(response.status(), 200, "{}", response.text()))
                    .count()
            })
        };
        let clients = [
            "GET /clusters/a/jobs",
            "GET /clusters/a/config",
            "PATCH /clusters/a/jobs/x",
            "POST /clusters/a/jars/x/run",
        ]
        .map(load);
        for round in 0..100 {
            let list = clusters(&[
                ("a", if round % 4 < 2 { &one } else { &two }),
                (&format!("b{round}"), &one),
            ]);
            gateway.reload("success", |folder| {
                folder.configure(&format!(
                    "reload_interval: 1h\nlog: {{audit: false}}\ndefaults: {{max_connections: {}}}\n{list}",
                    2 + round % 3
                ));
                gateway.signal("HUP");
            });
        }
        done.store(true, SeqCst);
        assert_eq!(
            clients
                .map(|client| client.join().unwrap())
                .iter()
                .sum::<usize>(),
            one.heads() + two.heads()
        );
    });
    assert!(one.heads() > 0 && two.heads() > 0);
}

#[test]
fn a_request_that_waits_while_its_cluster_is_removed_or_gets_another_prefix_is_never_sent() {
    for next in ["b: {url: 'URL'}", "a: {url: 'URL/neighbour'}"] {
        let (flink, gate) = Flink::gated();
        let gateway = Gateway::before(&flink, "defaults: {max_connections: 1}");
        let _busy = gateway.begin("GET /clusters/a/jobs/held");
        wait_until("the connection is busy", || flink.heads() == 1);
        let mut run = gateway.begin("POST /clusters/a/jars/x/run");
        gateway.wait_for_metric("upstream_queued", 1);
        gateway.reload("success", |folder| {
            folder.configure(&format!(
                "clusters: {{{}}}",
                next.replace("URL", &flink.address.to_string())
            ))
        });
        gate.open();
        assert!(
            run.response()
                .refusal(503, "unknown-cluster")
                .contains("nothing was sent")
        );
        assert_eq!(flink.heads(), 1);
    }
}

#[test]
fn a_sites_token_file_is_read_as_the_site_reads_it() {
    const TOKENS: &str = "# until Friday\r\n\r\nthe-hubs-token-0123\r\nthe-next-token-0123\r\n";
    let site = Flink::echo();
    let gateway = Gateway::start_in(
        Folder::with(&[("token", TOKENS)]),
        &format!(
            "fleet: {{poll_interval: 1s}}\nsites: {{eu: {{url: 'http://{}', token_file: token}}}}",
            site.address
        ),
    );
    wait_until("the site was polled", || !site.seen().is_empty());
    assert_eq!(
        site.seen()[0].header("authorization"),
        Some("Bearer the-hubs-token-0123")
    );

    gateway.reload("failure", |folder| folder.write("token", "# none yet\n"));
    gateway.wait_for_log("has only comments");
}
