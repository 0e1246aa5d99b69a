//! Behind nginx or an Ingress, which say in headers what the browser asked for.

use crate::support::*;

const BROWSER: &str = "user-agent: Mozilla/5.0";

#[test]
fn the_browsers_own_origin_is_recognised_from_any_of_the_usual_headers() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "allowed_hosts: flink.test");
    let run = |headers: &[&str]| {
        let usual = [
            BROWSER,
            "host: flink.test",
            "origin: http://flink.test:8000",
        ];
        gateway.call("POST /clusters/a/jars/x/run", &[&usual, headers].concat())
    };
    for forwarded in [
        "x-forwarded-host: flink.test:8000, inner",
        "x-forwarded-port: 8000",
        r#"forwarded: for=x;Host="flink.test:8000", host=b"#,
    ] {
        assert_eq!(run(&[forwarded]).status(), 200, "{forwarded}");
    }
    assert!(
        run(&[])
            .refusal(403, "cross-site")
            .contains("X-Forwarded-Host")
    );
    gateway
        .call(
            "GET /jobs",
            &[BROWSER, "host: evil.test", "x-forwarded-host: flink.test"],
        )
        .refusal(403, "unknown-host");
}

#[test]
fn a_redirect_keeps_the_browsers_scheme_and_port() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "host_template: '{cluster}.flink.test'");
    for (forwarded, expected) in [
        ("x-forwarded-proto: https, http", "https://a.flink.test/"),
        (
            "x-forwarded-proto: HTTPS\r\nx-forwarded-port: 443",
            "https://a.flink.test/",
        ),
        (
            "forwarded: proto=https;host=flink.test:8443",
            "https://a.flink.test:8443/",
        ),
    ] {
        let response = gateway.call(
            "GET /clusters/a/",
            &[BROWSER, "accept: text/html", forwarded],
        );
        assert_eq!(response.header("location"), Some(expected));
    }
}

#[test]
fn the_path_of_the_public_url_may_be_left_on_or_cut_off() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "public_url: https://tools.test/flink/");
    for base in ["", "/flink"] {
        assert_eq!(
            gateway.get(&format!("{base}/clusters/a/jobs?x=%2F")).text(),
            "/jobs?x=%2F"
        );
        assert_eq!(
            gateway.get(&format!("{base}/clusters")).json()["clusters"][0]["link"],
            "/flink/clusters/a/"
        );
    }
    assert_eq!(
        gateway.get("/flink?q=1").header("location"),
        Some("/flink/?q=1")
    );
    gateway
        .get("/flinky/clusters")
        .refusal(400, "no-cluster-named");
    let refused =
        Folder::with(&[]).check("public_url: https://tools.test/jobs\nclusters: {a: {url: jm}}");
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("/jobs is one of the gateway's routes")
    );
}

#[test]
fn a_sign_in_behind_a_proxy_that_drops_the_port_is_told_which_header_is_missing() {
    let setup = sign_in::SignInSetup::new("1h");
    let headers = [
        BROWSER,
        "host: flink.test",
        "origin: http://flink.test:8000",
    ];
    let refusal = setup.replicas[0]
        .call("POST /auth/login", &headers)
        .refusal(403, "cross-site");
    assert!(refusal.contains("Host with its port, or set X-Forwarded-Host"));
}
