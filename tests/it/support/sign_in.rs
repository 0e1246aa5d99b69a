//! Two replicas with a provider and a token, in front of the clusters `a` and `b`.

use serde_json::Value;

use super::{Browser, Flink, Folder, Gateway, Hop, Message, Provider};

pub const ANA: &str = "user:ana@example.com";
pub const VIEWER_TOKEN: &str = "viewer-secret-0123456789";

pub struct SignInSetup {
    pub flink: Flink,
    pub provider: Provider,
    pub replicas: [Gateway; 2],
    pub yaml: String,
}

impl SignInSetup {
    /// `recheck` is the interval, and may go on with more keys of `auth.oidc`.
    pub fn new(recheck: &str) -> Self {
        Self::changed(recheck, |yaml| yaml)
    }

    pub fn changed(recheck: &str, change: impl FnOnce(String) -> String) -> Self {
        let flink = Flink::echo();
        let provider = Provider::start();
        let yaml = change(format!(
            "auth:\n  session: {{key_file: key}}\n  tokens: [{{name: viewer, token_file: token}}]\n  \
             oidc: {{issuer: '{}', client_id: flink, client_secret_file: secret, recheck_interval: {recheck}}}\n  \
             grants: [{{subject: 'group:sre', role: admin, clusters: [a, b]}}, \
             {{subject: 'token:viewer', role: viewer, clusters: [a, b]}}]\n\
             clusters: {{a: {{url: '{1}'}}, b: {{url: '{1}'}}}}\n",
            provider.issuer, flink.address
        ));
        let replicas = [(); 2].map(|()| Gateway::start_in(Self::folder(), &yaml));
        Self {
            flink,
            provider,
            replicas,
            yaml,
        }
    }

    pub fn folder() -> Folder {
        Folder::with(&[
            ("key", &"k".repeat(32)),
            ("secret", "s"),
            ("token", VIEWER_TOKEN),
        ])
    }

    pub fn browser(&self) -> Browser {
        Browser::at(&self.replicas.each_ref())
    }

    /// By a link to the cluster `a`, as ana. Also gives the page on which that ended.
    pub fn sign_in(&self) -> (Browser, Message) {
        let mut browser = self.browser();
        let mut page = browser.follow("http://a.localhost/config");
        if let Some(password) = type_password(&browser.url, &page, "ana") {
            page = browser.navigate(password, Hop::by_itself);
        }
        (browser, page)
    }

    pub fn claim(&self, name: &str, value: Value) {
        self.provider.state().claims[name] = value;
    }

    pub fn reload(&self, result: &str, change: impl Fn(&Folder)) {
        for replica in &self.replicas {
            replica.reload(result, &change);
        }
    }
}

/// `None` if the page is not the provider's form.
pub fn type_password(at: &url::Url, page: &Message, user: &str) -> Option<Hop> {
    let mut hop = Hop::link(at, page, "password")?;
    hop.url.query_pairs_mut().append_pair("user", user);
    Some(hop)
}
