//! The clusters that one request may see, refreshed where they may be out of date.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::member::{Member, Urgency};
use super::roster::Fleet;
use super::shared::{CATCH_UP, REFRESH_GAP, REFRESH_TIMEOUT, SETTLING};
use super::site::ExportQuery;
use super::site_state::SiteState;
use super::status::{Reachability, Status};
use crate::flink::ClusterName;
use crate::flink::operator::Managed;
use crate::service::budget::{Charge, Payer, Resource};

/// Lists do not wait for a cluster whose polls take this long.
const SLOW: Duration = Duration::from_secs(2);
/// An `Entry`, and what a reader notes of a cluster as it goes.
const MEMORY_PER_CLUSTER: usize = 160;

/// It holds no job list, so a slow reader keeps alive only the one that it is reading.
pub struct View {
    /// In order of name.
    pub entries: Vec<Entry>,
    /// Discovery cannot list some namespace, or a site has not listed all of its clusters.
    pub is_incomplete: bool,
    /// Those with a cluster among the entries, and those that have never listed any.
    pub sites: Vec<Arc<SiteState>>,
    charge: Charge,
    largest_list: usize,
}

pub struct Entry {
    pub name: ClusterName,
    pub managed: Option<Arc<Managed>>,
    member: Option<Arc<Member>>,
    /// A poll that began before this is out of date.
    needed: Option<Instant>,
}

impl Entry {
    pub fn status(&self) -> Arc<Status> {
        let Some(member) = &self.member else {
            return Arc::new(Status {
                is_absent: true,
                ..Status::default()
            });
        };
        let mut status = member.status();
        if status.is_up()
            && self
                .needed
                .is_some_and(|needed| !status.began_since(needed))
        {
            Arc::make_mut(&mut status).error =
                Some("it is slow to respond; check the JobManager".into());
        }
        status
    }
}

impl View {
    /// Pays for keeping this status, and no other, after a later poll has replaced it.
    pub fn pin(&mut self, status: &Status) -> Result<(), Resource> {
        if status.size > self.largest_list {
            self.charge.grow(status.size - self.largest_list)?;
            self.largest_list = status.size;
        }
        Ok(())
    }
}

impl Fleet {
    pub async fn view(
        &self,
        wanted: impl Fn(&str) -> bool,
        payer: &Arc<Payer>,
    ) -> Result<View, Resource> {
        let members = self.members_where(&wanted).await;
        let mut sites: Vec<_> = self.sites.read().values().cloned().collect();
        sites.retain(|site| site.concerns(&members));
        let sites = sites.iter().map(|site| site.state.clone()).collect();
        Ok(View {
            sites,
            is_incomplete: self.is_incomplete(),
            ..self.view_of(members, wanted, None, payer).await?
        })
    }

    /// This gateway's own clusters, for a hub.
    pub async fn view_for_export(
        &self,
        query: &ExportQuery,
        visible: impl Fn(&str) -> bool,
        payer: &Arc<Payer>,
    ) -> Result<View, Resource> {
        let (now, subject) = (Instant::now(), query.subject());
        if query.applications || query.application.is_some() {
            *self.shared.applications_asked.lock() = Some(now);
        }
        let is_for_all = query.clusters.is_none() || subject.is_some();
        let wanted = |name: &str| (is_for_all || query.names(name)) && visible(name);
        let mut members = self.members_where(&wanted).await;
        members.retain(|member| member.site.is_none());
        let refresh = query.refresh.map(|urgency| (now, urgency));
        let mut view = self.view_of(members, wanted, refresh, payer).await?;
        if let Some(subject) = subject.filter(|_| query.clusters.is_some()) {
            let holders = self.holders(subject, |_| true);
            view.entries.retain(|entry| {
                let (status, has_it) = (
                    entry.status(),
                    holders.iter().any(|(holder, _)| *holder == entry.name),
                );
                has_it
                    || status.may_run_jobs() && !status.has_listed(subject, now)
                    || query.names(entry.name.as_str())
            });
        }
        Ok(view)
    }

    /// `refresh` asks every member for a poll that begins after that time.
    async fn view_of(
        &self,
        members: Vec<Arc<Member>>,
        wanted: impl Fn(&str) -> bool,
        refresh: Option<(Instant, Urgency)>,
        payer: &Arc<Payer>,
    ) -> Result<View, Resource> {
        let (now, is_polling, managed) = (
            Instant::now(),
            self.is_polling(),
            self.shared.managed.load_full(),
        );
        let charge = payer.charge(
            Resource::Memory,
            MEMORY_PER_CLUSTER * (members.len() + managed.len()),
        )?;
        let (mut entries, mut waits) = (Vec::with_capacity(members.len()), Vec::new());
        for member in members {
            let urgency = refresh.map_or(Urgency::Soon, |(_, urgency)| urgency);
            let refresh = match refresh {
                Some((since, _)) => Some(Refresh::unless_down(&member, since)),
                None => Refresh::of(&member, is_polling || member.site.is_some(), now),
            };
            if let Some(Refresh {
                wanted, patience, ..
            }) = refresh
            {
                member.ask(wanted, urgency);
                waits.push((member.clone(), wanted, now + patience));
            }
            let (name, needed) = (member.name.clone(), refresh.map(|refresh| refresh.needed));
            let managed = if member.site.is_some() {
                member.last_poll().managed.clone()
            } else {
                managed.get(&name).cloned()
            };
            entries.push(Entry {
                managed,
                name,
                member: Some(member),
                needed,
            });
        }
        let served = entries.len();
        for (name, managed) in managed.iter() {
            consume_budget().await;
            if entries[..served]
                .binary_search_by(|entry| entry.name.cmp(name))
                .is_err()
                && wanted(name.as_str())
            {
                entries.push(Entry {
                    name: name.clone(),
                    managed: Some(managed.clone()),
                    member: None,
                    needed: None,
                });
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        for (member, since, deadline) in waits {
            member.wait_for_poll(since, deadline).await;
        }
        Ok(View {
            entries,
            is_incomplete: self.lacks_own_clusters(),
            sites: Vec::new(),
            charge,
            largest_list: 0,
        })
    }
}

#[derive(Clone, Copy)]
struct Refresh {
    /// Of the times at which a poll may have begun, the earliest that is good, and the earliest that will do.
    wanted: Instant,
    needed: Instant,
    patience: Duration,
}

impl Refresh {
    fn unless_down(member: &Member, since: Instant) -> Self {
        let is_down = member.status().reachability() == Reachability::Down;
        Self {
            wanted: since,
            needed: since,
            patience: if is_down {
                Duration::ZERO
            } else {
                REFRESH_TIMEOUT
            },
        }
    }
    fn of(member: &Member, is_polling: bool, now: Instant) -> Option<Self> {
        let (status, recently) = (member.status(), now.checked_sub(REFRESH_GAP).unwrap_or(now));
        let required = |since| {
            Some(Self {
                wanted: since,
                needed: since,
                patience: REFRESH_TIMEOUT,
            })
        };
        // Until a poll has seen a change, it is never too old to matter.
        match member
            .touched()
            .filter(|touched| now < *touched + SETTLING || !status.began_since(*touched))
        {
            touched if !is_polling => required(touched.unwrap_or(recently).max(recently)),
            None if status.reachability() == Reachability::Unknown => required(member.joined),
            None => None,
            Some(touched) => {
                let patience = match (status.began_since(touched), member.latency()) {
                    (false, latency) if latency < SLOW => REFRESH_TIMEOUT,
                    (true, latency) if latency < CATCH_UP && status.is_up() => CATCH_UP,
                    _ => Duration::ZERO,
                };
                Some(Self {
                    wanted: touched.max(recently),
                    needed: touched,
                    patience,
                })
            }
        }
    }
}
