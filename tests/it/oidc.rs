//! OpenID Connect against a stand-in, for what real providers will not do on request. Those are in
//! `tests/e2e`.

use std::time::Instant;

use serde_json::json;

use crate::support::sign_in::*;
use crate::support::*;

#[test]
fn the_subject_is_the_address_only_if_that_is_verified() {
    let setup = SignInSetup::new("1h");
    let (mut browser, page) = setup.sign_in();
    assert_eq!(page.text(), "/config");
    assert_eq!(browser.who_at("a.localhost"), ANA);
    setup.claim("email_verified", json!(false));
    assert_eq!(setup.sign_in().0.who_at("localhost"), "user:id-of-ana");

    let claims = "1h, subject_claim: upn, groups_claim: realm.roles";
    setup.reload("success", |folder| {
        folder.configure(&setup.yaml.replace("1h", claims))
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
        let setup = SignInSetup::new("1h");
        setup.claim(claim, value);
        let (mut browser, page) = setup.sign_in();
        assert_eq!(
            page.header("x-flink-gateway-error"),
            Some("sign-in-failed"),
            "{claim}"
        );
        assert_eq!(browser.who_at("localhost"), "");
    }
}

#[test]
fn a_callback_works_once_and_only_in_the_browser_that_began() {
    let setup = SignInSetup::new("1h");
    let (mut browser, _) = setup.sign_in();
    let callback = browser
        .history
        .iter()
        .find(|url| url.as_str().contains("?code="))
        .unwrap()
        .to_string();
    browser.submit("http://localhost/auth/logout", &[]);
    for mut browser in [browser, setup.browser()] {
        assert!(browser.open(&callback).text().contains("Sign in to Flink"));
        assert_eq!(browser.who_at("localhost"), "");
    }
    assert_eq!(setup.provider.server.count("/token"), 1);
}

#[test]
fn three_hundred_groups_fit_and_a_new_grant_for_any_of_them_applies_at_once() {
    let setup = SignInSetup::new("1h");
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
    let text = setup
        .yaml
        .replace("grants: [", &format!("grants: [{}, ", grants.join(", ")));
    setup.reload("success", |folder| folder.configure(&text));
    for mut browser in [browser.clone(), setup.sign_in().0] {
        let whoami = browser.fetch("GET", "http://localhost/whoami").json();
        assert_eq!(
            whoami["grants"][1]["clusters"].as_array().unwrap().len(),
            299
        );
        assert_eq!(
            browser.follow("http://b.localhost/config").text(),
            "/config"
        );
        assert!(
            browser.cookies["b.localhost"]
                .iter()
                .all(|(_, value)| value.len() < 500)
        );
    }
    assert_eq!(browser.fetch("GET", "/config").status(), 200);
}

#[test]
fn a_recheck_follows_the_users_groups_and_ends_a_disabled_users_session() {
    let setup = SignInSetup::new("1s");
    setup.provider.state().has_a_form = true;
    let (mut browser, _) = setup.sign_in();
    setup.claim("groups", json!([]));
    wait_until("the role is gone", || {
        browser.renew("a.localhost");
        browser.fetch("GET", "/config").status() == 403
    });
    setup.provider.state().disabled.insert("ana".into());
    wait_until("the session has ended", || {
        browser.renew("a.localhost")["state"] == "due" && browser.who_at("localhost").is_empty()
    });
    browser
        .fetch("GET", "/config")
        .refusal(401, "session-ended");

    let page = browser.follow("/config");
    assert!(
        page.text()
            .contains("<p role=\"status\">Your session has ended")
    );
    assert!(page.text().contains("name=\"to\" value=\"/config\""));
}

#[test]
fn a_client_that_ignores_renewals_cannot_multiply_rechecks() {
    let began = Instant::now();
    let setup = SignInSetup::new("2s");
    let (browser, _) = setup.sign_in();
    let ask = || assert_eq!(browser.clone().who_at("localhost"), ANA);
    wait_until("a recheck", || {
        ask();
        setup.provider.server.count("/token") > 1
    });
    (0..100).for_each(|_| ask());
    assert!(setup.provider.server.count("/token") <= 3 + began.elapsed().as_secs() as usize);
}

#[test]
fn signing_out_ends_copies_of_the_session_and_the_next_sign_in_asks_who_is_there() {
    let setup = SignInSetup::new("1s, parameters: {prompt: consent}");
    let (mut browser, _) = setup.sign_in();
    let mut copy = browser.clone();
    browser.submit("http://localhost/auth/logout", &[]);
    wait_until("the copy has ended", || {
        copy.who_at("localhost").is_empty() && copy.who_at("a.localhost").is_empty()
    });
    let page = browser.follow("/");
    assert!(page.text().contains("You are signed out"));
    browser.submit_page(&page, &[]);
    assert_eq!(setup.provider.server.count("prompt=login+consent"), 1);
}

#[test]
fn a_token_in_between_never_brings_back_whoever_the_provider_still_knows() {
    for signs_out in [true, false] {
        let setup = SignInSetup::new("1h");
        setup.provider.state().has_a_form = true;
        let (mut browser, _) = setup.sign_in();
        let old_pass = browser
            .history
            .iter()
            .find(|url| url.path() == "/authorize")
            .unwrap()
            .to_string();
        if signs_out {
            browser.submit("http://localhost/auth/logout", &[]);
        }
        browser.submit("http://localhost/auth/login", &[("token", VIEWER_TOKEN)]);
        assert_eq!(
            browser.follow("http://a.localhost/whoami").json()["subject"],
            "token:viewer"
        );
        setup.reload("success", |folder| folder.write("token", ""));

        for link in [&old_pass, "http://localhost/", "http://a.localhost/config"] {
            assert!(
                browser
                    .follow(link)
                    .text()
                    .contains("<p role=\"status\">Your session has ended"),
                "{link}"
            );
        }
        browser.expire_cookies("session");
        let page = browser.follow("http://a.localhost/config");
        assert!(
            browser
                .submit_page(&page, &[])
                .text()
                .contains("The provider's form")
        );
        assert_eq!(browser.who_at("localhost"), "");
    }
}

#[test]
fn a_pass_that_began_before_a_token_signed_in_signs_nobody_in() {
    let setup = SignInSetup::new("1h");
    let mut browser = setup.browser();
    let page = browser.open("/");
    let form = Hop::form(&browser.url, &page, "provider", &[]).unwrap();
    let at_the_provider = form.after(&browser.send(&form, "document")).unwrap();
    browser.submit("http://localhost/auth/login", &[("token", VIEWER_TOKEN)]);
    browser.navigate(at_the_provider, Hop::by_itself);
    assert_eq!(browser.who_at("localhost"), "token:viewer");
}

#[test]
fn a_provider_that_is_down_gives_503_after_a_grace_and_blocks_no_new_sign_in() {
    let setup = SignInSetup::new("1s");
    let (mut browser, _) = setup.sign_in();
    setup.provider.server.stop();
    wait_until("the grace is over", || {
        browser.renew("a.localhost")["state"] == "due"
    });
    assert_eq!(browser.status_at("a.localhost")["provider_down"], true);
    browser
        .fetch("GET", "/config")
        .refusal(503, "issuer-unavailable");
    browser
        .fetch("GET", "http://localhost/jobs")
        .refusal(503, "issuer-unavailable");
    assert!(
        browser
            .open("http://localhost/")
            .text()
            .contains("Sign in again")
    );

    let page = browser.follow("http://a.localhost/config");
    assert!(page.text().contains("Signed in as <b>user:ana@example.com"));
    assert!(
        page.text()
            .contains("the identity provider does not respond")
    );
    assert_eq!(
        browser
            .clone()
            .submit_page(&page, &[("token", VIEWER_TOKEN)])
            .text(),
        "/config"
    );

    setup.provider.server.resume();
    wait_until("it is back", || {
        let status = browser.renew("a.localhost");
        status["state"] == "valid" && status["provider_down"] == false
    });
}

#[test]
fn a_provider_that_stalls_holds_up_neither_a_sign_out_nor_a_sign_in_for_ever() {
    let setup = SignInSetup::new("1h");
    let (mut browser, _) = setup.sign_in();
    setup.provider.state().is_slow = true;
    assert!(
        browser
            .submit("http://localhost/auth/logout", &[])
            .text()
            .contains("You are signed out")
    );
    let cold = Gateway::start_in(SignInSetup::folder(), &setup.yaml);
    let page = Browser::at(&[&cold]).submit("/auth/login", &[]);
    assert_eq!(page.status(), 503);
    assert_eq!(
        page.header("x-flink-gateway-error"),
        Some("issuer-unavailable")
    );
}

#[test]
fn a_broken_file_keeps_no_provider_alive_that_it_has_lost_or_spoilt() {
    for (from, to, who) in [
        ("clusters: {a", "[\nclusters: {a", ANA),
        ("client_id: flink", "client_id: flink, typo: 1", ""),
        ("oidc: {", "[ {", ""),
    ] {
        let setup = SignInSetup::new("1h");
        let (mut browser, _) = setup.sign_in();
        setup.reload("failure", |folder| {
            folder.configure(&setup.yaml.replace(from, to))
        });
        assert_eq!(browser.who_at("a.localhost"), who, "{to}");
    }
}

#[test]
fn a_used_refresh_token_leads_through_the_provider_however_that_refuses_it() {
    for refusal in [
        (400, "invalid_request"),
        (500, "invalid_request"),
        (403, "invalid_grant"),
    ] {
        let setup = SignInSetup::new("1s");
        setup.provider.state().refusal = refusal;
        let (mut browser, _) = setup.sign_in();
        setup.provider.state().end_refresh_tokens_of("ana");
        wait_until("it has ended", || browser.who_at("localhost").is_empty());
        assert_eq!(
            browser.follow("http://a.localhost/config").text(),
            "/config"
        );
        assert_eq!(setup.provider.server.count("prompt=none"), 1);
        assert!(
            setup
                .replicas
                .iter()
                .all(|replica| replica.logged("client_secret").is_empty())
        );
    }
}

#[test]
fn without_a_refresh_token_a_removed_user_is_soon_out_although_userinfo_only_echoes() {
    let setup = SignInSetup::new("1s");
    setup.provider.state().token_reply = json!({"refresh_token": null});
    let (mut browser, _) = setup.sign_in();
    wait_until("a pass is due", || browser.who_at("localhost").is_empty());
    assert_eq!(
        browser.follow("http://localhost/whoami").json()["subject"],
        ANA
    );

    setup.provider.state().disabled.insert("ana".into());
    wait_until("the user is out", || browser.who_at("localhost").is_empty());
    assert!(
        browser
            .follow("http://localhost/")
            .text()
            .contains("Your session has ended")
    );
    assert!(
        setup
            .replicas
            .iter()
            .any(|replica| !replica.logged("offline_access").is_empty())
    );
}

#[test]
fn nothing_is_revoked_at_google() {
    let setup = SignInSetup::new("1h");
    setup.provider.state().document =
        json!({"revocation_endpoint": "https://oauth2.googleapis.com/revoke"});
    // Whatever would go there comes to this proxy instead.
    let proxy = Flink::start(|_, peer| peer.respond(502, &[], ""));
    let mut command = program();
    command.env("HTTPS_PROXY", format!("http://{}", proxy.address));
    let folder = SignInSetup::folder();
    folder.configure(&setup.yaml);
    let gateway = Gateway::run(command, folder);

    let mut browser = Browser::at(&[&gateway]);
    assert_eq!(browser.follow("/whoami").json()["subject"], ANA);
    assert!(
        browser
            .submit("/auth/logout", &[])
            .text()
            .contains("You are signed out")
    );
    assert_eq!(proxy.accepted(), 0);
}

#[test]
fn a_providers_reply_need_only_be_right_in_what_is_used() {
    let by_address = |yaml: String| yaml.replace("group:sre", ANA);
    for status in [400, 503] {
        let setup = SignInSetup::changed("1s", by_address);
        setup.claim("groups", json!(null));
        setup.provider.state().userinfo_status = status;
        setup.provider.state().token_reply =
            json!({"expires_in": "3599", "token_type": null, "scope": ["a"]});
        setup.provider.state().document =
            json!({"revocation_endpoint": 7, "end_session_endpoint": "urn:x"});
        let (mut browser, page) = setup.sign_in();
        assert_eq!(page.text(), "/config", "{status}");
        wait_until("two rechecks", || {
            assert_eq!(browser.who_at("localhost"), ANA);
            setup.provider.server.count("/token") > 2
        });
    }
}

#[test]
fn a_new_refresh_token_is_kept_when_userinfo_then_fails() {
    let setup = SignInSetup::new("1s");
    setup.provider.state().rotates = true;
    setup.claim("groups", json!(null));
    let mut browser = setup.browser();
    browser.follow("/whoami");
    setup.provider.state().userinfo_status = 503;
    wait_until("the grace is over", || {
        browser.fetch("GET", "/whoami").status() == 503
    });
    setup.provider.state().userinfo_status = 200;
    wait_until("it is back", || browser.who_at("localhost") == ANA);
    assert_eq!(setup.provider.state().reuses, 0);
}

#[test]
fn a_pointer_in_place_of_groups_is_warned_of() {
    let setup = SignInSetup::new("1h");
    setup.provider.state().claims = json!({"_claim_names": {"groups": "src1"}});
    Browser::at(&[&setup.replicas[0]]).follow("/");
    setup.replicas[0].wait_for_log("a pointer in place of a user's groups");
}

#[test]
fn the_page_says_that_the_provider_is_off_when_its_secret_is_missing() {
    let setup = SignInSetup::changed("1h", |yaml| yaml.replace("file: secret", "file: missing"));
    let page = setup.browser().follow("/").text();
    assert!(
        page.contains("cannot use its <code>auth.oidc</code>") && !page.contains("can add one")
    );
}

#[test]
fn a_user_with_no_grant_is_offered_no_link_to_the_same_refusal() {
    let setup = SignInSetup::new("1h");
    setup.claim("groups", json!([]));
    let mut browser = setup.browser();
    for link in [
        "http://localhost/",
        "http://a.localhost/",
        "http://localhost/auth/logout",
    ] {
        let page = browser.follow(link).text();
        assert!(
            page.contains("Sign out") && !page.contains("Back to the fleet"),
            "{link}"
        );
    }
}
