//! Closed by default, also to the web pages that a user has open.

use crate::support::*;

const BROWSER: &str = "user-agent: Mozilla/5.0";
const PAGE: &str = "accept: text/html,*/*";

fn with_logins(flink: &Flink, auth: &str, yaml: &str) -> Gateway {
    let yaml = format!(
        "clusters: {{a: {{url: '{}'}}}}\nauth: {{anonymous: admin, tokens: [{{name: t, token_file: t}}], {auth}}}\n{yaml}",
        flink.address
    );
    Gateway::start_in(Folder::with(&[("t", "secret-0123456789")]), &yaml)
}

#[test]
fn without_auth_only_known_hosts_are_served() {
    let flink = Flink::echo();
    let gateway = Gateway::start(&format!(
        "allowed_hosts: [flink.test]\nclusters: {{a.prod: {{url: '{}'}}}}",
        flink.address
    ));
    for host in ["localhost:8080", "127.0.0.1", "[::1]:80", "FLINK.test"] {
        assert_eq!(
            gateway
                .call("GET /clusters/a.prod/config", &[&format!("host: {host}")])
                .status(),
            200,
            "{host}"
        );
    }
    for host in [
        "evil.test",
        "localhost.evil.test",
        "127.0.0.1.evil.test",
        "é",
        "a-rest.prod.svc.evil.test",
    ] {
        gateway
            .call(
                "GET /clusters/a.prod/config",
                &[&format!("host: {host}"), BROWSER],
            )
            .refusal(403, "unknown-host");
    }
    gateway
        .call("GET http://evil.test/clusters/a.prod/config", &[])
        .refusal(403, "unknown-host");
    assert_eq!(flink.heads(), 4);
}

#[test]
fn another_sites_page_may_only_read() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    let foreign = [
        "sec-fetch-site: cross-site",
        "sec-fetch-site: same-site",
        "origin: http://evil.test",
        "origin: null",
        "origin: http://localhost:81",
        "referer: http://localhost.evil.test/",
    ];
    for header in foreign {
        for line in [
            "POST /clusters/a/jars/x/run",
            "GET /clusters/a/jobs/x/yarn-cancel",
            "GET /clusters/a/jobmanager/log",
        ] {
            gateway
                .call(line, &[BROWSER, header])
                .refusal(403, "cross-site");
        }
        assert_eq!(
            gateway
                .call("GET /clusters/a/jobs", &[BROWSER, header])
                .status(),
            200
        );
    }
    gateway
        .call("GET /clusters/a/jobs/x/yarn-cancel", &[BROWSER])
        .refusal(403, "cross-site");
    assert_eq!(flink.heads(), foreign.len());
    for own in [
        "sec-fetch-site: same-origin",
        "origin: http://localhost",
        "referer: http://localhost/clusters/a/",
    ] {
        assert_eq!(
            gateway
                .call("GET /clusters/a/jobs/x/yarn-cancel", &[BROWSER, own])
                .status(),
            200,
            "{own}"
        );
    }
}

#[test]
fn with_logins_no_cluster_page_runs_on_the_shared_origin_unless_all_are_trusted() {
    let flink = Flink::echo();
    let gateway = with_logins(&flink, "", "");
    let page = gateway.call("GET /clusters/a/", &[BROWSER, PAGE, "host: flink.test"]);
    assert!(
        page.status() == 403
            && page.text().contains("host_template")
            && page.text().contains("trust_cluster_pages")
    );
    for target in [
        "/clusters/a/jobs",
        "/clusters/a/jobmanager/log",
        "/clusters/a/index.html",
    ] {
        assert!(
            gateway
                .get(target)
                .header("content-security-policy")
                .unwrap()
                .starts_with("sandbox;")
        );
    }
    let trusting = with_logins(&flink, "trust_cluster_pages: true", "")
        .call("GET /clusters/a/", &[BROWSER, PAGE]);
    assert_eq!(
        (
            trusting.status(),
            trusting.header("content-security-policy")
        ),
        (200, None)
    );
}

#[test]
fn with_a_host_template_browsers_go_to_the_clusters_own_origin() {
    let flink = Flink::echo();
    let gateway = with_logins(&flink, "", "host_template: '{cluster}.flink.test'");
    for target in ["/clusters/a", "/clusters/a/"] {
        let response = gateway.call(
            &format!("GET {target}"),
            &[BROWSER, PAGE, "host: flink.test:8080"],
        );
        assert_eq!(
            (response.status(), response.header("location")),
            (302, Some("http://a.flink.test:8080/"))
        );
    }
    let own = gateway.call("GET /", &[BROWSER, PAGE, "host: a.flink.test:8080"]);
    assert_eq!(
        (
            own.status(),
            own.header("content-security-policy"),
            own.header("x-frame-options")
        ),
        (200, None, Some("SAMEORIGIN"))
    );
    assert!(
        gateway
            .get("/clusters/a/jobs")
            .header("content-security-policy")
            .is_some()
    );
}

#[test]
fn an_anonymous_page_under_an_unknown_name_may_only_read() {
    let flink = Flink::echo();
    let gateway = with_logins(&flink, "", "");
    let rebound = [BROWSER, "host: evil.test", "origin: http://evil.test"];
    gateway
        .call("POST /clusters/a/jars/x/run", &rebound)
        .refusal(403, "unknown-host");
    assert_eq!(gateway.call("GET /clusters/a/jobs", &rebound).status(), 200);
    let logged_in = [&rebound[..], &["authorization: Bearer secret-0123456789"]].concat();
    assert_eq!(
        gateway
            .call("POST /clusters/a/jars/x/run", &logged_in)
            .status(),
        200
    );
}

#[test]
fn each_kind_of_host_name_opens_the_ui() {
    let flink = Flink::echo();
    let clusters = format!(
        "clusters: {{a.b: {{url: '{0}'}}, own: {{url: '{0}', hosts: own.test}}}}",
        flink.address
    );
    for (yaml, front, cluster, host) in [
        ("", "localhost:8080", "a.b", "a.b.localhost:8080"),
        ("", "127.0.0.1:8080", "own", "own.localhost:8080"),
        ("", "flink.test", "own", "own.test"),
        (
            "host_template: '{id}--{namespace}.flink.test'",
            "flink.test",
            "a.b",
            "a--b.flink.test",
        ),
    ] {
        let auth = "auth: {anonymous: viewer, tokens: [{name: t, token_file: t}]}";
        let gateway = Gateway::start_in(
            Folder::with(&[("t", "secret-0123456789")]),
            &[yaml, &clusters, auth].join("\n"),
        );
        let mut browser = Browser::at(&[&gateway]);
        let page = browser.open(&format!("http://{front}/clusters/{cluster}/"));
        assert_eq!(
            (browser.url.as_str(), page.header("x-flink-gateway-cluster")),
            (&*format!("http://{host}/"), Some(cluster))
        );
        assert!(page.text().contains("Not signed in"));
    }
}

#[test]
fn a_link_from_another_site_opens_a_log_but_cancels_nothing() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    let link = [
        BROWSER,
        PAGE,
        "sec-fetch-site: cross-site",
        "sec-fetch-dest: document",
    ];
    assert_eq!(
        gateway
            .call("GET /clusters/a/jobmanager/log", &link)
            .status(),
        200
    );
    assert_eq!(
        gateway
            .call("GET /clusters/a/jobs/x/yarn-cancel", &link)
            .status(),
        403
    );
    assert_eq!(flink.heads(), 1);
}

#[test]
fn a_person_gets_each_error_as_a_page_with_a_way_back() {
    let flink = Flink::echo();
    let gateway = with_logins(&flink, "", "");
    flink.stop();
    for (path, cause) in [
        ("a/jobs", "nothing was sent to cluster a"),
        ("b/", "no cluster is named b"),
    ] {
        let page = gateway.call(&format!("GET /clusters/{path}"), &[BROWSER, PAGE]);
        assert_eq!(
            (page.status(), page.header("content-type")),
            (503, Some("text/html; charset=utf-8"))
        );
        for text in [
            cause,
            "Not signed in",
            r#"<a href="../../">Back to the fleet"#,
        ] {
            assert!(page.text().contains(text), "{text}");
        }
    }
}

#[test]
fn a_cluster_cannot_install_a_service_worker() {
    let gateway = with_logins(&Flink::echo(), "", "");
    gateway
        .call(
            "GET /sw.js",
            &[BROWSER, "host: a.localhost", "service-worker: script"],
        )
        .refusal(403, "untrusted-page");
}

#[test]
fn with_no_logins_a_cluster_that_nobody_listed_runs_its_ui_on_an_origin_of_its_own() {
    let flink = Flink::echo();
    let site = Gateway::before(&flink, "");
    let gateway = Gateway::start(&format!(
        "clusters: {{mine: {{url: '{}'}}}}\nsites: {{eu: {{url: 'http://{}'}}}}",
        flink.address, site.address
    ));
    wait_until("the site is listed", || {
        gateway.get("/clusters/a.eu/config").status() == 200
    });

    let mut browser = Browser::at(&[&gateway]);
    assert_eq!(
        browser.open("http://127.0.0.1/clusters/a.eu/").status(),
        200
    );
    assert_eq!(browser.url.as_str(), "http://a.eu.localhost/");
    let log = browser.open("http://localhost/clusters/a.eu/jobmanager/log");
    assert!(
        log.header("content-security-policy")
            .unwrap()
            .starts_with("sandbox;")
    );
    let from_its_page = [BROWSER, "sec-fetch-site: cross-site"];
    gateway
        .call("POST /clusters/mine/jars/upload", &from_its_page)
        .refusal(403, "cross-site");

    browser.open("http://localhost/clusters/mine/");
    assert_eq!(browser.url.as_str(), "http://localhost/clusters/mine/");
}
