//! Where a tab was going when it had to sign in. Anyone can write it into a link.

use http::Method;
use serde::Deserialize;
use url::{Position, Url, form_urlencoded};

use crate::flink::classify;

/// Of one field, encoded. It travels in `Location`, and nginx takes response heads of 4 KiB.
const LONGEST: usize = 1500;
/// A browser that drops our cookies would otherwise go round for ever.
const MOST_ROUNDS: u8 = 5;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Destination {
    /// Path, query and fragment.
    pub to: String,
    /// The cluster's origin that asks for a session, if `to` is there.
    pub host: String,
    /// Stands for the tab that asks there.
    pub state: String,
    /// How often this tab has come back to `/auth/login` without a click.
    pub round: u8,
    /// The user is to choose how to sign in, so the form waits for a click.
    pub choose: bool,
}

impl Destination {
    pub fn as_query(&self) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (name, value) in [
            ("to", &self.to),
            ("host", &self.host),
            ("state", &self.state),
        ] {
            let length: usize = form_urlencoded::byte_serialize(value.as_bytes())
                .map(str::len)
                .sum();
            if (1..=LONGEST).contains(&length) {
                query.append_pair(name, value);
            }
        }
        if self.round > 0 {
            query.append_pair("round", &self.round.to_string());
        }
        if self.choose {
            query.append_pair("choose", "true");
        }
        query.finish()
    }

    /// The way back to this origin's `/auth/login`, from another route under `/auth/`.
    pub fn next_round(&self) -> String {
        let next = Self {
            round: self.round.saturating_add(1),
            ..self.clone()
        };
        format!("login?{}", next.as_query())
    }

    pub fn is_going_in_circles(&self) -> bool {
        self.round >= MOST_ROUNDS
    }

    /// A location, relative to `/auth/`, that is on this origin and changes nothing.
    ///
    /// The browser comes here from a page of ours, so to the cross-site check it would look like
    /// the user's own act.
    pub fn landing(&self, is_on_a_cluster: bool) -> String {
        let url = Url::parse(&format!("http://gateway{}", self.to)).ok();
        match url.filter(|url| self.to.starts_with('/') && is_harmless(url.path(), is_on_a_cluster))
        {
            Some(url) => format!("../{}", url[Position::BeforePath..].trim_start_matches('/')),
            None => "../".into(),
        }
    }
}

fn is_harmless(path: &str, is_on_a_cluster: bool) -> bool {
    let flinks_path = match path.strip_prefix("/clusters").filter(|_| !is_on_a_cluster) {
        Some(rest) => rest
            .match_indices('/')
            .nth(1)
            .map_or("/", |(at, _)| &rest[at..]),
        None => path,
    };
    matches!(path, "/whoami" | "/openapi.json")
        || classify(&Method::GET, flinks_path).operation.is_harmless()
}

/// The sign-in page under `root`, which ends in a slash. A redirect there keeps the browser's `#`
/// part.
pub fn login_url(root: &str, to: &str) -> String {
    let destination = Destination {
        to: to.into(),
        ..Destination::default()
    };
    format!("{root}auth/login?{}", destination.as_query())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn landing(to: &str, is_on_a_cluster: bool) -> String {
        let location = Destination {
            to: to.into(),
            ..Destination::default()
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
