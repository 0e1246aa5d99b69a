//! What the polls write and requests read.
//!
//! Whoever holds several of its locks takes `members` first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::choice::Occurrence;
use super::health::Problem;
use super::index::Index;
use super::member::Member;
use super::memory::ListAccount;
use super::status::Status;
use crate::flink::operator::ManagedClusters;
use crate::flink::{ClusterName, Operation, Subject};

/// Applications cost a call more, so polls list them only for this long after someone has asked.
const APPLICATIONS_LISTED_FOR: Duration = Duration::from_secs(600);
/// After a longer pause in the asking, the index is not trusted for them.
const APPLICATIONS_TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Store {
    pub members: RwLock<BTreeMap<ClusterName, Arc<Member>>>,
    /// The operator's resources, also for clusters that have no Service.
    pub managed: ArcSwap<ManagedClusters>,
    /// Those of them that should run and do not.
    pub outages: ArcSwap<BTreeMap<ClusterName, Arc<[Problem]>>>,
    /// A site has gained or lost a name.
    pub on_new_routes: Notify,
    /// `None` while polls are off.
    pub interval: RwLock<Option<Duration>>,
    pub checks_health: AtomicBool,
    pub account: ListAccount,
    index: RwLock<Index>,
    /// Changed through the gateway, and not polled since.
    changed: RwLock<BTreeSet<ClusterName>>,
    history_servers: RwLock<BTreeSet<ClusterName>>,
    applications_asked: Mutex<Option<Instant>>,
}

impl Store {
    pub fn member(&self, name: &str) -> Option<Arc<Member>> {
        self.members.read().get(name).cloned()
    }

    pub fn outages_of(&self, cluster: &ClusterName) -> Arc<[Problem]> {
        self.outages
            .load()
            .get(cluster)
            .cloned()
            .unwrap_or_default()
    }

    pub fn member_count(&self) -> usize {
        self.members.read().len()
    }

    /// In order of name. Patterns take time to match, so it holds neither the lock nor the thread.
    pub async fn members_where(&self, wanted: impl Fn(&str) -> bool) -> Vec<Arc<Member>> {
        let all: Vec<_> = self.members.read().values().cloned().collect();
        let mut members = Vec::new();
        for member in all {
            consume_budget().await;
            if wanted(member.name.as_str()) {
                members.push(member);
            }
        }
        members
    }

    /// In order of the cluster's name.
    pub fn copies(&self, subject: Subject) -> Vec<Occurrence> {
        self.index.read().copies(subject)
    }

    /// The members that are known to have the id.
    pub fn holders(&self, subject: Subject) -> Vec<Arc<Member>> {
        let copies = self.copies(subject).into_iter();
        copies
            .filter_map(|copy| self.member(copy.cluster.as_str()))
            .collect()
    }

    pub fn changed_members(&self) -> Vec<Arc<Member>> {
        let names: Vec<_> = self.changed.read().iter().cloned().collect();
        names
            .iter()
            .filter_map(|name| self.member(name.as_str()))
            .collect()
    }

    pub fn is_history_server(&self, cluster: &ClusterName) -> bool {
        self.history_servers.read().contains(cluster)
    }

    /// Has the polls list applications from now on. Gives whether they have been doing so.
    pub fn ask_for_applications(&self) -> bool {
        let last = self.applications_asked.lock().replace(Instant::now());
        last.is_some_and(|last| last.elapsed() < APPLICATIONS_TRUSTED_FOR)
    }

    pub fn wants_applications(&self) -> bool {
        let last = *self.applications_asked.lock();
        last.is_some_and(|last| last.elapsed() < APPLICATIONS_LISTED_FOR)
    }

    pub fn note_change(&self, cluster: &ClusterName, operation: Operation) {
        if let Some(member) = self.members.read().get(cluster) {
            member.note_change(operation);
            self.changed.write().insert(cluster.clone());
        }
    }

    /// Takes the outcome of a poll.
    pub fn record(&self, member: &Member, status: Status) {
        let before = member.last_poll();
        self.index.write().replace(&member.name, &before, &status);
        if status.is_history_server && !before.is_history_server {
            self.history_servers.write().insert(member.name.clone());
        } else if before.is_history_server && !status.is_history_server {
            self.history_servers.write().remove(&member.name);
        }
        let polled = status.polled;
        member.publish(status);
        // Checked under the lock, so that a change that is noted meanwhile is not lost.
        let mut changed = self.changed.write();
        if member.activity().changed <= polled {
            changed.remove(&member.name);
        }
    }

    /// Call it when the member is taken out of `members`.
    pub fn forget(&self, member: &Member) {
        member.stop_polling();
        // This also frees its lists, although a slow reader may still hold the member.
        self.record(member, Status::default());
        self.changed.write().remove(&member.name);
    }
}
