//! OpenID Connect against a stand-in, for what real providers will not do on request. Those are in `tests/e2e`.

use serde_json::{Value, json};

use crate::support::*;

struct Setup {
    flink: Flink,
    provider: Provider,
    replicas: [Gateway; 2],
}

fn yaml(flink: &Flink, provider: &Provider, recheck: &str) -> String {
    format!(
        "auth:\n  session: {{key_file: key}}\n  \
         oidc: {{issuer: '{}', client_id: flink, client_secret_file: secret, recheck_interval: {recheck}}}\n  \
         grants: [{{subject: 'group:sre', role: admin, clusters: a}}]\nclusters: {{a: {{url: '{}'}}}}\n",
        provider.issuer, flink.address
    )
}

impl Setup {
    fn new(recheck: &str) -> Self {
        let (flink, provider) = (Flink::echo(), Provider::start());
        let folder = || Folder::with(&[("key", &"k".repeat(32)), ("secret", "s")]);
        let replicas =
            [(); 2].map(|()| Gateway::start_in(folder(), &yaml(&flink, &provider, recheck)));
        Self {
            flink,
            provider,
            replicas,
        }
    }

    fn sign_in(&self) -> (Browser, Message) {
        let mut browser = Browser::at(&self.replicas.each_ref());
        let page = browser.open("http://a.localhost/config");
        let page = browser.submit_page(&page, &[]);
        (browser, page)
    }

    fn claim(&self, name: &str, value: Value) {
        self.provider.state().claims[name] = value;
    }

    fn reload(&self, result: &str, change: impl Fn(&Folder)) {
        self.replicas
            .iter()
            .for_each(|replica| replica.reload(result, &change));
    }
}

#[test]
fn the_subject_is_the_address_only_if_that_is_verified() {
    let setup = Setup::new("1h");
    let (mut browser, page) = setup.sign_in();
    assert_eq!(
        (page.text(), browser.who_at("a.localhost")),
        ("/config".into(), "user:ana@example.com".into())
    );
    setup.claim("email_verified", json!(false));
    assert_eq!(setup.sign_in().0.who_at("localhost"), "user:u1");

    let claims = "1h, subject_claim: upn, groups_claim: realm.roles";
    setup.reload("success", |folder| {
        folder.configure(&yaml(&setup.flink, &setup.provider, claims))
    });
    assert_eq!(
        browser.who_at("localhost"),
        "",
        "a session does not outlive the meaning of its claims"
    );
    assert!(
        setup
            .sign_in()
            .1
            .text()
            .contains("lacks the claim in subject_claim")
    );
    setup.claim("upn", json!("<ana>"));
    setup.claim("realm", json!({"roles": "sre"}));
    assert!(
        setup
            .sign_in()
            .0
            .open("/")
            .text()
            .contains("Signed in as <b>user:&#60;ana&#62;")
    );
}

#[test]
fn an_id_token_that_was_made_for_anything_else_signs_nobody_in() {
    for (claim, value) in [
        ("nonce", json!("x")),
        ("aud", json!("x")),
        ("azp", json!("x")),
        ("iss", json!("x")),
        ("exp", json!(1)),
    ] {
        let setup = Setup::new("1h");
        setup.claim(claim, value);
        let (mut browser, page) = setup.sign_in();
        assert_eq!(
            (
                page.header("x-flink-gateway-error"),
                &*browser.who_at("localhost")
            ),
            (Some("sign-in-failed"), ""),
            "{claim}"
        );
    }
}

#[test]
fn a_callback_works_once_and_only_in_the_browser_that_began() {
    let setup = Setup::new("1h");
    let (mut browser, _) = setup.sign_in();
    let callback = browser
        .history
        .iter()
        .find(|url| url.as_str().contains("?code="))
        .unwrap()
        .to_string();
    browser.submit("http://localhost/auth/logout", &[]);
    for mut browser in [browser, Browser::at(&[&setup.replicas[0]])] {
        assert_eq!(
            (
                browser.open(&callback).status(),
                &*browser.who_at("localhost")
            ),
            (403, "")
        );
    }
    assert_eq!(setup.provider.server.count("/token"), 1);
}

#[test]
fn three_hundred_groups_fit_and_a_new_grant_for_any_of_them_applies_at_once() {
    let setup = Setup::new("1h");
    let name = |n: usize| format!("{n:036}");
    setup.claim("groups", (0..299).map(name).chain(["sre".into()]).collect());
    let (mut browser, page) = setup.sign_in();
    assert_eq!(page.text(), "/config");
    assert!(
        browser.cookies["localhost"]
            .iter()
            .map(|(_, value)| value.len())
            .sum::<usize>()
            < 1024
    );

    let grants: Vec<_> = (0..299)
        .map(|n| {
            format!(
                "{{subject: 'group:{}', role: viewer, clusters: c{n}}}",
                name(n)
            )
        })
        .collect();
    let text = yaml(&setup.flink, &setup.provider, "1h")
        .replace("grants: [", &format!("grants: [{}, ", grants.join(", ")));
    setup.reload("success", |folder| folder.configure(&text));
    for mut browser in [browser.clone(), setup.sign_in().0] {
        let whoami = browser.fetch("GET", "http://localhost/whoami").json();
        assert_eq!(
            whoami["grants"][1]["clusters"].as_array().unwrap().len(),
            299
        );
    }
    assert_eq!(browser.fetch("GET", "/config").status(), 200);
}

#[test]
fn a_recheck_follows_the_users_groups_and_ends_a_disabled_users_session() {
    let setup = Setup::new("1s");
    let (mut browser, _) = setup.sign_in();
    setup.claim("groups", json!([]));
    wait_until("the role is gone", || {
        browser.fetch("GET", "/config").status() == 403
    });
    setup.provider.state().is_disabled = true;
    wait_until("the session has ended", || {
        browser.fetch("GET", "/config").status() == 401
    });
}

#[test]
fn a_client_that_ignores_renewals_cannot_multiply_rechecks() {
    let (began, setup) = (std::time::Instant::now(), Setup::new("2s"));
    let (browser, _) = setup.sign_in();
    let ask = || assert_eq!(browser.clone().fetch("GET", "/config").status(), 200);
    wait_until("a recheck", || {
        (ask(), setup.provider.server.count("/token") > 1).1
    });
    (0..100).for_each(|_| ask());
    assert!(setup.provider.server.count("/token") <= 3 + began.elapsed().as_secs() as usize);
}

#[test]
fn signing_out_ends_copies_of_the_session_and_the_next_sign_in_asks_who_is_there() {
    let setup = Setup::new("1s");
    let (mut browser, _) = setup.sign_in();
    let mut copy = browser.clone();
    browser.submit("http://localhost/auth/logout", &[]);
    wait_until("the copy has ended", || {
        copy.who_at("a.localhost").is_empty()
    });
    let page = browser.open("/");
    assert!(!page.text().contains(" data-go>"));
    browser.submit_page(&page, &[]);
    assert_eq!(setup.provider.server.count("prompt=login"), 1);
}

#[test]
fn a_provider_that_is_down_gives_503_after_a_grace_and_ends_no_session() {
    let setup = Setup::new("1s");
    let (mut browser, _) = setup.sign_in();
    setup.provider.server.stop();
    wait_until("the grace is over", || {
        browser.fetch("GET", "/config").status() != 200
    });
    browser
        .fetch("GET", "/config")
        .refusal(503, "issuer-unavailable");
    assert!(
        browser
            .open("/")
            .text()
            .contains("Signed in as <b>user:ana@example.com")
    );
    setup.provider.server.resume();
    wait_until("it is back", || {
        browser.fetch("GET", "/config").status() == 200
    });
}

#[test]
fn a_provider_that_stalls_holds_up_neither_a_sign_out_nor_a_sign_in_for_ever() {
    let setup = Setup::new("1h");
    let (mut browser, _) = setup.sign_in();
    setup.provider.state().is_slow = true;
    assert!(
        browser
            .submit("http://localhost/auth/logout", &[])
            .text()
            .contains("You are signed out")
    );
    let cold = Gateway::start_in(
        Folder::with(&[("key", &"k".repeat(32)), ("secret", "s")]),
        &yaml(&setup.flink, &setup.provider, "1h"),
    );
    let page = Browser::at(&[&cold]).submit("/auth/login", &[]);
    assert_eq!(
        (page.status(), page.header("x-flink-gateway-error")),
        (503, Some("issuer-unavailable"))
    );
}

#[test]
fn a_broken_file_keeps_no_provider_alive_that_it_has_lost_or_spoilt() {
    for (from, to, who) in [
        ("clusters: {a", "[\nclusters: {a", "user:ana@example.com"),
        ("client_id: flink", "client_id: flink, typo: 1", ""),
        ("oidc: {", "[ {", ""),
    ] {
        let setup = Setup::new("1h");
        let (mut browser, _) = setup.sign_in();
        setup.reload("failure", |folder| {
            folder.configure(&yaml(&setup.flink, &setup.provider, "1h").replace(from, to))
        });
        assert_eq!(browser.who_at("a.localhost"), who, "{to}");
    }
}
