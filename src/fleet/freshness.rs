//! Whether a cluster's job list is fresh enough for a request, and how long the request waits for
//! a newer one. The rule is the same for the gateway's own clusters and for those of its sites.
//!
//! A list is as old as the start of the poll that brought it, since it may lack whatever happened
//! after that.

use std::time::Duration;

use tokio::time::Instant;

/// How long a request waits for a poll that it needs.
pub(super) const LONG_WAIT: Duration = Duration::from_secs(3);
/// How long it waits for one that it can do without.
const SHORT_WAIT: Duration = Duration::from_millis(250);
/// Merged lists do not wait for a cluster whose polls take this long.
const SLOW: Duration = Duration::from_secs(2);
/// A list of this age passes for the present, unless the cluster has been changed since.
const RECENT: Duration = Duration::from_secs(1);
/// Flink confirms a cancel or a run before it has happened, and may take this long to show it.
const SETTLING: Duration = Duration::from_secs(60);

/// What a request wants the list for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Purpose {
    /// A merged list or the page, which must show the changes made through this gateway.
    Overview,
    /// A read by id, which may go by the regular polls. `is_contested` means that both this
    /// cluster and another have the id.
    ReadById { is_contested: bool },
    /// To know what the cluster had at this time or later.
    Current { since: Instant },
    /// The same, after the other clusters turned out not to have the job.
    LastResort { since: Instant },
}

/// What is known of one cluster's list.
#[derive(Clone, Copy, Debug)]
pub(super) struct ListState {
    /// When the cluster joined the fleet.
    pub joined: Instant,
    /// When the last finished poll began, whether it worked or not.
    pub polled: Option<Instant>,
    /// That poll failed.
    pub is_down: bool,
    /// How long a poll takes.
    pub latency: Duration,
    pub has_regular_polls: bool,
    /// The last request through this gateway that may have changed the list.
    pub changed: Option<Instant>,
    /// The last of those that may have started a job.
    pub deployed: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Refresh {
    /// Ask for a poll that begins at or after this.
    pub since: Instant,
    /// Wait this long for it to end.
    pub wait: Duration,
    /// After the wait, a list from before this must not pass for the present.
    pub outdated_before: Instant,
}

impl Refresh {
    fn since(since: Instant, wait: Duration) -> Self {
        Self {
            since,
            wait,
            outdated_before: since,
        }
    }
}

/// `None` if the list will do as it is.
pub(super) fn refresh_for(purpose: Purpose, list: &ListState, now: Instant) -> Option<Refresh> {
    match purpose {
        Purpose::Overview => for_overview(list, now),
        Purpose::ReadById { is_contested } => {
            // A deploy may have started the id here. A cancel may have settled which copy is live.
            let since = if is_contested {
                list.changed?
            } else {
                list.deployed?
            };
            Some(Refresh::since(since, wait_if_quick(list)))
        }
        // A cluster that is down may hang, and must not slow down every cancel in the fleet.
        Purpose::Current { since } if list.is_down => Some(Refresh::since(since, Duration::ZERO)),
        Purpose::Current { since } | Purpose::LastResort { since } => {
            Some(Refresh::since(since, LONG_WAIT))
        }
    }
}

fn for_overview(list: &ListState, now: Instant) -> Option<Refresh> {
    let recently = now.checked_sub(RECENT).unwrap_or(now);
    let after_change_and_recent = list.changed.unwrap_or(recently).max(recently);
    if !list.has_regular_polls {
        return Some(Refresh::since(after_change_and_recent, LONG_WAIT));
    }
    let Some(changed) = list.changed else {
        let is_new = list.polled.is_none();
        return is_new.then(|| Refresh::since(list.joined, LONG_WAIT));
    };
    let is_polled_since = list.polled >= Some(changed);
    let wait = match is_polled_since {
        false if list.latency < SLOW => LONG_WAIT,
        false => Duration::ZERO,
        true if now < changed + SETTLING => wait_if_quick(list),
        true => return None,
    };
    Some(Refresh {
        since: after_change_and_recent,
        wait,
        outdated_before: changed,
    })
}

fn wait_if_quick(list: &ListState) -> Duration {
    let is_up = list.polled.is_some() && !list.is_down;
    if is_up && list.latency < SHORT_WAIT {
        SHORT_WAIT
    } else {
        Duration::ZERO
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times are in seconds. It is now 100, and the cluster was last polled at 95.
    struct Scene {
        zero: Instant,
        list: ListState,
    }

    impl Scene {
        fn new() -> Self {
            let zero = Instant::now();
            let list = ListState {
                joined: zero,
                polled: Some(zero + Duration::from_secs(95)),
                is_down: false,
                latency: Duration::from_millis(10),
                has_regular_polls: true,
                changed: None,
                deployed: None,
            };
            Self { zero, list }
        }

        fn at(&self, second: u64) -> Instant {
            self.zero + Duration::from_secs(second)
        }

        fn changed_at(second: u64) -> Self {
            let mut scene = Self::new();
            scene.list.changed = Some(scene.at(second));
            scene
        }

        /// Since when a poll is wanted, and how long it is waited for.
        fn refresh(&self, purpose: Purpose) -> Option<(u64, Duration)> {
            let refresh = refresh_for(purpose, &self.list, self.at(100))?;
            Some(((refresh.since - self.zero).as_secs(), refresh.wait))
        }
    }

    #[test]
    fn an_overview_refreshes_a_cluster_until_a_change_has_settled() {
        let overview = |changed| Scene::changed_at(changed).refresh(Purpose::Overview);
        assert_eq!(Scene::new().refresh(Purpose::Overview), None);
        assert_eq!(overview(100), Some((100, LONG_WAIT)));
        assert_eq!(overview(96), Some((99, LONG_WAIT)));
        assert_eq!(overview(90), Some((99, SHORT_WAIT)));
        assert_eq!(overview(30), None);
    }

    #[test]
    fn an_overview_does_not_wait_for_a_slow_cluster() {
        let mut scene = Scene::changed_at(100);
        scene.list.latency = SLOW;
        let refresh = scene.refresh(Purpose::Overview);
        assert_eq!(refresh, Some((100, Duration::ZERO)));
    }

    #[test]
    fn an_overview_waits_for_a_first_poll_and_for_each_one_while_polls_are_off() {
        let mut scene = Scene::new();
        scene.list.polled = None;
        assert_eq!(scene.refresh(Purpose::Overview), Some((0, LONG_WAIT)));
        scene.list.has_regular_polls = false;
        assert_eq!(scene.refresh(Purpose::Overview), Some((99, LONG_WAIT)));
    }

    #[test]
    fn a_read_by_id_minds_a_deploy_and_any_change_to_one_of_several_copies() {
        let read = |is_contested| Purpose::ReadById { is_contested };
        let mut scene = Scene::changed_at(98);
        assert_eq!(scene.refresh(read(false)), None);
        assert_eq!(scene.refresh(read(true)), Some((98, SHORT_WAIT)));
        scene.list.deployed = Some(scene.at(97));
        assert_eq!(scene.refresh(read(false)), Some((97, SHORT_WAIT)));
    }

    #[test]
    fn a_cluster_that_is_down_is_waited_for_only_as_a_last_resort() {
        let mut scene = Scene::new();
        let since = scene.at(100);
        let current = Purpose::Current { since };
        assert_eq!(scene.refresh(current), Some((100, LONG_WAIT)));
        scene.list.is_down = true;
        assert_eq!(scene.refresh(current), Some((100, Duration::ZERO)));
        let last_resort = Purpose::LastResort { since };
        assert_eq!(scene.refresh(last_resort), Some((100, LONG_WAIT)));
    }
}
