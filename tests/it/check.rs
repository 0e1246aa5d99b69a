//! `check` on credentials, and without them.

use crate::support::*;

fn check(files: &[(&str, &str)], yaml: &str, flags: &[&str]) -> (bool, String) {
    let folder = Folder::with(files);
    folder.write("gateway.yaml", yaml);
    let output = program()
        .args(["check", "--config"])
        .arg(folder.path("gateway.yaml"))
        .args(flags)
        .output()
        .unwrap();
    (
        output.status.success(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

const WITH_TOKEN: &str = "clusters: {a: {url: 'https://jm:1', tls: {ca_file: ca.crt}}}\n\
    tls: {cert_file: tls.crt, key_file: tls.key}\nauth: {anonymous: viewer, tokens: [{name: ci, token_file: ci.token}]}";

#[test]
fn no_files_needs_no_secret_but_still_finds_mistakes() {
    assert!(!check(&[], WITH_TOKEN, &[]).0);
    let (valid, report) = check(&[], WITH_TOKEN, &["--no-files"]);
    assert!(valid && report.contains("https://jm:1"), "{report}");
    let (valid, report) = check(
        &[],
        &WITH_TOKEN.replace("viewer", "reader"),
        &["--no-files"],
    );
    assert!(
        !valid && report.contains("line 3: auth.anonymous"),
        "{report}"
    );
}

#[test]
fn a_short_token_is_an_error_and_an_idle_grant_a_warning() {
    let yaml = "clusters: {a: {url: jm}}\nauth:\n  tokens: [{name: ci, token_file: t}]\n  grants: [{subject: 'token:gone', role: admin, clusters: a}]";
    let (valid, report) = check(&[("t", "0123456789abcdef\nhunter2")], yaml, &[]);
    assert!(
        !valid
            && report.contains("line 2 is refused: it has under 16")
            && !report.contains("hunter2"),
        "{report}"
    );
    let (valid, report) = check(&[("t", "0123456789abcdef")], yaml, &[]);
    assert!(
        valid && report.contains("warning: ") && report.contains("this grant does nothing"),
        "{report}"
    );
}

#[test]
fn no_setting_forwards_a_credential() {
    for header in [
        "Authorization",
        "cookie",
        "transfer-encoding",
        "host",
        "x-*",
    ] {
        let (valid, report) = check(
            &[],
            &format!("clusters: {{a: {{url: jm, forward_headers: [{header}]}}}}"),
            &[],
        );
        assert!(
            !valid && report.contains("clusters.a.forward_headers"),
            "{report}"
        );
    }
}

#[test]
fn the_collectors_ca_file_is_read_too() {
    let yaml = "clusters: {a: {url: jm}}\ntracing: {otlp_endpoint: 'https://collector:4318', ca_file: missing.crt}";
    let (valid, report) = check(&[], yaml, &[]);
    assert!(
        !valid && report.contains("tracing.ca_file") && report.contains("missing.crt"),
        "{report}"
    );
}
