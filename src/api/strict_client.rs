//! Recognizes the client of Flink 1.18, which refuses a job list with any field that it does not
//! know.
//!
//! No one list suits every release, since the client of 2.x refuses a job that lacks
//! `pending-operators`. Their requests are the same byte for byte. But each repeats its request
//! after 3 s if it cannot read the response. So the first response is the full list, and a repeat
//! gets the list of 1.18. A newer client that is taken for an old one repeats too, and then gets
//! the full list.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use http::HeaderMap;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use quick_cache::sync::Cache;
use tokio::time::Instant;
use tracing::debug;

/// Long enough for a client whose every second try goes to another replica of the gateway.
const REPEAT_COMES: Range<Duration> = Duration::from_secs(3)..Duration::from_secs(8);
const MOST_CLIENTS: usize = 1024;

pub(super) struct StrictClients {
    /// When each client last asked and got the full list.
    last_asked: Cache<u64, Instant>,
    hasher: RandomState,
}

impl Default for StrictClients {
    fn default() -> Self {
        Self {
            last_asked: Cache::new(MOST_CLIENTS),
            hasher: RandomState::new(),
        }
    }
}

impl StrictClients {
    /// Call it once for each request for `/jobs/overview`.
    pub fn wants_strict_list(&self, peer: IpAddr, headers: &HeaderMap) -> bool {
        // Flink gives even a GET a content type, and before 1.19 it can add no header.
        let may_be_old = headers.contains_key(CONTENT_TYPE)
            && ![USER_AGENT, ACCEPT, AUTHORIZATION]
                .iter()
                .any(|name| headers.contains_key(name));
        if !may_be_old {
            return false;
        }
        let client = self.hasher.hash_one((peer, headers.get("x-forwarded-for")));
        let last = self.last_asked.remove(&client);
        let is_repeat = last.is_some_and(|(_, asked)| REPEAT_COMES.contains(&asked.elapsed()));
        if is_repeat {
            debug!(%peer, "a repeated request gets the job list of Flink 1.18");
        } else {
            self.last_asked.insert(client, Instant::now());
        }
        is_repeat
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use http::{HeaderName, HeaderValue};

    use super::*;

    /// Which requests get the strict list, if each comes after its pause in seconds.
    async fn strict_ones(headers: &[HeaderName], pauses: [u64; 4]) -> [bool; 4] {
        let header = |name: &HeaderName| (name.clone(), HeaderValue::from_static("x"));
        let headers = headers.iter().map(header).collect();
        let clients = StrictClients::default();
        let mut are_strict = [false; 4];
        for (pause, is_strict) in pauses.into_iter().zip(&mut are_strict) {
            tokio::time::advance(Duration::from_secs(pause)).await;
            *is_strict = clients.wants_strict_list(Ipv4Addr::LOCALHOST.into(), &headers);
        }
        are_strict
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_repeat_of_flinks_own_client_gets_the_strict_list() {
        let flink = [CONTENT_TYPE];
        let in_turn = [false, true, false, true];
        assert_eq!(strict_ones(&flink, [3; 4]).await, in_turn);
        assert_eq!(strict_ones(&flink, [0, 1, 2, 10]).await, [false; 4]);
        assert_eq!(strict_ones(&[], [3; 4]).await, [false; 4]);
        let curl = [CONTENT_TYPE, USER_AGENT];
        assert_eq!(strict_ones(&curl, [3; 4]).await, [false; 4]);
    }
}
