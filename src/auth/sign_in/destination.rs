//! Where a visitor was going when they had to sign in. Anyone can write it into a link.

use http::Method;
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use crate::flink::classify;

/// It has to fit a cookie, beside the provider's challenge.
const LONGEST: usize = 2000;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct ReturnTo {
    /// Path, query and fragment.
    pub to: String,
    /// The cluster's origin that asks for a session, if `to` is there.
    pub host: String,
    /// Stands for the browser that asks.
    pub state: String,
}

impl ReturnTo {
    pub fn as_query(&self) -> String {
        let fields = [
            ("to", &self.to),
            ("host", &self.host),
            ("state", &self.state),
        ];
        let fields: Vec<_> = fields
            .into_iter()
            .filter(|(_, value)| (1..=LONGEST).contains(&value.len()))
            .collect();
        serde_urlencoded::to_string(fields).unwrap_or_default()
    }

    /// A location, relative to `/auth/`, that is on this origin and changes nothing.
    ///
    /// The browser comes here from a page of ours, so to the cross-site check it would look like the user's own act.
    pub fn landing(&self, is_on_a_cluster: bool) -> String {
        let harmless = || {
            let to = Some(&self.to).filter(|to| to.starts_with('/'))?;
            let url = Url::parse(&format!("http://gateway{to}")).ok()?;
            let flinks_path = match url
                .path()
                .strip_prefix("/clusters")
                .filter(|_| !is_on_a_cluster)
            {
                Some(rest) => rest
                    .match_indices('/')
                    .nth(1)
                    .map_or("/", |(at, _)| &rest[at..]),
                None => url.path(),
            };
            let is_own = url.path() == "/whoami" || url.path() == "/openapi.json";
            let is_harmless = is_own || classify(&Method::GET, flinks_path).operation.is_harmless();
            is_harmless
                .then(|| format!("../{}", url[Position::BeforePath..].trim_start_matches('/')))
        };
        harmless().unwrap_or_else(|| "../".into())
    }
}

/// The sign-in page under `root`, which ends in a slash. A redirect there keeps the browser's `#` part.
pub fn login_url(root: &str, to: &str) -> String {
    format!(
        "{root}auth/login?{}",
        ReturnTo {
            to: to.into(),
            ..ReturnTo::default()
        }
        .as_query()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn landing(to: &str, is_on_a_cluster: bool) -> String {
        let location = ReturnTo {
            to: to.into(),
            ..ReturnTo::default()
        }
        .landing(is_on_a_cluster);
        Url::parse("https://flink.test/auth/login")
            .unwrap()
            .join(&location)
            .unwrap()
            .into()
    }

    #[test]
    fn a_visitor_lands_on_this_origin_and_on_nothing_that_acts() {
        for to in [
            "/?q=a#x",
            "/clusters",
            "/clusters/a",
            "/clusters/a/#/job/1",
            "/clusters/a/jobmanager/log",
            "/whoami",
        ] {
            assert_eq!(landing(to, false), format!("https://flink.test{to}"));
        }
        for to in [
            "",
            "https://evil.test/",
            "//evil.test/x/y",
            "/\\evil.test/x/y",
            "@evil.test",
            "javascript:alert(1)",
            "/auth/logout",
            "/jobs/x/yarn-cancel",
            "/clusters/a/jobs/x/yarn-cancel#/",
            "/clusters/a/jars/x/plan",
            "/assets/../jobs/x/yarn-cancel",
            "/assets/%2e%2e/jobs/x/yarn-cancel",
            "/jobs/x/yarn-%63ancel",
        ] {
            assert_eq!(
                [landing(to, false), landing(to, true)],
                ["https://flink.test/"; 2],
                "{to}"
            );
        }
        assert_eq!(landing("/.//evil.js", false), "https://flink.test/evil.js");
        assert_eq!(landing("/clusters/a/jobs", true), "https://flink.test/");
    }
}
