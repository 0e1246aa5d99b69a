//! What ServiceAccount tokens cost the API server. `scripts/e2e` has the real one judge them.

use serde_json::json;

use crate::support::*;

/// Takes the tokens that start with "good".
fn api_server() -> Flink {
    Flink::start(|request, peer| {
        let spec = &request.json()["spec"];
        let status = json!({
            "authenticated": spec["token"].as_str().unwrap().starts_with("good"),
            "audiences": spec["audiences"],
            "user": {"username": "system:serviceaccount:prod:ci"},
        });
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": spec, "status": status});
        peer.json(201, &review.to_string());
    })
}

fn reviewed_by(server: &Flink) -> Gateway {
    let kubeconfig = format!(
        "current-context: x\ncontexts: [{{name: x, context: {{cluster: x}}}}]\nclusters: [{{name: x, cluster: {{server: 'http://{}'}}}}]",
        server.address
    );
    let folder = Folder::with(&[("kubeconfig", &kubeconfig)]);
    folder.configure(
        "log: {audit: false}\nclusters: {a: {url: '127.0.0.1:1'}}\n\
         auth: {service_accounts: {}, grants: [{subject: 'serviceaccount:prod:ci', role: viewer, clusters: a}]}",
    );
    let mut command = program();
    command.env("KUBECONFIG", folder.path("kubeconfig"));
    Gateway::run(command, folder)
}

fn status_with(gateway: &Gateway, token: &str) -> u16 {
    gateway
        .call(
            "GET /openapi.json",
            &[&format!("authorization: Bearer {token}.b.c")],
        )
        .status()
}

#[test]
fn a_token_that_cannot_be_reviewed_is_refused() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "auth: {anonymous: admin, service_accounts: {}}");
    gateway
        .call("GET /clusters/a/jobs", &["authorization: Bearer a.b.c"])
        .refusal(503, "review-unavailable");
    assert_eq!(flink.heads(), 0);
}

#[test]
fn a_verdict_is_remembered_but_a_failed_review_is_not() {
    let server = api_server();
    let gateway = reviewed_by(&server);
    server.stop();
    assert_eq!(status_with(&gateway, "good"), 503);
    server.resume();
    for _ in 0..3 {
        assert_eq!(
            (status_with(&gateway, "good"), status_with(&gateway, "bad")),
            (200, 401)
        );
    }
    assert_eq!(server.heads(), 2);
}

#[test]
fn a_flood_of_wrong_tokens_keeps_no_good_one_out() {
    let server = api_server();
    let gateway = reviewed_by(&server);
    assert_eq!(status_with(&gateway, "good"), 200);
    let mut flood: Vec<_> = (0..100).map(|_| gateway.connect()).collect();
    for (n, client) in flood.iter_mut().enumerate() {
        client
            .write(request(
                "GET /openapi.json",
                &[&format!("authorization: Bearer bad{n}.b.c")],
                "",
            ))
            .unwrap();
    }
    assert_eq!(
        [
            status_with(&gateway, "good"),
            status_with(&gateway, "good-and-new")
        ],
        [200; 2]
    );
}
