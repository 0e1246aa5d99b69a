//! Several tabs of one browser, through two replicas, with refresh tokens that work only once.

use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::support::sign_in::*;
use crate::support::*;

const LINKS: [&str; 6] = [
    "http://a.localhost/config?1",
    "http://a.localhost/config?2",
    "http://a.localhost/config?3",
    "http://b.localhost/config?4",
    "http://b.localhost/config?5",
    "http://localhost/clusters/a/config?6",
];

fn rotating(recheck: &str) -> SignInSetup {
    let setup = SignInSetup::new(recheck);
    setup.provider.state().rotates = true;
    setup
}

#[track_caller]
fn assert_all_land(browser: &mut Browser, tabs: Vec<Hop>) {
    for ((url, page), link) in browser.open_at_once(tabs).into_iter().zip(LINKS) {
        assert_eq!(
            (url.as_str(), page.status()),
            (link, 200),
            "{}",
            page.text()
        );
    }
}

fn links(browser: &Browser) -> Vec<Hop> {
    LINKS.iter().map(|link| browser.hop_to(link)).collect()
}

#[test]
fn six_links_at_once_all_land_signed_in_or_not() {
    let setup = rotating("1h");
    let mut browser = setup.browser();
    let tabs = links(&browser);
    assert_all_land(&mut browser, tabs.clone());
    browser.cookies.retain(|host, _| host == "localhost");
    assert_all_land(&mut browser, tabs);
    assert!(
        browser
            .history
            .iter()
            .all(|url| url.path() != "/auth/logout")
    );
}

#[test]
fn six_links_at_once_spend_a_due_refresh_token_once() {
    let setup = rotating("4s");
    let (mut browser, _) = setup.sign_in();
    wait_until("the recheck is due", || {
        browser.status_at("localhost")["state"] == "due"
    });
    let tabs = links(&browser);
    assert_all_land(&mut browser, tabs);
    assert_eq!(setup.provider.state().reuses, 0);
    assert_eq!(setup.provider.server.count("/authorize"), 1);
}

#[test]
fn a_slow_providers_new_token_is_not_lost_between_replicas() {
    let setup = rotating("4s");
    let (mut browser, _) = setup.sign_in();
    setup.provider.state().delay = Duration::from_secs(3);
    wait_until("three renewals", || {
        browser.renew("a.localhost");
        setup.provider.server.count("/token") > 3
    });
    assert_eq!(setup.provider.state().reuses, 0);
    assert_eq!(browser.status_at("localhost")["subject"], ANA);
}

#[test]
fn a_tab_that_waits_in_vain_for_anothers_renewal_says_that_the_provider_is_down() {
    let setup = rotating("4s");
    let (mut browser, _) = setup.sign_in();
    wait_until("a renewal is due", || {
        browser.status_at("localhost")["renew"] == true
    });
    let lock = ("flink-renewing".into(), "another-tab".into());
    browser.cookies.get_mut("localhost").unwrap().push(lock);
    assert_eq!(browser.renew("localhost")["provider_down"], true);
}

#[test]
fn each_of_many_tabs_at_the_providers_form_lands_on_its_link() {
    let setup = rotating("1h");
    setup.provider.state().has_a_form = true;
    let mut browser = setup.browser();
    let tabs = links(&browser).into_iter().cycle().take(30).collect();
    let forms = browser.open_at_once(tabs);
    // One more, so that the oldest tabs' cookies have had to go.
    browser.follow(LINKS[0]);
    for ((url, form), link) in forms.iter().zip(LINKS.iter().cycle()) {
        browser.navigate(type_password(url, form, "ana").unwrap(), Hop::by_itself);
        assert_eq!(browser.url.as_str(), *link);
    }
}

#[test]
fn a_form_that_was_left_open_until_its_cookies_expired_still_opens_the_link() {
    let setup = rotating("1h");
    setup.provider.state().has_a_form = true;
    let mut browser = setup.browser();
    let form = browser.follow(LINKS[0]);
    browser.cookies.clear();
    browser.navigate(
        type_password(&browser.url, &form, "ana").unwrap(),
        Hop::by_itself,
    );
    assert_eq!(browser.url.as_str(), LINKS[0]);

    let mut browser = setup.browser();
    let form = browser.open(LINKS[3]);
    browser.cookies.clear();
    browser.submit_page(&form, &[("token", VIEWER_TOKEN)]);
    assert_eq!(browser.url.as_str(), LINKS[3]);
}

#[test]
fn going_back_to_any_step_of_a_sign_in_lands_on_the_link_again() {
    let setup = rotating("1h");
    let (mut browser, _) = setup.sign_in();
    let steps: Vec<_> = browser
        .history
        .iter()
        .filter(|url| url.query().is_some())
        .cloned()
        .collect();
    assert!(steps.len() >= 5);
    for step in steps {
        assert_eq!(browser.follow(step.as_str()).text(), "/config", "{step}");
    }
}

#[test]
fn a_browser_that_keeps_no_cookies_is_told_so_and_does_not_go_round_for_ever() {
    let setup = rotating("1h");
    for host in ["localhost", "a.localhost"] {
        let mut browser = setup.browser();
        let mut hop = browser.hop_to(LINKS[0]);
        let page = (0..60).find_map(|_| {
            browser.cookies.remove(host);
            let response = browser.send(&hop, "document");
            let Some(next) = hop.by_itself(&response) else {
                return Some(response);
            };
            hop = next;
            None
        });
        assert!(
            page.unwrap().text().contains("Allow cookies here"),
            "{host}"
        );
        assert!(!hop.url.as_str().contains("ticket"));
    }
}

#[test]
fn a_refusal_at_the_provider_says_so_and_keeps_the_link() {
    let setup = rotating("1h");
    setup.provider.state().has_a_form = true;
    let mut browser = setup.browser();
    browser.follow(LINKS[0]);
    let (_, state) = browser
        .url
        .query_pairs()
        .find(|(name, _)| name == "state")
        .unwrap();
    let page = browser.follow(&format!(
        "http://localhost/auth/callback?error=access_denied&state={state}"
    ));
    assert!(page.text().contains("Signing in failed") && page.text().contains("(access_denied)"));

    setup.provider.state().has_a_form = false;
    browser.submit_page(&page, &[]);
    assert_eq!(browser.url.as_str(), LINKS[0]);
}

#[test]
fn a_clusters_origin_never_has_the_providers_token_and_no_head_outgrows_nginxs_buffer() {
    let setup = rotating("1s");
    setup.provider.state().refresh_token_length = 1100;
    setup.claim(
        "groups",
        (0..20)
            .map(|n| format!("{n:036}"))
            .chain(["sre".into()])
            .collect(),
    );
    let (mut browser, _) = setup.sign_in();
    wait_until("the recheck is due", || {
        browser.status_at("localhost")["state"] == "due"
    });
    assert_eq!(
        browser.follow("http://b.localhost/config").text(),
        "/config"
    );
    browser.renew("a.localhost");
    browser.follow("http://localhost/");

    assert!(browser.largest_head < 4096, "{}", browser.largest_head);
    let size_at = |host: &str| {
        browser.cookies[host]
            .iter()
            .map(|(_, value)| value.len())
            .max()
            .unwrap()
    };
    assert!(size_at("b.localhost") + 1100 < size_at("localhost"));
}

#[test]
fn a_clusters_session_lasts_one_recheck_and_only_its_own_pages_can_renew_it() {
    let setup = rotating("1s");
    let (mut browser, _) = setup.sign_in();
    browser.follow("http://b.localhost/config");
    wait_until("it has run out", || {
        browser.who_at("b.localhost").is_empty()
    });

    let from_a = ["host: b.localhost", "sec-fetch-site: same-site"];
    setup.replicas[0]
        .call("POST /auth/renew", &from_a)
        .refusal(403, "cross-site");
    // A page of `a` can have the browser ask for any ticket, but does not know what opens it.
    let before = browser.cookies["b.localhost"].clone();
    browser.follow("http://localhost/auth/renew?host=b.localhost&state=guessed");
    assert_eq!(browser.url.as_str(), "http://b.localhost/auth/session");
    assert_eq!(browser.cookies["b.localhost"], before);

    wait_until("it is renewed", || {
        browser.renew("b.localhost")["state"] == "valid"
    });
    assert_eq!(setup.provider.state().reuses, 0);
}

#[test]
fn an_open_page_learns_who_is_signed_in_now() {
    let setup = rotating("1h");
    let (mut browser, _) = setup.sign_in();
    let seen = |browser: &mut Browser| {
        ["localhost", "a.localhost"].map(|host| browser.status_at(host)["subject"].clone())
    };
    assert_eq!(seen(&mut browser), [json!(ANA), json!(ANA)]);
    browser.submit("http://localhost/auth/login", &[("token", VIEWER_TOKEN)]);
    assert_eq!(seen(&mut browser), [json!("token:viewer"), json!(null)]);
    setup.reload("success", |folder| folder.write("token", ""));
    assert_eq!(browser.status_at("localhost")["state"], "ended");
}

#[test]
fn someone_whose_session_has_ended_can_go_on_as_anonymous() {
    let setup = SignInSetup::changed("1h", |yaml| {
        yaml.replace("auth:\n", "auth:\n  anonymous: viewer\n")
    });
    let mut browser = setup.browser();
    browser.submit("/auth/login", &[("token", VIEWER_TOKEN)]);
    browser.follow("http://localhost/clusters/a/");
    setup.reload("success", |folder| folder.write("token", ""));
    let page = browser.follow(LINKS[0]);
    browser.navigate(
        Hop::link(&browser.url, &page, "anonymous").unwrap(),
        Hop::by_itself,
    );
    assert_eq!(browser.url.as_str(), LINKS[0]);
    assert_eq!(browser.follow("http://localhost/").status(), 200);
}

#[test]
fn a_sign_out_whose_tab_is_closed_on_the_way_is_finished_by_the_next() {
    let setup = rotating("1h");
    let (mut browser, _) = setup.sign_in();
    browser.fetch("POST", "http://localhost/auth/logout");
    browser.send(&browser.hop_to("http://localhost/auth/login"), "document");
    assert_eq!(browser.who_at("a.localhost"), ANA);
    assert!(
        browser
            .open("http://localhost/")
            .text()
            .contains("You are signed out")
    );
    assert_eq!(browser.who_at("a.localhost"), "");
}

#[test]
fn a_callback_that_is_under_way_during_a_sign_out_brings_nobody_back() {
    let setup = rotating("1h");
    let (mut browser, _) = setup.sign_in();
    let mut late = browser.cookies["localhost"].clone();
    late.retain(|(name, _)| name.contains("session"));
    browser.submit("http://localhost/auth/logout", &[]);
    browser.cookies.get_mut("localhost").unwrap().extend(late);
    let page = browser.follow("http://localhost/auth/login?to=/&round=1");
    assert!(page.text().contains("You are signed out"));
    assert_eq!(browser.who_at("localhost"), "");
}

/// From another address of this machine, as another host would.
fn connect_from(host: u8, gateway: &Gateway) -> Client {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket
        .bind(&SocketAddr::from(([127, 0, 0, host], 0)).into())
        .unwrap();
    socket.connect(&gateway.address.into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    Client(std::io::BufReader::new(TcpStream::from(socket)))
}

fn cookie_line(browser: &Browser, host: &str) -> String {
    let pairs: Vec<_> = browser.cookies[host]
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    format!("cookie: {}", pairs.join("; "))
}

#[test]
fn a_session_that_began_on_loopback_is_useless_from_anywhere_else() {
    let setup = rotating("1h");
    let (browser, _) = setup.sign_in();
    for host in ["localhost", "a.localhost"] {
        let status = |from: u8, more: &[&str]| {
            let usual = [&*format!("host: {host}"), &cookie_line(&browser, host)].map(String::from);
            let headers: Vec<_> = usual
                .iter()
                .map(String::as_str)
                .chain(more.iter().copied())
                .collect();
            let sent = request("GET /whoami", &headers, "");
            connect_from(from, &setup.replicas[0])
                .exchange(&sent)
                .unwrap()
                .status()
        };
        assert_eq!(status(1, &[]), 200);
        assert_eq!(status(6, &[]), 401);
        assert_eq!(status(6, &["x-forwarded-for: 127.0.0.1"]), 401);
        assert_eq!(status(6, &["x-forwarded-host: flink.test"]), 401);
        assert_eq!(
            status(1, &["x-forwarded-for: 192.0.2.7"]),
            401,
            "by way of a proxy on this machine"
        );
    }
}

#[test]
fn forms_that_never_end_stop_nobody_from_signing_in_or_out() {
    let setup = rotating("1h");
    let gateway = &setup.replicas[0];
    // From the very address of those who sign in, as behind a proxy.
    let _hanging: Vec<_> = (0..300)
        .map(|_| {
            let mut client = gateway.connect();
            client
                .write(request(
                    "POST /auth/login",
                    &["transfer-encoding: chunked"],
                    "",
                ))
                .unwrap();
            client
        })
        .collect();
    let mut browser = Browser::at(&[gateway]);
    assert_eq!(browser.follow("/whoami").json()["subject"], ANA);
    assert!(
        browser
            .submit("/auth/logout", &[])
            .text()
            .contains("You are signed out")
    );
}

/// The provider takes a second for each call, so a queue that all share would take over 10 s.
const SLOW: Duration = Duration::from_secs(1);

#[test]
fn made_up_codes_from_one_address_hold_up_no_other() {
    let setup = rotating("1h");
    let gateway = &setup.replicas[0];
    setup.provider.state().has_a_form = true;
    let mut abuser = Browser::at(&[gateway]);
    abuser.follow("/");
    let (_, state) = abuser
        .url
        .query_pairs()
        .find(|(name, _)| name == "state")
        .unwrap();
    let callback = request(
        &format!("GET /auth/callback?code=x&state={state}"),
        &[&cookie_line(&abuser, "localhost")],
        "",
    );
    setup.provider.state().delay = SLOW;
    let _flood: Vec<_> = (0..400)
        .map(|_| {
            let mut client = connect_from(9, gateway);
            client.write(&callback).unwrap();
            client
        })
        .collect();
    wait_until("the flood has reached the provider", || {
        setup.provider.server.count("/token") > 0
    });

    setup.provider.state().has_a_form = false;
    let began = Instant::now();
    assert_eq!(
        Browser::at(&[gateway]).follow("/whoami").json()["subject"],
        ANA
    );
    let most_calls = 1 + 4 * (began.elapsed().as_secs() as usize + 3);
    assert!(
        setup.provider.server.count("/token") <= most_calls,
        "it waited behind the flood"
    );
}

#[test]
fn one_users_many_sessions_share_their_rechecks_and_hold_up_no_other_user() {
    let setup = rotating("1h");
    let gateway = &setup.replicas[0];
    let sign_in = || {
        let mut browser = Browser::at(&[gateway]);
        browser.follow("/whoami");
        browser
    };
    let anas: Vec<_> = (0..300).map(|_| sign_in()).collect();
    setup.claim("sub", json!("ben"));
    let mut ben = sign_in();
    gateway.reload("success", |folder| {
        folder.configure(&setup.yaml.replace("1h", "1s"))
    });
    wait_until("all are due", || {
        ben.status_at("localhost")["state"] == "due"
    });
    setup.provider.server.take_seen();
    setup.provider.state().delay = SLOW;

    let _flood: Vec<_> = anas
        .iter()
        .chain(&anas)
        .map(|ana| {
            let mut client = gateway.connect();
            client
                .write(request(
                    "GET /whoami",
                    &[&cookie_line(ana, "localhost")],
                    "",
                ))
                .unwrap();
            client
        })
        .collect();
    wait_until("the flood has reached the provider", || {
        setup.provider.server.count("/token") > 0
    });
    wait_until("ben's session is renewed", || {
        ben.renew("localhost")["renew"] == false
    });
    assert!(
        setup.provider.server.count("/token") < 100,
        "he waited behind the flood"
    );
    assert_eq!(setup.provider.state().reuses, 0);
}
