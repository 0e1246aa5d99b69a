//! Four tabs take random steps, one request at a time, through two replicas. Two users and a token
//! take turns at the keyboard. `MODEL_SEED` picks another run, and `MODEL_STEPS` a longer one.
//!
//! Nobody may ever act as someone else, and each tab must end on its link or on a page that says
//! why not.

use std::collections::BTreeSet;
use std::time::Duration;

use url::Url;

use crate::support::sign_in::*;
use crate::support::*;

const USERS: [&str; 2] = ["ana", "ben"];
const TOKEN_USER: &str = "token:viewer";
const ORIGINS: [&str; 3] = ["localhost", "a.localhost", "b.localhost"];

struct Tab {
    link: Url,
    /// What it has asked for on the way to that link.
    history: Vec<Url>,
    state: State,
}

enum State {
    Loading(Hop),
    Showing(Url, Message),
}

struct Model {
    setup: SignInSetup,
    browser: Browser,
    tabs: Vec<Tab>,
    random: fastrand::Rng,
    /// Who has given a password or the token since the last sign-out.
    entitled: BTreeSet<String>,
    /// Who has given a password that the gateway has yet to hear of, by tab.
    typed: Vec<Option<String>>,
    is_token_revoked: bool,
    steps: Vec<String>,
}

impl Model {
    fn new(seed: u64) -> Self {
        let setup = SignInSetup::new("2s");
        setup.provider.state().has_a_form = true;
        setup.provider.state().rotates = true;
        let mut model = Self {
            browser: setup.browser(),
            setup,
            tabs: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            entitled: BTreeSet::new(),
            typed: vec![None; 4],
            is_token_revoked: false,
            steps: vec![format!("seed {seed}")],
        };
        model.tabs = (0..4).map(|_| model.new_link()).collect();
        model
    }

    fn new_link(&mut self) -> Tab {
        let places = ["localhost/clusters/a", "a.localhost", "b.localhost"];
        let place = self.random.choice(places).unwrap();
        let link: Url = format!("http://{place}/config?{}", self.random.u32(..))
            .parse()
            .unwrap();
        Tab {
            state: State::Loading(Hop::get(link.clone())),
            history: Vec::new(),
            link,
        }
    }

    fn step(&mut self) {
        let tab = self.random.usize(..self.tabs.len());
        let is_loading = matches!(self.tabs[tab].state, State::Loading(_));
        match self.random.u8(..100) {
            0..85 if is_loading => self.advance(tab),
            85..88 => self.settle(),
            88..90 => self.sign_out(tab),
            90 => self.wait(),
            91 => self.revoke(),
            92..95 => self.go_back(tab),
            _ if is_loading => self.advance(tab),
            _ => self.act(tab),
        }
    }

    /// One request of a tab that is loading.
    fn advance(&mut self, tab: usize) {
        let State::Loading(hop) = &self.tabs[tab].state else {
            return;
        };
        let hop = hop.clone();
        let response = self.browser.send(&hop, "document");
        self.steps.push(format!(
            "tab {tab}: {} {:.110} -> {}",
            hop.method,
            hop.url.as_str(),
            response.status()
        ));

        let is_sign_out = hop.method == "POST" && hop.url.path() == "/auth/logout";
        let is_token_taken = hop.body.contains("token=") && response.status() == 303;
        if is_sign_out || is_token_taken {
            self.entitled.clear();
            self.entitled
                .extend(is_token_taken.then(|| TOKEN_USER.into()));
        }
        if hop.url.path() == "/auth/callback" {
            self.entitled.extend(self.typed[tab].take());
        }
        if hop.method == "GET" && hop.url.query().is_some() && !hop.url.as_str().contains("user=") {
            self.tabs[tab].history.push(hop.url.clone());
        }
        self.tabs[tab].state = match hop.by_itself(&response) {
            Some(next) => State::Loading(next),
            None => State::Showing(hop.url, response),
        };
        let owner = self.owner_at("localhost");
        self.check(
            owner.is_none_or(|owner| self.may_be_signed_in(&owner)),
            "someone came back unasked",
        );
    }

    fn may_be_signed_in(&self, subject: &String) -> bool {
        self.entitled.contains(subject) || self.typed.contains(&Some(subject.clone()))
    }

    /// What a person does at the page that a tab shows.
    fn act(&mut self, tab: usize) {
        let user = self.random.choice(USERS).unwrap();
        let State::Showing(url, page) = &self.tabs[tab].state else {
            return;
        };
        let hop = if let Some(password) = type_password(url, page, user) {
            self.typed[tab] = Some(format!("user:{user}@example.com"));
            Some(password)
        } else if self.random.u8(..3) == 0 {
            Hop::form(url, page, "with-token", &[("token", VIEWER_TOKEN)])
        } else {
            Hop::form(url, page, "provider", &[])
        };
        match hop {
            Some(hop) => self.tabs[tab].state = State::Loading(hop),
            None => self.tabs[tab] = self.new_link(),
        }
    }

    fn go_back(&mut self, tab: usize) {
        self.finish_loading(tab);
        if let Some(url) = self.random.choice(&self.tabs[tab].history) {
            self.tabs[tab].state = State::Loading(Hop::get(url.clone()));
        }
    }

    fn sign_out(&mut self, tab: usize) {
        self.finish_loading(tab);
        let hop = Hop {
            method: "POST",
            ..self.browser.hop_to("http://localhost/auth/logout")
        };
        self.tabs[tab] = Tab {
            link: "http://localhost/".parse().unwrap(),
            history: Vec::new(),
            state: State::Loading(hop),
        };
    }

    /// Long enough for a recheck, and for all that a tab keeps to expire.
    fn wait(&mut self) {
        self.steps.push("wait".into());
        std::thread::sleep(Duration::from_millis(1600));
        self.browser.expire_cookies("challenge-");
        self.browser.expire_cookies("state-");
    }

    fn revoke(&mut self) {
        self.steps.push("revoke".into());
        if self.random.bool() {
            self.setup
                .provider
                .state()
                .end_refresh_tokens_of(self.random.choice(USERS).unwrap());
            return;
        }
        self.is_token_revoked = !self.is_token_revoked;
        let token = if self.is_token_revoked {
            ""
        } else {
            VIEWER_TOKEN
        };
        self.setup
            .reload("success", |folder| folder.write("token", token));
    }

    fn finish_loading(&mut self, tab: usize) {
        for _ in 0..80 {
            self.advance(tab);
        }
        self.check(
            matches!(self.tabs[tab].state, State::Showing(..)),
            "a tab goes round in circles",
        );
    }

    /// Lets every tab finish loading, and looks at where all that has led.
    fn settle(&mut self) {
        for tab in 0..self.tabs.len() {
            self.finish_loading(tab);
        }
        let owners = ORIGINS.map(|host| self.owner_at(host));
        let is_one_person = owners
            .iter()
            .all(|owner| owner.is_none() || *owner == owners[0]);
        self.check(
            is_one_person,
            &format!("the origins have sessions of {owners:?}"),
        );

        for Tab { link, state, .. } in &self.tabs {
            let State::Showing(url, page) = state else {
                unreachable!()
            };
            let text = page.text();
            let keeps_link = text.contains(link.query().unwrap_or_default());
            let asks = text.contains("<h1>Sign in to Flink") && keeps_link
                || text.contains("The provider's form");
            let is_on_link = url == link && page.status() == 200;
            self.check(
                is_on_link || asks,
                &format!("a tab for {link} ended at {url}: {text}"),
            );
        }
    }

    fn owner_at(&self, host: &str) -> Option<String> {
        self.browser.clone().status_at(host)["subject"]
            .as_str()
            .map(String::from)
    }

    #[track_caller]
    fn check(&self, holds: bool, otherwise: &str) {
        let latest = &self.steps[self.steps.len().saturating_sub(60)..];
        assert!(
            holds,
            "{otherwise}\n{}\n...\n{}",
            self.steps[0],
            latest.join("\n")
        );
    }
}

#[test]
fn nobody_acts_as_someone_else_and_every_tab_ends_somewhere_sensible() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first_seed: u64 = number("MODEL_SEED", 1);
    std::thread::scope(|scope| {
        for seed in first_seed..first_seed + 3 {
            scope.spawn(move || {
                let mut model = Model::new(seed);
                for _ in 0..number("MODEL_STEPS", 500) {
                    model.step();
                }
                model.settle();
                assert!(
                    model.setup.flink.count("/config?") > 0,
                    "no tab ever reached its link"
                );
            });
        }
    });
}
