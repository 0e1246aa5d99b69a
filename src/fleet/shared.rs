//! What the polls of all clusters share with each other and with requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::allowance::Allowance;
use super::index::Index;
use super::member::Member;
use super::name_set::NameSet;
use super::status::Status;
use crate::flink::operator::ManagedClusters;
use crate::flink::{ClusterName, Subject};

/// How long a request waits for a refresh of the job lists.
pub(super) const REFRESH_TIMEOUT: Duration = Duration::from_secs(3);
/// However many reads ask, a cluster is polled at most this often.
pub(super) const REFRESH_GAP: Duration = Duration::from_secs(1);
/// How long a read waits for a refresh that it can do without.
pub(super) const CATCH_UP: Duration = Duration::from_millis(250);

/// Flink confirms a cancel or a run before it has happened, so a changed cluster is watched for this long.
pub(super) const SETTLING: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Shared {
    pub members: RwLock<BTreeMap<ClusterName, Arc<Member>>>,
    pub managed: ArcSwap<ManagedClusters>,
    /// A site has gained or lost a name.
    pub on_new_routes: Notify,
    pub index: RwLock<Index>,
    pub interval: RwLock<Option<Duration>>,
    /// Changed through the gateway and not polled since.
    pub changed: NameSet,
    pub history_servers: NameSet,
    pub checks_health: AtomicBool,
    pub applications_asked: Mutex<Option<Instant>>,
    pub allowance: Allowance,
}

impl Shared {
    pub fn member(&self, name: &str) -> Option<Arc<Member>> {
        self.members.read().get(name).cloned()
    }

    /// The members that are known to have the id.
    pub fn holders(&self, subject: Subject) -> impl Iterator<Item = Arc<Member>> {
        // Collected first, since a poll takes the two locks in the other order.
        let names: Vec<_> = self
            .index
            .read()
            .copies(subject)
            .map(|copy| copy.cluster.clone())
            .collect();
        names
            .into_iter()
            .filter_map(|name| self.member(name.as_str()))
    }

    /// Applications cost a call more, so they are listed only while someone asks for them.
    pub fn wants_applications(&self) -> bool {
        self.applications_asked
            .lock()
            .is_some_and(|asked| asked.elapsed() < Duration::from_secs(600))
    }

    /// Takes the outcome of a poll.
    pub fn record(&self, member: &Member, status: Status) {
        let (before, began) = (member.last_poll(), status.began);
        self.index.write().replace(&member.name, &before, &status);
        if status.is_history_server != before.is_history_server {
            self.history_servers
                .set(&member.name, status.is_history_server);
        }
        member.publish(status);
        if member.touched().is_some() {
            // Cleared first and then set again, so that a change noted meanwhile is not lost.
            self.changed.set(&member.name, false);
            if member.touched() > began {
                self.changed.set(&member.name, true);
            }
        }
    }

    pub fn forget(&self, member: &Member) {
        member.stop_polling();
        // A slow reader may still hold the member.
        self.record(member, Status::default());
        self.changed.set(&member.name, false);
    }
}
