//! Signing in with a token, and one sign-in and sign-out across origins, through two replicas.

use crate::support::*;

const ANA: &str = "ana-secret-0123456789";
const BEN: &str = "ben-secret-0123456789";
const KEY: &str = "the-first-session-key-0123456789";
const NEW_KEY: &str = "the-second-session-key-012345678";
const SESSION: &str = "  session: {key_file: key}\n";

fn yaml(flink: &Flink) -> String {
    let clusters: Vec<_> = (0..30)
        .map(|n| format!("c{n}: {{url: '{}'}}", flink.address))
        .collect();
    format!(
        "auth:\n{SESSION}  tokens: [{{name: ana, token_file: ana}}, {{name: ben, token_file: ben}}]\n  \
         grants: [{{subject: 'token:ana', role: admin, clusters: 'c*'}}]\nclusters: {{{}}}\n",
        clusters.join(", ")
    )
}

fn replica(yaml: &str) -> Gateway {
    Gateway::start_in(
        Folder::with(&[("ana", ANA), ("ben", BEN), ("key", KEY)]),
        yaml,
    )
}

fn signed_in(replicas: &[&Gateway], clusters: usize) -> Browser {
    let mut browser = Browser::at(replicas);
    browser.submit("/auth/login", &[("token", ANA)]);
    for n in 0..clusters {
        assert!(
            browser
                .open(&format!("http://c{n}.localhost/"))
                .text()
                .contains("Signed in as <b>token:ana")
        );
    }
    browser
}

#[test]
fn a_link_to_a_cluster_leads_through_one_prompt_and_back() {
    let flink = Flink::echo();
    let one = replica(&yaml(&flink));
    let two = replica(&yaml(&flink));
    let mut browser = Browser::at(&[&one, &two]);
    let page = browser.open("http://c1.localhost/jobmanager/log?x=1&y=2");
    assert_eq!(
        (browser.url.host_str(), browser.url.path()),
        (Some("localhost"), "/auth/login")
    );
    let mut by_address = Browser::at(&[&one]);
    by_address.open("http://127.0.0.1/auth/login");
    assert_eq!(by_address.url.host_str(), Some("localhost"));
    let page = browser.submit_page(&page, &[("token", "wrong")]);
    assert_eq!(
        (page.status(), page.header("www-authenticate")),
        (401, Some("Bearer"))
    );
    assert_eq!(
        browser.submit_page(&page, &[("token", ANA)]).text(),
        "/jobmanager/log?x=1&y=2"
    );
    assert!(
        browser
            .open("http://localhost/")
            .text()
            .contains("Signed in as <b>token:ana")
    );
    assert!(
        flink
            .seen()
            .iter()
            .all(|request| request.header("cookie").is_none())
    );
}

#[test]
fn a_clusters_session_and_ticket_are_good_nowhere_else_and_for_no_other_browser() {
    let flink = Flink::echo();
    let gateway = replica(&yaml(&flink));
    let mut browser = signed_in(&[&gateway], 1);
    let whoami = browser.fetch("GET", "http://c0.localhost/whoami").json();
    assert_eq!(
        whoami["grants"].to_string(),
        r#"[{"role":"admin","clusters":["c0"]}]"#
    );

    let mut thief = Browser::at(&[&gateway]);
    let stolen = browser.cookies["c0.localhost"].clone();
    thief.cookies.insert("c1.localhost".into(), stolen.clone());
    thief.cookies.insert(
        "localhost".into(),
        stolen
            .into_iter()
            .map(|(name, value)| (name.replace("__Host-", ""), value))
            .collect(),
    );
    for host in ["localhost", "c1.localhost"] {
        thief
            .fetch("GET", &format!("http://{host}/whoami"))
            .refusal(401, "session-ended");
    }
    let ticket = browser
        .history
        .iter()
        .find(|url| url.path() == "/auth/callback")
        .unwrap()
        .to_string();
    thief.open("http://c0.localhost/");
    assert!(
        thief
            .open(&ticket)
            .text()
            .contains("Your session has ended")
    );
    assert_eq!(thief.who_at("c0.localhost"), "");

    for host in [
        "evil.test",
        "c0-rest.x.svc.evil.test",
        "c99.localhost",
        "c0.localhost:81",
        "c0.localhost@evil.test",
    ] {
        let page = browser.open(&format!("http://localhost/auth/login?host={host}&state=x"));
        assert_eq!(
            (page.status(), browser.url.host_str()),
            (403, Some("localhost")),
            "{host}"
        );
    }
}

#[test]
fn signing_out_or_in_as_someone_else_ends_the_session_on_every_origin() {
    let flink = Flink::echo();
    let one = replica(&yaml(&flink));
    let two = replica(&yaml(&flink));
    for (route, form, text) in [
        ("logout", &[][..], "You are signed out"),
        (
            "login",
            &[("token", BEN)],
            "token:ben has no role on any cluster",
        ),
    ] {
        // More than a browser follows redirects, and than the gateway keeps cookies for.
        let mut browser = signed_in(&[&one, &two], 30);
        assert!(browser.cookies["localhost"].len() < 30);
        let mut late_renewal = browser.cookies["c29.localhost"].clone();
        late_renewal.retain(|(name, _)| name.ends_with("session0"));
        assert!(
            browser
                .submit(&format!("http://localhost/auth/{route}"), form)
                .text()
                .contains(text)
        );
        browser
            .cookies
            .get_mut("c29.localhost")
            .unwrap()
            .extend(late_renewal);
        for n in 0..30 {
            browser
                .fetch("PATCH", &format!("http://c{n}.localhost/jobs/x"))
                .refusal(401, "login-required");
        }
    }
}

#[test]
fn no_other_page_can_sign_a_visitor_in_or_out_and_no_cluster_takes_a_token() {
    let flink = Flink::echo();
    let gateway = replica(&yaml(&flink));
    for route in ["login", "logout"] {
        for from in [
            "sec-fetch-site: same-site",
            "origin: http://c0.localhost",
            "origin: null",
        ] {
            let sent = request(
                &format!("POST /auth/{route}"),
                &[from],
                &format!("token={ANA}"),
            );
            let response = gateway.connect().exchange(&sent).unwrap();
            assert_eq!(
                (response.status(), response.header("set-cookie")),
                (403, None)
            );
        }
    }
    let mut browser = signed_in(&[&gateway], 1);
    assert_eq!(
        browser
            .submit("http://c1.localhost/auth/login", &[("token", ANA)])
            .status(),
        405
    );
    browser.open("http://localhost/auth/logout");
    browser.open("http://c0.localhost/auth/logout?order=guessed");
    assert_eq!(
        ["localhost", "c0.localhost"].map(|host| browser.who_at(host)),
        ["token:ana"; 2]
    );
}

#[test]
fn a_tampered_doubled_or_expired_cookie_is_refused() {
    let flink = Flink::echo();
    let gateway = replica(&yaml(&flink));
    let mut browser = signed_in(&[&gateway], 0);
    assert_eq!(browser.who_at("localhost"), "token:ana");
    for name in ["flink-session", "flink-session0"] {
        let jar = &browser.cookies["localhost"];
        let index = jar.iter().position(|(known, _)| known == name).unwrap();
        let mut tampered = browser.clone();
        let mut doubled = browser.clone();
        let value = &mut tampered.cookies.get_mut("localhost").unwrap()[index].1;
        value.replace_range(5..6, if &value[5..6] == "A" { "B" } else { "A" });
        tampered.fetch("GET", "/jobs").refusal(401, "session-ended");
        assert!(tampered.open("/").text().contains("Your session has ended"));
        doubled
            .cookies
            .get_mut("localhost")
            .unwrap()
            .push(browser.cookies["localhost"][index].clone());
        doubled.fetch("GET", "/jobs").refusal(401, "session-ended");
    }
    gateway.reload("success", |folder| {
        folder.configure(&yaml(&flink).replace("file: key", "file: key, lifetime: 2s"))
    });
    wait_until("the session has expired", || {
        browser.who_at("localhost").is_empty()
    });
}

#[test]
fn a_session_follows_its_token_its_grants_and_its_key() {
    let flink = Flink::echo();
    let gateway = replica(&yaml(&flink));
    let mut browser = signed_in(&[&gateway], 1);
    gateway.reload("success", |folder| {
        folder.configure(&yaml(&flink).replace("admin", "viewer"))
    });
    browser.fetch("PATCH", "/jobs/x").refusal(403, "forbidden");

    gateway.reload("success", |folder| {
        folder.write("key", format!("{NEW_KEY}\n{KEY}\n"))
    });
    let mut later = signed_in(&[&gateway], 1);
    assert_eq!(browser.who_at("localhost"), "token:ana");
    gateway.reload("success", |folder| folder.write("key", NEW_KEY));
    assert_eq!(
        [browser.who_at("localhost"), later.who_at("localhost")],
        ["", "token:ana"]
    );

    gateway.reload("success", |folder| folder.write("ana", ""));
    assert_eq!(
        ["localhost", "c0.localhost"].map(|host| later.who_at(host)),
        [""; 2]
    );
}

#[test]
fn a_broken_file_keeps_no_session_key_alive_that_it_has_lost_or_spoilt() {
    let flink = Flink::echo();
    for (to, who) in [
        (&*format!("{SESSION}[\n"), "token:ana"),
        ("[\n", ""),
        ("  session: {key_flie: key}\n", ""),
    ] {
        let gateway = replica(&yaml(&flink));
        let mut browser = signed_in(&[&gateway], 0);
        gateway.reload("failure", |folder| {
            folder.configure(&yaml(&flink).replace(SESSION, to))
        });
        assert_eq!(browser.who_at("localhost"), who, "{to}");
    }
    let gateway = replica(&yaml(&flink));
    let mut browser = signed_in(&[&gateway], 0);
    gateway.reload("success", |folder| folder.write("key", "short"));
    assert_eq!(
        (
            browser.who_at("localhost").as_str(),
            browser.submit("/auth/login", &[("token", ANA)]).status()
        ),
        ("", 503)
    );
}

#[test]
fn behind_https_every_cookie_is_for_its_host_alone_and_public_url_is_the_way_back() {
    let flink = Flink::echo();
    let more = "public_url: https://flink.test\nhost_template: '{id}--{namespace}.flink.test'";
    let gateway = replica(&(yaml(&flink) + more));
    let mut browser = Browser::at(&[&gateway]);
    let page = browser.open("https://c0.flink.test/config");
    assert!(
        browser
            .url
            .as_str()
            .starts_with("https://flink.test/auth/login?")
    );
    assert_eq!(
        browser.submit_page(&page, &[("token", ANA)]).text(),
        "/config"
    );
    assert!(
        browser
            .cookies
            .values()
            .flatten()
            .all(|(name, _)| name.starts_with("__Host-"))
    );
}

#[test]
fn signing_in_and_out_is_audited_without_a_secret() {
    let flink = Flink::echo();
    let gateway = replica(&(yaml(&flink) + "log: {access: true}"));
    let mut browser = signed_in(&[&gateway], 1);
    browser.submit("http://localhost/auth/logout", &[]);
    browser.submit("login", &[("token", "wrong-secret")]);
    gateway.wait_for_log("bad-credentials");
    let lines = gateway.logged(r#""target":"audit""#);
    let lines: Vec<_> = lines
        .iter()
        .map(|line| ["who", "operation", "outcome"].map(|key| line[key].as_str().unwrap()))
        .collect();
    assert_eq!(
        lines,
        [
            ["token:ana", "sign_in", "ok"],
            ["token:ana", "sign_out", "ok"],
            ["anonymous", "sign_in", "bad-credentials"]
        ]
    );
    assert!(gateway.logged("secret").is_empty() && gateway.logged("ticket").is_empty());
}

#[test]
fn no_cache_may_keep_what_depends_on_who_asks() {
    let flink =
        Flink::start(|_, peer| peer.respond(200, &["cache-control: public, max-age=300"], "x"));
    let gateway = replica(&yaml(&flink));
    let mut stranger = Browser::at(&[&gateway]);
    let mut ana = Browser::at(&[&gateway]);
    ana.submit("/auth/login", &[("token", ANA)]);
    ana.open("http://c0.localhost/config");
    for link in [
        "http://127.0.0.1/auth/login",
        "http://localhost/",
        "http://localhost/whoami",
        "http://localhost/jobs/overview",
        "http://localhost/clusters/c0/",
        "http://localhost/clusters/c0/jobmanager/config",
        "http://c0.localhost/",
        "http://c0.localhost/jobmanager/log",
        "http://c0.localhost/assets/favicon/favicon.ico",
    ] {
        for browser in [&mut ana, &mut stranger] {
            let response = browser.send(&browser.hop_to(link), "document");
            assert_eq!(response.header("cache-control"), Some("no-store"), "{link}");
        }
    }
    let script = "http://c0.localhost/main.5d2c31a0c3e1b7f4.js";
    assert_eq!(
        ana.fetch("GET", script).header("cache-control"),
        Some("private, max-age=31536000, immutable")
    );
    assert_eq!(
        stranger.fetch("GET", script).header("cache-control"),
        Some("no-store")
    );
}

#[test]
fn the_serving_port_answers_probes_to_anyone_except_on_a_clusters_host() {
    let gateway = replica(&yaml(&Flink::echo()));
    for path in ["/healthz", "/readyz"] {
        let response = gateway.call(&format!("GET {path}"), &["host: 192.0.2.7:8080"]);
        assert_eq!((response.status(), response.text().as_str()), (200, "ok\n"));
        gateway
            .call(&format!("GET {path}"), &["host: c0.localhost"])
            .refusal(401, "login-required");
    }
}

#[test]
fn under_a_path_on_localhost_a_page_says_why_flinks_ui_does_not_open() {
    let gateway = replica(&yaml(&Flink::echo()));
    let mut browser = Browser::at(&[&gateway]);
    browser.headers.push("x-forwarded-prefix: /flink".into());
    let to_sign_in = browser.send(&browser.hop_to("/"), "document");
    assert_eq!(
        to_sign_in.header("location"),
        Some("/flink/auth/login?to=%2F")
    );
    browser.submit("/auth/login", &[("token", ANA)]);
    assert!(
        browser
            .open("/clusters/c0/")
            .text()
            .contains("needs an origin of its own")
    );
}
