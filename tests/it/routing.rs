//! Where a request goes, and that it arrives unchanged.

use crate::support::*;

#[test]
fn path_and_query_reach_flink_byte_for_byte() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    for target in [
        "/v1/jobs/overview",
        "//v1/jobs/",
        "/jobs%2Foverview?get=a%2Cb+c&&x",
        "/a/../b?",
        "/taskmanagers/1.2.3.4:6122-a/log",
    ] {
        assert_eq!(gateway.get(&format!("/clusters/a{target}")).text(), target);
    }
}

#[test]
fn a_host_names_its_cluster_whatever_the_path() {
    let orders = Flink::echo();
    let other = Flink::echo();
    let gateway = Gateway::start(&format!(
        "host_template: '{{cluster}}.flink.example.com'\nclusters:\n  orders.prod: {{url: '{}', hosts: [Orders.Example.org]}}\n  a: {{url: '{}'}}",
        orders.address, other.address
    ));
    let hosts = [
        "orders.example.org",
        "ORDERS.example.org.:80",
        "orders.prod.flink.example.com",
        "orders-rest.prod:8081",
        "orders-rest.prod.svc",
        "orders-rest.prod.svc.cluster.local",
    ];
    for host in hosts {
        let response = gateway.call("GET /clusters/a/config", &[&format!("host: {host}")]);
        assert_eq!(
            (
                response.text().as_str(),
                response.header("x-flink-gateway-cluster")
            ),
            ("/clusters/a/config", Some("orders.prod")),
            "{host}"
        );
    }
    assert_eq!(other.heads(), 0);
    assert_eq!(
        orders.seen()[0].header("host"),
        Some(&*orders.address.to_string())
    );
}

#[test]
fn an_unknown_cluster_is_503_and_never_the_fleets_response() {
    let gateway = Gateway::before(
        &Flink::echo(),
        "host_template: '{cluster}.flink.example.com'\nauth: {anonymous: admin}",
    );
    for host in [
        "gone-rest.prod:8081",
        "gone-rest.prod.svc",
        "gone.flink.example.com",
        "a_-rest.prod",
    ] {
        gateway
            .call("GET /v1/jobs/overview", &[&format!("host: {host}")])
            .refusal(503, "unknown-cluster");
    }
    assert!(
        gateway
            .call(&format!("PATCH /clusters/gone/jobs/{JOB}"), &[])
            .refusal(503, "unknown-cluster")
            .contains("gone")
    );
}

#[test]
fn an_error_repeats_nothing_from_the_request() {
    let flink = Flink::start(|_, peer| peer.reset());
    let gateway = Gateway::before(&flink, "");
    let phrase = "Checkpointing%20has%20not%20been%20enabled";
    let host = "host: Checkpointing has not been enabled-rest.prod";
    for response in [
        gateway.get(&format!("/clusters/{phrase}/jobs")),
        gateway.get(&format!("/clusters/a/{phrase}?{phrase}")),
        gateway.get(&format!("/{phrase}")),
        gateway.get(&format!("/jobs?state={phrase}")),
        gateway.call("GET /jobs", &[host]),
    ] {
        let text = response.refusal(
            response.status(),
            response.header("x-flink-gateway-error").unwrap(),
        );
        assert!(!text.to_lowercase().contains("checkpointing"), "{text}");
    }
}

#[test]
fn flinks_own_errors_pass_through_unchanged() {
    let flink = Flink::start(|request, peer| {
        peer.json(
            request.target()[6..].parse().unwrap(),
            r#"{"errors":["from Flink"]}"#,
        )
    });
    let gateway = Gateway::before(&flink, "");
    for status in [202, 400, 404, 409, 500, 503] {
        let response = gateway.call(
            &format!("PATCH /clusters/a/jobs/{status}"),
            &["accept-encoding: identity;q=0"],
        );
        assert_eq!(
            (response.status(), response.text().as_str()),
            (status, r#"{"errors":["from Flink"]}"#)
        );
        assert_eq!(response.header("x-flink-gateway-error"), None);
    }
    assert_eq!((flink.heads(), flink.accepted() <= 2), (6, true));
}

#[test]
fn a_url_may_have_a_prefix_and_a_host_name() {
    let flink = Flink::start_at(([127, 0, 0, 1], 0).into(), None, |request, peer| {
        peer.json(200, request.target())
    });
    let gateway = Gateway::start(&format!(
        "clusters: {{a: {{url: 'http://localhost:{}/proxy/app_1/'}}}}",
        flink.address.port()
    ));
    assert_eq!(
        gateway.get("/clusters/a/jobs?x=..").text(),
        "/proxy/app_1/jobs?x=.."
    );
    for climbing in [
        "/../app_2/jobs",
        "/%2e%2E/app_2/jobs",
        "/%252e%252e%252fapp_2",
        "/..;/app_2",
    ] {
        gateway
            .get(&format!("/clusters/a{climbing}"))
            .refusal(400, "bad-request");
    }
    assert_eq!(flink.heads(), 1);
}

#[test]
fn credentials_and_one_hop_headers_stay_here() {
    let flink = Flink::start(|_, peer| {
        peer.respond(
            200,
            &[
                "access-control-allow-origin: *",
                "set-cookie: a=b",
                "x-kept: 1",
            ],
            "{}",
        )
    });
    let gateway = Gateway::before(&flink, "defaults: {forward_headers: [X-Kept, x-hop]}");
    let response = gateway.call(
        "GET /clusters/a/config",
        &[
            "authorization: Bearer x",
            "cookie: a=b",
            "connection: close, x-hop",
            "x-hop: 1",
            "upgrade: h2c",
            "x-kept: 2",
        ],
    );
    assert_eq!(
        ["access-control-allow-origin", "set-cookie", "x-kept"].map(|name| response.header(name)),
        [None, None, Some("1")]
    );
    let sent = &flink.seen()[0];
    assert_eq!(
        [
            "authorization",
            "cookie",
            "connection",
            "x-hop",
            "upgrade",
            "x-kept"
        ]
        .map(|name| sent.header(name)),
        [None, None, None, None, None, Some("2")]
    );
    assert_eq!(sent.text(), "{}");
}

#[test]
fn a_chunked_body_arrives_on_any_method() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    for method in ["POST", "GET"] {
        let head = request(
            &format!("{method} /clusters/a/jobs"),
            &["transfer-encoding: chunked"],
            "",
        );
        assert_eq!(
            gateway
                .connect()
                .exchange(&(head + "2\r\nab\r\n1\r\nc\r\n0\r\n\r\n"))
                .unwrap()
                .status(),
            200
        );
    }
    assert_eq!(
        flink.seen().iter().map(Message::text).collect::<Vec<_>>(),
        ["abc", "abc"]
    );
}

#[test]
fn expect_continue_is_answered_here() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    for length in [10, 100_000] {
        let mut client = gateway.connect();
        let head = request(
            "POST /clusters/a/jars/upload",
            &["expect: 100-continue", &format!("content-length: {length}")],
            "",
        );
        assert_eq!(client.exchange(&head).unwrap().status(), 100);
        assert_eq!(client.exchange(&"x".repeat(length)).unwrap().status(), 200);
        let sent = flink.seen().pop().unwrap();
        assert_eq!((sent.header("expect"), sent.length), (None, length));
    }
}

#[test]
fn a_request_that_comes_back_is_refused() {
    let gateway = Gateway::before(&Flink::echo(), "");
    gateway.reload("success", |folder| {
        folder.configure(&format!(
            "clusters: {{a: {{url: '{}/clusters/a'}}}}",
            gateway.address
        ))
    });
    gateway
        .call("POST /clusters/a/jars/x/run", &[])
        .refusal(503, "loop");
    assert_eq!(gateway.metric("upstream_connects_total"), 1.0);
}

#[test]
fn the_ui_works_without_the_trailing_slash() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    let response = gateway.get("/clusters/a?x=1");
    assert_eq!(
        (response.status(), response.header("location")),
        (302, Some("./a/?x=1"))
    );
    assert_eq!(gateway.get("/clusters/a/").text(), "/");
}

#[test]
fn redirects_stay_on_the_clusters_route() {
    let flink = Flink::start(|request, peer| {
        peer.respond(
            302,
            &[&format!("location: {}", request.header("x-to").unwrap())],
            "",
        )
    });
    let gateway = Gateway::start(&format!(
        "clusters: {{a: {{url: '{}/base', hosts: a.test, forward_headers: x-to}}}}",
        flink.address
    ));
    for (to, expected) in [
        ("http://10.0.0.7:8081/base/jobs?x=1#f", "/jobs?x=1#f"),
        ("/base/", "/"),
        ("next", "/jobs/next"),
        ("/../../clusters/b/jobs", "/clusters/b/jobs"),
        ("/base/%2e%2e/.%2E\\b", "/b"),
        ("http://elsewhere.test//evil.test/", "/evil.test/"),
    ] {
        let to = format!("x-to: {to}");
        assert_eq!(
            gateway
                .call("GET /clusters/a/jobs/overview", &[&to])
                .header("location"),
            Some(&*format!("../../../clusters/a{expected}"))
        );
        assert_eq!(
            gateway
                .call("GET /jobs/overview", &[&to, "host: a.test"])
                .header("location"),
            Some(expected)
        );
    }
}

#[test]
fn a_head_request_keeps_the_length_and_the_connection() {
    let flink = Flink::start(|_, peer| peer.write("HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\n"));
    let gateway = Gateway::before(&flink, "");
    let mut client = gateway.connect();
    for _ in 0..2 {
        client
            .write(request("HEAD /clusters/a/index.html", &[], ""))
            .unwrap();
        assert_eq!(
            Message::read_head(&mut client.0)
                .unwrap()
                .header("content-length"),
            Some("7")
        );
    }
    assert_eq!(flink.accepted(), 1);
}

#[test]
fn interim_responses_are_skipped_and_a_body_may_end_with_the_connection() {
    let flink = Flink::start(|_, peer| {
        peer.write_then(
            "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\n\r\n[1, 2]",
            Peer::close,
        )
    });
    let gateway = Gateway::before(&flink, "");
    for line in [
        "GET /clusters/a/jobs",
        "POST /clusters/a/jobs",
        "GET /clusters/a/jobmanager/log",
    ] {
        assert_eq!(gateway.call(line, &[]).text(), "[1, 2]");
    }
}

#[test]
fn a_header_that_flink_does_not_read_never_reaches_it_whatever_its_size() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    let large = format!("x-forwarded-access-token: {}", "t".repeat(9_000));
    let headers = [
        &large,
        "x-amzn-oidc-data: t",
        "referer: http://localhost/?t",
        "content-type: application/json",
    ];
    assert_eq!(
        gateway
            .call("POST /clusters/a/jars/x/run", &headers)
            .status(),
        200
    );
    let mut names: Vec<_> = flink.seen()[0]
        .head
        .lines()
        .filter_map(|line| Some(line.split_once(": ")?.0.to_owned()))
        .collect();
    names.sort();
    assert_eq!(names, ["content-length", "content-type", "host", "via"]);
}

#[test]
fn a_port_alone_listens_on_every_address() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "listen: ':0'\nauth: {anonymous: viewer}");
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    for ip in ["127.0.0.1"].into_iter().chain(has_ipv6.then_some("[::1]")) {
        let mut client =
            Client::connect(format!("{ip}:{}", gateway.address.port()).parse().unwrap()).unwrap();
        assert_eq!(
            client
                .exchange(&request("GET /clusters/a/config", &[], ""))
                .unwrap()
                .status(),
            200
        );
    }
}

#[test]
fn a_target_with_raw_angle_brackets_or_quotes_reaches_flink_as_it_was_meant() {
    let flink = Flink::echo();
    let gateway = Gateway::before(&flink, "");
    let mut client = gateway.connect();
    for _ in 0..2 {
        let line =
            r#"GET /clusters/a/jobs/<`/metrics?get=Source__in_->_out.pendingRecords,"a"|{b}^é"#;
        let response = client
            .exchange(&request(line, &[], r#"{"a":"<"}"#))
            .unwrap();
        assert_eq!(
            response.text(),
            "/jobs/%3C%60/metrics?get=Source__in_-%3E_out.pendingRecords,%22a%22|{b}^é"
        );
    }
    assert!(
        flink
            .seen()
            .iter()
            .all(|sent| sent.text() == r#"{"a":"<"}"#)
    );
    client
        .exchange("GET /a b HTTP/1.1\r\n\r\n")
        .unwrap()
        .refusal(400, "bad-request");
    gateway.wait_for_log("not valid HTTP");
}
