//! The probes and the polls wait for nothing else, and the file's size has a stated cost.

use std::fs;
use std::process::Command;

use crate::support::*;

const POLL_OFTEN: &str = "fleet: {poll_interval: 50ms}";

/// Waits for two more polls, with a probe at each look.
fn assert_probes_and_polls_go_on(gateway: &Gateway, flink: &Flink) {
    let before = flink.count("/jobs/overview");
    wait_until("the cluster was polled twice more", || {
        assert_eq!(gateway.get_admin("/healthz").status(), 200);
        flink.count("/jobs/overview") >= before + 2
    });
}

fn make_pipe(folder: &Folder, name: &str) {
    let made = Command::new("mkfifo").arg(folder.path(name)).status();
    assert!(made.unwrap().success());
}

#[test]
fn a_file_that_hangs_when_it_is_read_stops_neither_probes_polls_nor_the_exit() {
    let (flink, _) = Jobs::serve(&[]);
    let mut gateway = Gateway::before(&flink, POLL_OFTEN);
    let folder = &gateway.folder;
    make_pipe(folder, "pipe");
    fs::rename(folder.path("pipe"), folder.path("gateway.yaml")).unwrap();
    // This opens once the gateway is reading, and keeps it waiting for the content.
    let _writer = fs::File::create(folder.path("gateway.yaml")).unwrap();

    assert_probes_and_polls_go_on(&gateway, &flink);
    gateway.signal("TERM");
    assert!(gateway.wait_for_exit().success());
}

#[test]
fn a_plugin_that_hangs_is_run_once_and_stops_neither_probes_nor_polls() {
    // Large enough to be parsed on a helper thread, as the plugin is run on one.
    let flink = Flink::start(|_, peer| {
        peer.json(200, &format!("{{\"jobs\": []{}}}", " ".repeat(100_000)));
    });
    let folder = Folder::with(&[("runs", "")]);
    make_pipe(&folder, "pipe");
    let script = format!(
        "echo >> {}; read line < {}",
        folder.path("runs").display(),
        folder.path("pipe").display()
    );
    let kubeconfig = serde_json::json!({
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
        "clusters": [{"name": "x", "cluster": {"server": "http://127.0.0.1:1"}}],
        "users": [{"name": "x", "user": {"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "/bin/sh",
            "args": ["-c", script],
            "interactiveMode": "Never",
        }}}],
    });
    folder.write("kubeconfig", kubeconfig.to_string());
    folder.configure(&format!(
        "clusters: {{a: {{url: '{}'}}}}\n{POLL_OFTEN}\n\
         auth: {{anonymous: viewer, service_accounts: {{}}}}",
        flink.address
    ));
    let mut command = program();
    command.env("KUBECONFIG", folder.path("kubeconfig"));
    let gateway = Gateway::run(command, folder);

    let _reviews = ["aaaaaaaa", "dddddddd"].map(|start| {
        let token = format!("authorization: Bearer {start}.bbbbbbbb.cccccccc");
        let mut client = gateway.connect();
        client.write(request("GET /jobs", &[&token], "")).unwrap();
        client
    });
    // This opens once the plugin is reading. The plugin ends when it is closed.
    let _writer = fs::File::create(gateway.folder.path("pipe")).unwrap();
    assert_probes_and_polls_go_on(&gateway, &flink);
    assert_eq!(fs::read(gateway.folder.path("runs")).unwrap(), b"\n");
}

/// The processor time that the gateway has used, in clock ticks. Other tests do not add to it.
fn ticks(gateway: &Gateway) -> u64 {
    let stat = gateway.proc("stat");
    let after_name = stat.rsplit(')').next().unwrap().split_whitespace();
    let user_and_system = after_name.skip(11).take(2);
    user_and_system.map(|it| it.parse::<u64>().unwrap()).sum()
}

#[test]
fn one_typo_among_ten_thousand_grants_costs_about_as_much_as_reading_them() {
    let flink = Flink::echo();
    let mut yaml = format!("clusters: {{a: {{url: '{}'}}}}\n", flink.address);
    yaml += "reload_interval: 1h\nauth:\n  grants:\n";
    for number in 0..10_000 {
        yaml += &format!("    - {{subject: 'group:{number}', role: viewer, clusters: a}}\n");
    }
    yaml += "    - {subject: anonymous, role: viewer, clusters: a}\n";
    let gateway = Gateway::start(&yaml);
    let cost_of = |result, text: &str| {
        let before = ticks(&gateway);
        gateway.reload(result, |folder| {
            folder.configure(text);
            gateway.signal("HUP");
        });
        ticks(&gateway) - before
    };

    let valid = cost_of("success", &yaml);
    for typo in ["'group:9000', rol", "'group:9000' role"] {
        let broken = cost_of("failure", &yaml.replace("'group:9000', role", typo));
        assert!(broken <= 10 * valid + 50, "{broken} against {valid}");
        assert_eq!(gateway.get("/clusters/a/config").status(), 200);
    }
    gateway.wait_for_log("line 9005");
}

fn clusters(count: usize, flink: &Flink) -> String {
    let entry = |number| format!("  c{number}: {{url: '{}'}}\n", flink.address);
    format!("clusters:\n{}", (0..count).map(entry).collect::<String>())
}

#[test]
fn more_clusters_than_the_memory_limit_has_room_for_are_refused_by_name() {
    let flink = Flink::echo();
    let too_many = clusters(20_000, &flink);
    let output = Folder::with(&[]).check(format!("memory_limit: 128MiB\n{too_many}"));
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success());
    assert!(
        error.contains("line 1: memory_limit: 128.0 MiB is too little for 20000 clusters"),
        "{error}"
    );

    // The running limit counts, whatever the new file says.
    let gateway = Gateway::before(&flink, "memory_limit: 128MiB");
    gateway.reload("failure", |folder| {
        folder.configure(&format!("memory_limit: 4GiB\n{too_many}"))
    });
    gateway.wait_for_log("too little for 20000 clusters");
    assert_eq!(gateway.get("/clusters/a/config").status(), 200);
    assert!(gateway.status("VmHWM") < 128 * 1024);
}
