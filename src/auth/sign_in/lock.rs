//! Lets one tab at a time spend the refresh token.
//!
//! Many providers take that token only once, and end the session if it comes again. One replica
//! shares a recheck among its requests, but two share nothing except the browser's cookies. So
//! those hold the lock, by Fischer's rule: write your name if none is there, wait for slower
//! writers, and go on only if it is still yours. Each read and write is a redirect.
//!
//! If the lock fails, a token is spent twice and the browser passes through the provider again.

use std::time::Duration;

use serde::Deserialize;

use crate::auth::resume::RENEWING;
use crate::auth::secrets::random_text;
use crate::auth::session::Cookies;

/// As long as a call to the provider may take.
const LIFETIME: Duration = Duration::from_secs(10);
/// On top of a round trip, which a redirect takes anyway.
const SETTLE: Duration = Duration::from_millis(100);
/// Times the number of redirects so far.
const BACK_OFF: Duration = Duration::from_millis(150);
/// A browser follows 20 redirects in all.
const MOST_HOPS: u8 = 7;

/// A tab's progress towards the lock, which it carries in its query.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Turn {
    tab: String,
    hops: u8,
    settled: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Go,
    /// Wait this long, and then come again.
    Again(Duration),
}

impl Turn {
    /// For a tab that has had its turn.
    pub fn over() -> Self {
        Self {
            hops: MOST_HOPS,
            ..Self::default()
        }
    }

    pub fn is_over(&self) -> bool {
        self.hops >= MOST_HOPS
    }

    pub fn as_query(&self) -> String {
        let fields = [
            ("tab", self.tab.clone()),
            ("hops", self.hops.to_string()),
            ("settled", self.settled.to_string()),
        ];
        serde_urlencoded::to_string(fields).unwrap_or_default()
    }

    pub fn advance(&mut self, cookies: &mut Cookies) -> Step {
        let holder = cookies.get(RENEWING);
        let step = self.step(holder.as_deref());
        if holder.is_none() && step != Step::Go {
            cookies.set(RENEWING, &self.tab, LIFETIME);
        }
        step
    }

    pub fn is_anothers(&self, cookies: &Cookies) -> bool {
        cookies
            .get(RENEWING)
            .is_some_and(|holder| holder != self.tab)
    }

    pub fn release(&self, cookies: &mut Cookies) {
        if cookies
            .get(RENEWING)
            .is_some_and(|holder| holder == self.tab)
        {
            cookies.remove(RENEWING);
        }
    }

    fn step(&mut self, holder: Option<&str>) -> Step {
        let is_ours = holder == Some(self.tab.as_str());
        if self.is_over() || is_ours && self.settled {
            return Step::Go;
        }
        self.hops += 1;
        self.settled = is_ours;
        match holder {
            None => {
                self.tab = random_text();
                Step::Again(Duration::ZERO)
            }
            Some(_) if is_ours => Step::Again(SETTLE),
            Some(_) => Step::Again(BACK_OFF * u32::from(self.hops)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_tabs_that_both_found_it_free_only_the_later_writer_goes_on() {
        let mut early = Turn::default();
        let mut late = Turn::default();
        early.step(None);
        late.step(None);
        let early_name = early.tab.clone();
        let late_name = late.tab.clone();

        assert_eq!(early.step(Some(&early_name)), Step::Again(SETTLE));
        assert_eq!(late.step(Some(&late_name)), Step::Again(SETTLE));
        assert_ne!(early.step(Some(&late_name)), Step::Go);
        assert_eq!(late.step(Some(&late_name)), Step::Go);
    }

    #[test]
    fn a_holder_that_never_comes_back_stops_nobody_for_long() {
        let mut turn = Turn::default();
        let mut waited = Duration::ZERO;
        while let Step::Again(wait) = turn.step(Some("closed tab")) {
            waited += wait;
        }
        assert!(waited < Duration::from_secs(5), "{waited:?}");
    }
}
