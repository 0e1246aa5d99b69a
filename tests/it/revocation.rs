//! A credential that was taken away stops working, whatever else is broken.

use std::fs;

use crate::support::*;

const A: &str = "token-of-team-a-0123";
const B: &str = "token-of-team-b-0123";
const NEW: &str = "a-new-token-0123456789";
const ENTRY_A: &str = "    - name: a\n      token_file: a\n";
const GRANT_A: &str = "    - {subject: 'token:a', role: admin, clusters: '*'}\n";

fn yaml(flink: &Flink) -> String {
    format!(
        "auth:\n  tokens:\n{ENTRY_A}    - name: b\n      token_file: b\n  grants:\n{GRANT_A}    \
         - {{subject: 'token:b', role: admin, clusters: '*'}}\nclusters: {{a: {{url: '{}'}}}}\n",
        flink.address
    )
}

fn two_teams() -> (Flink, Gateway) {
    let flink = Flink::echo();
    let gateway = Gateway::start_in(Folder::with(&[("a", A), ("b", B)]), &yaml(&flink));
    assert_eq!(cancels(&gateway, [A, B]), [200, 200]);
    (flink, gateway)
}

fn cancels<const N: usize>(gateway: &Gateway, tokens: [&str; N]) -> [u16; N] {
    tokens.map(|token| {
        gateway
            .call(
                "PATCH /clusters/a/jobs/x",
                &[&format!("authorization: Bearer {token}")],
            )
            .status()
    })
}

#[test]
fn removing_an_entry_revokes_its_token_although_a_grant_names_it() {
    let (flink, gateway) = two_teams();
    gateway.reload("success", |folder| {
        folder.configure(&yaml(&flink).replace(ENTRY_A, ""))
    });
    assert_eq!(cancels(&gateway, [A, B]), [401, 200]);
    assert_eq!(
        gateway.wait_for_log("this grant does nothing")["level"],
        "WARN"
    );
}

#[test]
fn emptying_spoiling_or_deleting_a_file_revokes_only_its_token() {
    for content in [
        Some(&b""[..]),
        Some(b"\xff\xfe"),
        Some(b"short"),
        Some(b"#token-of-team-a-0123"),
        None,
    ] {
        let (_flink, gateway) = two_teams();
        gateway.reload("success", |folder| match content {
            Some(content) => folder.write("a", content),
            None => fs::remove_file(folder.path("a")).unwrap(),
        });
        assert_eq!(
            cancels(&gateway, [A, "short", "#token-of-team-a-0123", B]),
            [401, 401, 401, 200]
        );
        gateway.reload("success", |folder| folder.write("b", NEW));
        assert_eq!(cancels(&gateway, [B, NEW]), [401, 200]);
        gateway.reload("success", |folder| folder.write("a", A));
        assert_eq!(cancels(&gateway, [A]), [200]);
    }
}

#[test]
fn a_file_that_never_stops_changing_does_not_put_off_a_revocation() {
    let flink = Flink::echo();
    let folder = Folder::with(&[("a", A), ("b", B)]);
    let a = folder.path("a");
    let b = folder.path("b");
    let gateway = Gateway::start_in(folder, &format!("{}reload_interval: 100ms", yaml(&flink)));
    fs::write(a, "").unwrap();
    std::thread::scope(|scope| {
        let revoked =
            scope.spawn(|| wait_until("it is revoked", || cancels(&gateway, [A]) == [401]));
        for count in (0..).take_while(|_| !revoked.is_finished()) {
            fs::write(&b, format!("{B}-{count}")).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    });
}

#[test]
fn a_gateway_starts_without_one_teams_file() {
    let flink = Flink::echo();
    let gateway = Gateway::start_in(Folder::with(&[("b", B)]), &yaml(&flink));
    assert_eq!(cancels(&gateway, [A, B]), [401, 200]);
    gateway.wait_for_log("token:a is off");
}

#[test]
fn emptying_both_lists_lets_nobody_in() {
    let (flink, gateway) = two_teams();
    let emptied = format!(
        "auth: {{tokens: [], grants: []}}\nclusters: {{a: {{url: '{}'}}}}",
        flink.address
    );
    gateway.reload("success", |folder| folder.configure(&emptied));
    assert_eq!(cancels(&gateway, [A, B]), [401, 401]);
}

#[test]
fn a_broken_file_keeps_no_credential_alive_and_locks_nobody_else_out() {
    for mistake in [
        "typo: 1",
        "defaults: {tls: {ca_file: gone}}",
        "defaults: {",
        "\tx",
    ] {
        let (flink, gateway) = two_teams();
        let broken = yaml(&flink) + mistake;
        gateway.reload("failure", |folder| folder.configure(&broken));
        assert_eq!(cancels(&gateway, [A, B]), [200, 200], "{mistake}");
        gateway.reload("failure", |folder| folder.write("b", NEW));
        assert_eq!(cancels(&gateway, [A, B, NEW]), [200, 401, 200], "{mistake}");
        let demoted = broken.replace(GRANT_A, &GRANT_A.replace("admin", "viewer"));
        gateway.reload("failure", |folder| folder.configure(&demoted));
        assert_eq!(cancels(&gateway, [A, NEW]), [403, 200], "{mistake}");
        let commented_out = broken.replace(ENTRY_A, &ENTRY_A.replace("    ", "#   "));
        gateway.reload("failure", |folder| folder.configure(&commented_out));
        assert_eq!(cancels(&gateway, [A, NEW]), [401, 200], "{mistake}");
    }
}

#[test]
fn an_entry_with_a_mistake_in_it_is_off() {
    let (flink, gateway) = two_teams();
    let mistakes = [
        (ENTRY_A, format!("{ENTRY_A}      disabled: true\n"), 401),
        (GRANT_A, GRANT_A.replace('}', ", except: a}"), 403),
    ];
    for (entry, mistaken, status) in mistakes {
        gateway.reload("failure", |folder| {
            folder.configure(&yaml(&flink).replace(entry, &mistaken))
        });
        assert_eq!(cancels(&gateway, [A, B]), [status, 200]);
    }
}

#[test]
fn a_misspelt_auth_section_closes_the_gateway_rather_than_opening_it() {
    let (flink, gateway) = two_teams();
    gateway.reload("failure", |folder| {
        folder.configure(&yaml(&flink).replace("auth:", "auht:"))
    });
    assert_eq!(
        (
            cancels(&gateway, [A]),
            gateway.get("/clusters/a/config").status()
        ),
        ([401], 401)
    );
}

#[test]
fn a_file_holds_the_old_and_the_new_token_during_a_rotation() {
    let (_flink, gateway) = two_teams();
    gateway.reload("success", |folder| {
        folder.write("a", format!("# until Friday\r\n{A}\r\n\r\n {NEW} \r\n"))
    });
    assert_eq!(cancels(&gateway, [A, NEW]), [200, 200]);
    gateway.reload("success", |folder| folder.write("a", NEW));
    assert_eq!(cancels(&gateway, [A, NEW]), [401, 200]);
}

/// Each is the only way to log in to a gateway that anonymous callers may read.
const LOGINS: [&str; 5] = [
    "auth:\n  anonymous: viewer\n  oidc: {issuer: 'http://127.0.0.1:1', client_id: x}\n",
    "auth:\n  anonymous: viewer\n  tokens: [{name: a, token_file: a}]\n",
    "auth:\n  anonymous: viewer\n  jwt: [{name: a, issuer: 'http://127.0.0.1:1', audience: x}]\n",
    "auth:\n  anonymous: viewer\n  service_accounts: {audience: x}\n",
    "auth:\n  anonymous: viewer\n\
     tls: {client_ca_file: crt, listen: '127.0.0.1:0', cert_file: crt, key_file: key}\n",
];

#[track_caller]
fn assert_pages_are_isolated(gateway: &Gateway, file: &str) {
    let response = gateway.get("/clusters/a/jobs");
    let policy = response.header("content-security-policy");
    assert!(policy.is_some_and(|it| it.starts_with("sandbox")), "{file}");
    let worker = gateway.call("GET /clusters/a/main.js", &["service-worker: script"]);
    worker.refusal(403, "untrusted-page");
}

#[test]
fn pages_stay_isolated_whatever_a_reload_does_to_the_logins() {
    let flink = Flink::echo();
    let clusters = format!("clusters:\n  a:\n    url: '{}'\n", flink.address);
    let pair = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let certificate = pair.cert.pem();
    let key = pair.signing_key.serialize_pem();
    for login in LOGINS {
        let folder = Folder::with(&[("a", A), ("crt", &certificate), ("key", &key)]);
        let gateway = Gateway::start_in(folder, &format!("{clusters}{login}"));
        assert_pages_are_isolated(&gateway, login);

        let unknown_key = login.replace('{', "{typo: 1, ");
        let misspelt_key = login.replace('{', "{x");
        let not_yaml = login.replace('}', "");
        for broken in [unknown_key, misspelt_key, not_yaml] {
            gateway.reload("failure", |folder| {
                folder.configure(&format!("{clusters}{broken}"))
            });
            assert_pages_are_isolated(&gateway, &broken);
        }

        gateway.reload("failure", |folder| {
            folder.configure(&format!("{clusters}auth: [viewer]"))
        });
        assert_eq!(gateway.get("/clusters/a/jobs").status(), 401);

        // Browsers still hold their cookies, and the next reload may make them count again.
        let tls = "tls: {listen: '127.0.0.1:0', cert_file: crt, key_file: key}";
        for valid in ["auth: {anonymous: viewer}", ""] {
            gateway.reload("success", |folder| {
                folder.configure(&format!("{clusters}{tls}\n{valid}"))
            });
            assert_pages_are_isolated(&gateway, valid);
        }
    }
}
