//! JWTs from named issuers.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use serde_json::json;

use crate::support::*;

fn yaml(flink: &Flink, provider: &Provider) -> String {
    format!(
        "auth:\n  jwt:\n    - {{name: ci, issuer: '{}', audience: flink}}\n  grants:\n    \
         - {{subject: 'jwt:ci:repo:shop/*', role: admin, clusters: a}}\nclusters: {{a: {{url: '{}'}}}}\n",
        provider.issuer, flink.address
    )
}

fn start() -> (Flink, Provider, Gateway) {
    let flink = Flink::echo();
    let provider = Provider::start();
    let gateway = Gateway::start(&yaml(&flink, &provider));
    (flink, provider, gateway)
}

fn cancel(gateway: &Gateway, token: &str) -> Message {
    gateway.call(
        "PATCH /clusters/a/jobs/x",
        &[&format!("authorization: Bearer {token}")],
    )
}

fn job_token(provider: &Provider) -> String {
    provider.jwt(json!({"sub": "repo:shop/orders", "jti": fastrand::u64(..)}))
}

#[test]
fn signature_issuer_audience_and_times_are_checked() {
    let (flink, provider, gateway) = start();
    let good = job_token(&provider);
    let now = get_current_timestamp();
    assert_eq!(cancel(&gateway, &good).status(), 200);
    assert!(
        cancel(&gateway, &provider.jwt(json!({})))
            .refusal(403, "forbidden")
            .contains("jwt:ci:u1 has no role")
    );
    for (claims, cause) in [
        (json!({"aud": "other"}), "another audience"),
        (json!({"aud": null}), "lacks"),
        (json!({"exp": now - 100}), "expired"),
        (json!({"exp": null}), "lacks"),
        (json!({"nbf": now + 1000}), "not valid yet"),
        (json!({"iss": "https://other.test"}), "not valid"),
        (json!({"sub": "repo:shop/\n"}), "sub"),
    ] {
        assert!(
            cancel(&gateway, &provider.jwt(claims))
                .refusal(401, "bad-credentials")
                .contains(cause),
            "{cause}"
        );
    }
    let (signed, _) = good.rsplit_once('.').unwrap();
    let claims =
        json!({"iss": provider.issuer, "aud": "flink", "sub": "repo:shop/x", "exp": now + 600});
    for forged in [
        format!(
            "{signed}.{}",
            job_token(&provider).rsplit('.').next().unwrap()
        ),
        format!("eyJhbGciOiJub25lIn0.{}.", signed.split_once('.').unwrap().1),
        jsonwebtoken::encode(
            &Header::default(),
            &claims,
            &EncodingKey::from_secret(&[7; 32]).unwrap(),
        )
        .unwrap(),
    ] {
        cancel(&gateway, &forged).refusal(401, "bad-credentials");
    }
    assert_eq!((flink.heads(), provider.server.count("/keys")), (1, 1));
}

#[test]
fn a_new_key_works_at_once_and_unknown_keys_share_their_fetches() {
    let (_flink, provider, gateway) = start();
    let old = [(); 2].map(|()| job_token(&provider));
    assert_eq!(cancel(&gateway, &old[0]).status(), 200);
    provider.rotate();
    assert_eq!(cancel(&gateway, &job_token(&provider)).status(), 200);

    let before = provider.server.count("/keys");
    let began = std::time::Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| cancel(&gateway, &old[1]).refusal(401, "bad-credentials"));
        }
    });
    assert!(provider.server.count("/keys") - before <= 1 + began.elapsed().as_secs() as usize / 3);
}

#[test]
fn while_the_issuer_is_away_known_keys_outlive_a_reload_and_an_unknown_one_gets_503() {
    let (flink, provider, gateway) = start();
    assert_eq!(cancel(&gateway, &job_token(&provider)).status(), 200);
    provider.server.stop();
    gateway.reload("success", |folder| {
        folder.configure(&(yaml(&flink, &provider) + "# touched"))
    });
    assert_eq!(cancel(&gateway, &job_token(&provider)).status(), 200);
    provider.rotate();
    cancel(&gateway, &job_token(&provider)).refusal(503, "issuer-unavailable");
    provider.server.resume();
    assert_eq!(cancel(&gateway, &job_token(&provider)).status(), 200);
}

#[test]
fn a_broken_file_keeps_no_issuer_alive_that_it_has_lost_or_spoilt() {
    for (from, to, status) in [
        ("clusters: {a", "typo: 1\nclusters: {a", 200),
        ("clusters: {a", "[\nclusters: {a", 200),
        ("audience: flink", "audience: flink, ca_flie: x", 401),
        ("audience: flink}", "audience: [", 401),
    ] {
        let (flink, provider, gateway) = start();
        let token = job_token(&provider);
        assert_eq!(cancel(&gateway, &token).status(), 200);
        gateway.reload("failure", |folder| {
            folder.configure(&yaml(&flink, &provider).replace(from, to))
        });
        assert_eq!(cancel(&gateway, &token).status(), status, "{to}");
    }
}

#[test]
fn an_issuer_must_be_https_or_on_loopback() {
    let check = |issuer: &str| {
        let auth = format!(
            "auth: {{anonymous: viewer, jwt: [{{name: ci, issuer: '{issuer}', audience: x}}]}}"
        );
        Folder::with(&[])
            .check(auth + "\nclusters: {a: {url: jm}}")
            .status
            .success()
    };
    let issuers = [
        "https://ci.test",
        "http://localhost:1",
        "http://ci.test",
        "http://localhost.ci.test",
    ];
    assert_eq!(issuers.map(check), [true, true, false, false]);
}

#[test]
#[allow(
    deprecated,
    reason = "the builder that takes the process's only crypto provider is the short one"
)]
fn an_https_issuers_certificate_must_be_trusted() {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let chain = vec![pair.cert.der().clone()];
    let key = pair.signing_key.serialize_der().try_into().unwrap();
    let tls = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    let flink = Flink::echo();
    let provider = Provider::start_with([127, 0, 0, 1], Some(tls));
    for (more, status) in [("", 503), (", ca_file: ca.pem", 200)] {
        let yaml =
            yaml(&flink, &provider).replace("audience: flink", &format!("audience: flink{more}"));
        let gateway = Gateway::start_in(Folder::with(&[("ca.pem", &pair.cert.pem())]), &yaml);
        assert_eq!(cancel(&gateway, &job_token(&provider)).status(), status);
    }
}

#[test]
fn an_issuer_is_reached_through_https_proxy() {
    let flink = Flink::echo();
    let provider = Provider::start();
    let proxy = Flink::start(|_, peer| peer.json(403, "{}"));
    let mut command = program();
    let folder = Folder::with(&[]);
    command.env("HTTPS_PROXY", format!("http://{}", proxy.address));
    folder.configure(&yaml(&flink, &provider).replace(&provider.issuer, "https://ci.test"));
    let token = provider.jwt(json!({"iss": "https://ci.test"}));
    cancel(&Gateway::run(command, folder), &token).refusal(503, "issuer-unavailable");
    assert!(proxy.seen()[0].head.starts_with("CONNECT ci.test:443 "));
}

#[test]
fn an_issuer_of_jwts_alone_may_have_anything_as_its_other_endpoints() {
    let (_flink, provider, gateway) = start();
    provider.state().document = json!({
        "authorization_endpoint": "urn:kubernetes:programmatic_authorization",
        "token_endpoint": null,
    });
    assert_eq!(cancel(&gateway, &job_token(&provider)).status(), 200);
}

#[test]
fn es512_is_refused_by_name() {
    let (_flink, provider, gateway) = start();
    let token = job_token(&provider);
    let header = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"ES512","typ":"JWT"}"#);
    let token = format!("{header}.{}", token.split_once('.').unwrap().1);
    let text = cancel(&gateway, &token).refusal(401, "bad-credentials");
    assert!(
        text.contains("is signed with ES512, which is not supported"),
        "{text}"
    );
}

#[test]
fn the_recipe_for_github_matches_its_repository_and_no_look_alike() {
    let manual = include_str!("../../docs/identity-providers.md");
    let subject = manual
        .split('"')
        .find(|text| text.starts_with("jwt:github:"))
        .unwrap();
    let flink = Flink::echo();
    let provider = Provider::start();
    let yaml = yaml(&flink, &provider)
        .replace("jwt:ci:repo:shop/*", subject)
        .replace("name: ci", "name: github");
    let gateway = Gateway::start(&yaml);
    for (repository, status) in [
        ("shop@123/orders@456", 200),
        ("shop@999/orders@456", 403),
        ("shop@123/orders@4567", 403),
        ("shop-evil@123/orders@456", 403),
        ("shop/orders", 403),
    ] {
        let token = provider.jwt(json!({"sub": format!("repo:{repository}:ref:refs/heads/main")}));
        assert_eq!(cancel(&gateway, &token).status(), status, "{repository}");
    }
}
