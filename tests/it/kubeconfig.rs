//! How the gateway reaches Kubernetes, and what it serves meanwhile. `scripts/e2e` has the real API
//! server.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;

use rustls::ServerConfig;
use serde_json::json;

use crate::support::*;

fn kubeconfig(cluster: &str) -> String {
    format!(
        "current-context: x\ncontexts: [{{name: x, context: {{cluster: x}}}}]\nclusters: [{{name: x, cluster: {{{cluster}}}}}]"
    )
}

fn start(folder: Folder, yaml: &str, variables: &[(&str, &str)]) -> Gateway {
    folder.configure(yaml);
    let mut command = program();
    command
        .env("KUBECONFIG", folder.path("kubeconfig"))
        .envs(variables.iter().copied());
    Gateway::run(command, folder)
}

/// Has no objects, and never lists the namespace `hung`.
fn api_server() -> Flink {
    Flink::start(|request, peer| {
        if request.target().contains("watch=true") || request.target().contains("/hung/") {
            peer.stall();
        } else if request.method() == "POST" {
            let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": ""}, "status": {}});
            peer.json(201, &review.to_string());
        } else {
            peer.json(
                200,
                r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#,
            );
        }
    })
}

#[test]
fn a_kubeconfig_that_was_missing_at_first_is_used_once_it_is_there() {
    let yaml =
        "clusters: {a: {url: '127.0.0.1:1'}}\nauth: {anonymous: viewer, service_accounts: {}}";
    let server = api_server();
    let gateway = start(Folder::with(&[]), yaml, &[]);
    let status = || {
        gateway
            .call(
                "GET /clusters",
                &["authorization: Bearer aaaaaaaa.bbbbbbbb.cccccccc"],
            )
            .status()
    };
    assert_eq!(status(), 503);
    gateway.folder.write(
        "kubeconfig",
        kubeconfig(&format!("server: 'http://{}'", server.address)),
    );
    assert_eq!(status(), 401);
}

#[test]
fn a_namespace_that_is_never_listed_delays_readiness_only_for_a_while() {
    let server = api_server();
    let folder = Folder::with(&[(
        "kubeconfig",
        &kubeconfig(&format!("server: 'http://{}'", server.address)),
    )]);
    let gateway = start(folder, "kubernetes: {namespaces: [quick, hung]}", &[]);
    wait_until("it is ready", || {
        gateway.get_admin("/readyz").status() == 200
    });
    assert_eq!(gateway.get("/clusters").status(), 200);
    gateway
        .get(&format!("/jobs/{JOB}"))
        .refusal(503, "fleet-incomplete");
}

#[test]
fn an_api_server_on_loopback_is_never_proxied() {
    let server = api_server();
    let proxy = Flink::echo();
    let cluster = format!(
        "server: 'https://{}', insecure-skip-tls-verify: true",
        server.address
    );
    let folder = Folder::with(&[("kubeconfig", &kubeconfig(&cluster))]);
    let _gateway = start(
        folder,
        "kubernetes: {}",
        &[("HTTPS_PROXY", &format!("http://{}", proxy.address))],
    );
    wait_until("it connects", || server.accepted() > 0);
    assert_eq!(proxy.accepted(), 0);
}

#[test]
fn a_kubeconfigs_socks_proxy_is_asked_for_the_api_server_by_name() {
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = format!(
        "server: 'http://api.test:6443', proxy-url: 'socks5://{}'",
        proxy.local_addr().unwrap()
    );
    let _gateway = start(
        Folder::with(&[("kubeconfig", &kubeconfig(&cluster))]),
        "kubernetes: {}",
        &[("NO_PROXY", "*")],
    );
    let mut client = BufReader::new(proxy.accept().unwrap().0);
    let mut exchange = |expected: &[u8], response: &[u8]| {
        let mut received = vec![0; expected.len()];
        client.read_exact(&mut received).unwrap();
        assert_eq!(received, expected);
        client.get_mut().write_all(response).unwrap();
    };
    exchange(b"\x05\x01\0", b"\x05\0");
    exchange(
        b"\x05\x01\0\x03\x08api.test\x19\x2b",
        b"\x05\0\0\x01\0\0\0\0\0\0",
    );
    exchange(b"GET /api", b"");
}

#[test]
fn a_proxy_that_refuses_is_named_without_its_password() {
    let pair = rcgen::generate_simple_self_signed([]).unwrap();
    let tls =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![pair.cert.der().clone()],
                pair.signing_key.serialize_der().try_into().unwrap(),
            );
    for (scheme, tls) in [("http", None), ("https", Some(tls.unwrap()))] {
        let proxy = Flink::start_at(([127, 0, 0, 1], 0).into(), tls, |_, peer| {
            peer.write("HTTP/1.1 407 Who\r\n\r\n")
        });
        let folder = Folder::with(&[(
            "kubeconfig",
            &kubeconfig("server: 'https://api.test', insecure-skip-tls-verify: true"),
        )]);
        let url = format!("{scheme}://ann:hunter2@{}", proxy.address);
        let gateway = start(folder, "kubernetes: {}", &[("HTTPS_PROXY", &url)]);
        gateway.wait_for_log("proxy authorization required");
        assert_eq!(proxy.seen()[0].target(), "api.test:443");
        assert!(gateway.logged("hunter2").is_empty());
    }
}
