//! Finds the cluster that has an id, and never guesses.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::member::{Member, Urgency};
use super::roster::Fleet;
use super::shared::{CATCH_UP, REFRESH_GAP, REFRESH_TIMEOUT, SETTLING};
use super::status::Reachability;
use crate::flink::{ClusterName, Subject};
use crate::service::budget::{Payer, Resource};

/// How much is refreshed before the index is believed.
#[derive(Clone, Copy, PartialEq)]
pub enum Care {
    /// For a read.
    None,
    /// The clusters that have the id, for a request that leaves its job as it is.
    Holders,
    /// Every cluster, since another may just have started a job with this id.
    Fleet,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Miss {
    /// Every cluster responded without it.
    Nowhere,
    /// These clusters did not respond.
    Unsure(Vec<ClusterName>),
    /// It may be on a cluster that discovery or a site has not listed.
    Undiscovered,
    Ambiguous(Vec<ClusterName>),
    Exhausted(Resource),
}

impl Fleet {
    pub async fn locate(
        &self,
        subject: Subject,
        care: Care,
        visible: impl Fn(&str) -> bool + Copy,
        payer: &Arc<Payer>,
    ) -> Result<ClusterName, Miss> {
        // Applications are not kept up to date unless someone has been asking.
        let is_indexed = matches!(subject, Subject::Job(_))
            || self
                .shared
                .applications_asked
                .lock()
                .replace(Instant::now())
                .is_some_and(|last| last.elapsed() < SETTLING);
        if care == Care::Holders || care == Care::None && is_indexed && self.is_polling() {
            if care == Care::Holders || !self.shared.changed.is_empty() {
                Box::pin(self.catch_up(subject, care, visible)).await;
            }
            match self.choose(subject, visible) {
                Ok((cluster, is_live)) if is_live || care == Care::None => return Ok(cluster),
                _ => {}
            }
        }
        self.search(subject, care, visible, payer).await
    }

    /// The clusters that are known to have the id, each with whether it responds.
    pub fn holders(
        &self,
        subject: Subject,
        visible: impl Fn(&str) -> bool,
    ) -> Vec<(ClusterName, bool)> {
        let members = self
            .shared
            .holders(subject)
            .filter(|member| visible(member.name.as_str()));
        members
            .map(|member| (member.name.clone(), member.status().is_up()))
            .collect()
    }

    /// Refreshes the clusters that may have got the id through this gateway, or that decide between its copies.
    async fn catch_up(&self, subject: Subject, care: Care, visible: impl Fn(&str) -> bool + Copy) {
        let (now, holders) = (Instant::now(), self.holders(subject, visible));
        let mut waits = Vec::new();
        for name in self
            .shared
            .changed
            .to_vec()
            .iter()
            .filter(|name| visible(name.as_str()))
        {
            let Some(member) = self.shared.member(name.as_str()) else {
                continue;
            };
            let (demand, decides) = (
                member.demand(),
                holders.len() > 1 && holders.iter().any(|(holder, _)| holder == name),
            );
            if let Some(since) = if decides {
                demand.touched
            } else {
                demand.deployed
            } {
                member.ask(since, Urgency::Soon);
                waits.extend(
                    (member.status().is_up() && member.latency() < CATCH_UP)
                        .then_some((member, since, CATCH_UP)),
                );
            }
        }
        for (name, is_up) in holders.iter().filter(|_| care == Care::Holders) {
            let Some(member) = self.shared.member(name.as_str()) else {
                continue;
            };
            member.ask(now, Urgency::Now);
            waits.extend(is_up.then_some((member, now, REFRESH_TIMEOUT)));
        }
        for (member, since, patience) in waits {
            member.wait_for_poll(since, now + patience).await;
        }
    }

    /// Refreshes the whole fleet first. Only the greatest care repeats that within a poll interval of a miss.
    pub async fn search(
        &self,
        subject: Subject,
        care: Care,
        visible: impl Fn(&str) -> bool + Copy,
        payer: &Arc<Payer>,
    ) -> Result<ClusterName, Miss> {
        // It keeps a few lists of the clusters while it waits.
        let _charge = payer
            .charge(Resource::Memory, 48 * self.shared.members.read().len())
            .map_err(Miss::Exhausted)?;
        let interval = self.shared.interval.read().filter(|_| care != Care::Fleet);
        let since = interval
            .and_then(|interval| self.missed.within(subject, interval))
            .unwrap_or_else(Instant::now);
        let outcome = Box::pin(self.refresh_and_choose(subject, care, since, visible)).await;
        if care == Care::None || !matches!(outcome, Ok((_, true))) {
            self.missed.note(subject, since);
        }
        outcome.map(|(cluster, _)| cluster)
    }

    async fn refresh_and_choose(
        &self,
        subject: Subject,
        care: Care,
        since: Instant,
        visible: impl Fn(&str) -> bool + Copy,
    ) -> Result<(ClusterName, bool), Miss> {
        let (now, urgency) = (
            Instant::now(),
            if care == Care::None {
                Urgency::Soon
            } else {
                Urgency::Now
            },
        );
        let mut members = self.members_where(visible).await;
        members.retain(|member| member.last_poll().may_run_jobs());
        // A job may appear some time after its deploy has ended.
        let needed = |member: &Member| match member.demand().deployed {
            Some(deployed) if now < deployed + SETTLING => since
                .max(deployed)
                .max(now.checked_sub(REFRESH_GAP).unwrap_or(now)),
            deployed => deployed.unwrap_or(since).max(since),
        };
        // A site refreshes all of its clusters in one call.
        let is_asked = |member: &Member| member.site.is_none() || needed(member) > since;
        let asked = members.iter().filter(|member| is_asked(member));
        asked
            .clone()
            .for_each(|member| member.ask(needed(member), urgency));
        let (down, others): (Vec<_>, Vec<_>) =
            asked.partition(|member| member.status().reachability() == Reachability::Down);
        let mut sites: Vec<_> = self.sites.read().values().cloned().collect();
        sites.retain(|site| site.concerns(&members));
        let have_responded = join_all(
            sites
                .iter()
                .map(|site| site.search(subject, since, urgency)),
        )
        .await;
        for member in others {
            member
                .wait_for_poll(needed(member), now + REFRESH_TIMEOUT)
                .await;
        }
        if let Ok(live @ (_, true)) = self.choose(subject, visible) {
            return Ok(live);
        }
        // Clusters that were down may hang, so they are waited for only if the others have no live copy.
        for member in down {
            member.wait_for_poll(since, since + REFRESH_TIMEOUT).await;
        }
        let silent =
            members.iter().filter(
                |member| match sites.iter().position(|site| site.owns(member)) {
                    Some(site) => !have_responded[site] || !member.status().is_up(),
                    None => !member.status().has_listed(subject, since),
                },
            );
        let silent: Vec<_> = silent.map(|member| member.name.clone()).collect();
        let is_mutating = care != Care::None;
        match self.choose(subject, visible) {
            Err(Miss::Nowhere) if !silent.is_empty() => Err(Miss::Unsure(silent)),
            // Flink's "already finished" for an old copy would hide that the job runs on a silent cluster.
            Ok((cluster, false)) if is_mutating && silent.iter().any(|other| *other != cluster) => {
                Err(Miss::Unsure(silent))
            }
            Err(Miss::Nowhere) if self.is_incomplete() => Err(Miss::Undiscovered),
            Ok((_, false)) if is_mutating && self.is_incomplete() => Err(Miss::Undiscovered),
            chosen => chosen,
        }
    }

    /// The only copy, or the only live one, and whether it is live.
    fn choose(
        &self,
        subject: Subject,
        visible: impl Fn(&str) -> bool,
    ) -> Result<(ClusterName, bool), Miss> {
        let index = self.shared.index.read();
        let copies = || {
            index
                .copies(subject)
                .filter(|copy| visible(copy.cluster.as_str()))
        };
        let any_live = copies().any(|copy| copy.live);
        let mut candidates = copies().filter(|copy| copy.live == any_live);
        match (candidates.next(), candidates.next()) {
            (None, _) => Err(Miss::Nowhere),
            (Some(only), None) => Ok((only.cluster.clone(), only.live)),
            _ => {
                let mut clusters: Vec<_> = copies().map(|copy| copy.cluster.clone()).collect();
                clusters.sort();
                Err(Miss::Ambiguous(clusters))
            }
        }
    }
}
