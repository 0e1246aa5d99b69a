//! Identities, roles by operation, hidden clusters and the audit log.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::support::*;

const ROLES: [&str; 3] = ["viewer", "editor", "admin"];

/// Each role's token has that role on `a`, and none on `hidden.prod`.
fn yaml(a: &Flink, hidden: &Flink, more: &str) -> String {
    let tokens = ROLES
        .map(|role| format!("{{name: {role}, token_file: {role}, groups: [{role}s]}}"))
        .join(", ");
    let grants = "{subject: 'token:viewer', role: viewer, clusters: [a]}, {subject: 'group:editors', role: editor, clusters: ['a*']}, {subject: 'token:adm*', role: admin, clusters: a}";
    format!(
        "allowed_hosts: gateway.test\nclusters: {{a: {{url: '{}'}}, hidden.prod: {{url: '{}', hosts: hidden.test}}}}\nauth: {{tokens: [{tokens}], grants: [{grants}], {more}}}",
        a.address, hidden.address
    )
}

fn secured(a: &Flink, hidden: &Flink, more: &str) -> Gateway {
    let folder = Folder::with(&[
        ("viewer", "viewer-secret-0123456789\n"),
        ("editor", "\u{feff}editor-secret-0123456789\r\n"),
        ("admin", "admin-secret-0123456789"),
    ]);
    Gateway::start_in(folder, &yaml(a, hidden, more))
}

fn call_as(gateway: &Gateway, role: &str, line: &str) -> Message {
    gateway.call(
        line,
        &[&format!("authorization: Bearer {role}-secret-0123456789")],
    )
}

#[test]
fn every_route_of_both_flink_versions_needs_exactly_its_role() {
    let flink = Flink::echo();
    let gateway = secured(&flink, &flink, "");
    let rank = |role| ROLES.iter().position(|known| *known == role).unwrap();
    for (method, path, needed) in
        flink_routes()
            .into_iter()
            .chain([("GET", "/not/in/the/table".into(), "admin")])
    {
        let line = format!("{method} /clusters/a{path}");
        assert!(
            gateway
                .call(&line, &[])
                .refusal(401, "login-required")
                .contains(needed),
            "{line}"
        );
        for role in ROLES {
            let response = call_as(&gateway, role, &line);
            let allowed = rank(role) >= rank(needed);
            assert_eq!(
                flink.take_seen().len(),
                usize::from(allowed),
                "{role}: {line}"
            );
            if !allowed {
                assert!(
                    response
                        .refusal(403, "forbidden")
                        .contains(&format!("the {needed} role")),
                    "{role}: {line}"
                );
            }
        }
    }
}

#[test]
fn a_token_works_as_bearer_or_basic_and_bad_ones_are_never_anonymous() {
    let flink = Flink::echo();
    let gateway = secured(&flink, &flink, "anonymous: viewer");
    let basic = |pair: &str| format!("authorization: Basic {}", BASE64_STANDARD.encode(pair));
    assert_eq!(gateway.get("/clusters/a/jobs").status(), 200);
    assert!(
        gateway
            .get("/clusters/a/jobmanager/log")
            .header("www-authenticate")
            .unwrap()
            .starts_with("Basic")
    );
    let powershell = gateway.call(
        "GET /clusters/a/jobmanager/log",
        &["user-agent: Mozilla/5.0 PowerShell/7.4"],
    );
    assert!(
        powershell
            .header("www-authenticate")
            .unwrap()
            .starts_with("Basic")
    );
    for good in [
        basic("anyone:editor-secret-0123456789"),
        basic(":editor-secret-0123456789"),
        "authorization: bearer editor-secret-0123456789".into(),
    ] {
        assert_eq!(
            gateway
                .call("GET /clusters/a/jobmanager/log", &[&good])
                .status(),
            200
        );
    }
    for bad in [
        "Bearer editor-secret-012345678",
        "Bearer",
        "Basic ???",
        "Digest x",
        "Bearer a.b.c",
        "Bearer editor-secret-0123456789\r\nauthorization: x",
    ] {
        gateway
            .call("GET /clusters/a/jobs", &[&format!("authorization: {bad}")])
            .refusal(401, "bad-credentials");
    }
    gateway
        .call(
            "GET /clusters/a/jobs",
            &[&basic("editor-secret-0123456789:")],
        )
        .refusal(401, "bad-credentials");
}

#[test]
fn a_hidden_cluster_cannot_be_told_from_one_that_does_not_exist() {
    const SECRET_JOB: &str = "ffffffffffffffffffffffffffffffff";
    let (a, _) = Jobs::serve(&[(JOB, "mine", "RUNNING")]);
    let (hidden, _) = Jobs::serve(&[
        (JOB, "secret", "RUNNING"),
        (SECRET_JOB, "secret", "RUNNING"),
    ]);
    let gateway = secured(&a, &hidden, "");
    wait_until("both were asked", || {
        call_as(&gateway, "admin", "GET /jobs").status() == 200
    });

    let probe = |target: &str, host: &str| {
        let response = gateway.call(
            &format!("GET {target}"),
            &[
                "authorization: Bearer admin-secret-0123456789",
                &format!("host: {host}"),
            ],
        );
        (
            response.status(),
            response.header("x-flink-gateway-error").map(String::from),
            response.text().replace("absent.prod", "hidden.prod"),
        )
    };
    assert_eq!(
        probe("/clusters/hidden.prod/jobs", "localhost"),
        probe("/clusters/absent.prod/jobs", "localhost")
    );
    for target in ["/jobs", "/whoami", "/auth/callback"] {
        for host in ["hidden-rest.prod", "absent-rest.prod", "hidden.test"] {
            assert_eq!(
                probe(target, host),
                probe(target, "absent.test"),
                "{host}{target}"
            );
        }
    }
    for target in [
        "/",
        "/clusters",
        "/jobs",
        "/jobs/overview",
        "/overview",
        "/jobs?cluster=hidden.prod",
    ] {
        let (status, _, text) = probe(target, "gateway.test");
        assert!(
            status == 200
                && !text.contains("hidden.prod")
                && !text.contains("secret")
                && !text.contains(SECRET_JOB),
            "{target}"
        );
    }
    // Neither its copy of an id, nor its being down, shows in a lookup.
    assert_eq!(
        call_as(&gateway, "viewer", &format!("GET /jobs/{JOB}")).header("x-flink-gateway-cluster"),
        Some("a")
    );
    call_as(&gateway, "viewer", &format!("PATCH /jobs/{JOB}")).refusal(403, "forbidden");
    call_as(&gateway, "admin", &format!("GET /jobs/{SECRET_JOB}")).refusal(404, "unknown-id");
    hidden.stop();
    call_as(&gateway, "admin", &format!("GET /jobs/{SECRET_JOB}")).refusal(404, "unknown-id");
    gateway.get("/clusters").refusal(401, "login-required");
    for host in ["host: hidden.test", "host: absent.test"] {
        gateway
            .call("POST /jobs", &[host, "sec-fetch-site: cross-site"])
            .refusal(401, "login-required");
    }
}

#[test]
fn someone_who_sees_no_cluster_is_told_how_to_add_one() {
    let gateway = Gateway::before(
        &Flink::echo(),
        "auth: {grants: [{subject: anonymous, role: viewer, clusters: other}]}",
    );
    assert!(gateway.get("/").text().contains("--cluster orders="));
}

#[test]
fn tokens_and_grants_reload_live() {
    let flink = Flink::echo();
    let gateway = secured(&flink, &flink, "");
    gateway.reload("success", |folder| {
        folder.write("viewer", "renewed-secret-0123456789")
    });
    call_as(&gateway, "viewer", "GET /clusters/a/jobs").refusal(401, "bad-credentials");
    call_as(&gateway, "renewed", "PATCH /clusters/a/jobs/x").refusal(403, "forbidden");
    gateway.reload("success", |folder| {
        folder.configure(&yaml(&flink, &flink, "").replace("role: viewer", "role: editor"))
    });
    assert_eq!(
        call_as(&gateway, "renewed", "PATCH /clusters/a/jobs/x").status(),
        200
    );
    gateway.reload("success", |folder| folder.write("viewer", "\n"));
    gateway
        .call("GET /clusters/a/jobs", &["authorization: Basic Og=="])
        .refusal(401, "bad-credentials");
}

#[test]
fn the_audit_log_has_every_call_above_read_and_every_refusal_and_no_secret() {
    let flink = Flink::echo();
    let gateway = secured(&flink, &flink, "");
    call_as(&gateway, "viewer", "GET /clusters/a/jobs");
    call_as(
        &gateway,
        "editor",
        &format!("GET /clusters/a/jobs/{JOB}/yarn-cancel"),
    );
    call_as(&gateway, "editor", "GET /clusters/a/jobmanager/log");
    call_as(
        &gateway,
        "editor",
        "POST /clusters/a/jars/x/run?programArg=my-secret-0123456789",
    );
    call_as(&gateway, "wrong", "GET /clusters/a/jobs");
    gateway.wait_for_log("bad-credentials");

    let lines = gateway.logged(r#""target":"audit""#);
    let lines: Vec<_> = lines
        .iter()
        .map(|line| {
            ["who", "operation", "cluster", "job", "outcome"]
                .map(|key| line[key].as_str().unwrap_or("-"))
        })
        .collect();
    assert_eq!(
        lines,
        [
            ["token:editor", "cancel", "a", JOB, "ok"],
            ["token:editor", "log", "a", "-", "ok"],
            ["token:editor", "run_jar", "a", "-", "forbidden"],
            ["unknown", "list_jobs", "a", "-", "bad-credentials"],
        ]
    );
    assert!(
        gateway.logged("secret").is_empty()
            && !gateway.get_admin("/metrics").text().contains("secret")
    );
    let checked = gateway.folder.check(yaml(&flink, &flink, ""));
    assert!(
        checked.status.success() && !String::from_utf8_lossy(&checked.stdout).contains("secret")
    );
}

#[test]
fn a_refusal_names_the_caller_their_role_and_the_cluster_and_whoami_their_grants() {
    let flink = Flink::echo();
    let gateway = secured(&flink, &flink, "");
    let text = call_as(&gateway, "viewer", "PATCH /clusters/a/jobs/x").refusal(403, "forbidden");
    assert!(text.contains(
        "token:viewer has the viewer role on cluster a, and this request needs the editor role; ask"
    ));
    assert_eq!(
        call_as(&gateway, "editor", "GET /whoami").json(),
        json!({"subject": "token:editor", "groups": ["editors"], "grants": [{"role": "editor", "clusters": ["a*"]}]})
    );
    gateway.get("/whoami").refusal(401, "login-required");
}

#[test]
fn one_search_of_the_audit_log_tells_who_started_a_job_from_which_jar() {
    let flink = Flink::start(|request, peer| match request.target() {
        "/jars/upload" => peer.json(
            200,
            r#"{"filename": "/tmp/upload/1f_job.jar", "status": "success"}"#,
        ),
        "/jobs" => peer.json(202, &json!({"jobUrl": format!("/jobs/{JOB}")}).to_string()),
        _ => peer.json(200, &json!({"jobid": JOB}).to_string()),
    });
    let gateway = secured(&flink, &flink, "");
    for path in ["jars/upload", "jars/1f_job.jar/run", "jobs"] {
        call_as(&gateway, "admin", &format!("POST /clusters/a/{path}"));
    }
    gateway.wait_for_log("submit");
    let lines = gateway.logged(r#""target":"audit""#);
    let lines: Vec<_> = lines
        .iter()
        .map(|line| ["who", "job", "jar"].map(|key| line[key].as_str().unwrap_or("-")))
        .collect();
    let expected = [["-", "1f_job.jar"], [JOB, "1f_job.jar"], [JOB, "-"]];
    assert_eq!(lines, expected.map(|[job, jar]| ["token:admin", job, jar]));
}

#[test]
fn the_callers_address_is_taken_only_from_trusted_proxies() {
    let flink = Flink::echo();
    for (trusted, forwarded, expected) in [
        ("[]", "203.0.113.7", "127.0.0.1"),
        ("10.0.0.0/8", "203.0.113.7", "127.0.0.1"),
        ("127.0.0.1", "192.0.2.1, 203.0.113.7", "203.0.113.7"),
        (
            "[127.0.0.0/8, 10.0.0.0/8]",
            "192.0.2.1, 203.0.113.7:4711\r\nx-forwarded-for: 10.1.2.3",
            "203.0.113.7",
        ),
        ("127.0.0.1", "203.0.113.7, nonsense", "127.0.0.1"),
    ] {
        let gateway = Gateway::before(&flink, &format!("trusted_proxies: {trusted}"));
        gateway.call(
            "PATCH /clusters/a/jobs/x",
            &[&format!("x-forwarded-for: {forwarded}")],
        );
        assert_eq!(
            gateway.wait_for_log(r#""target":"audit""#)["address"],
            expected,
            "{trusted} {forwarded}"
        );
    }
}
