//! A site's side: its own clusters, never those of its sites, so that no list can go round in a circle.

use std::iter::once;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;

use super::health::Summary;
use super::site::{ClusterLine, Line, ResourceLine};
use super::view::{Entry, View};
use crate::flink::JobId;
use crate::service::budget::Resource;

impl View {
    /// Each item is one line, without its end. `asked` is when the request came.
    pub fn into_export(
        mut self,
        asked: Instant,
        details: Option<JobId>,
    ) -> Result<impl Iterator<Item = impl Serialize> + use<>, Resource> {
        let entries = std::mem::take(&mut self.entries);
        entries
            .iter()
            .try_for_each(|entry| self.pin(&entry.status()))?;
        let end = std::iter::once_with(move || Line::End {
            incomplete: { self }.is_incomplete,
        });
        Ok(entries
            .into_iter()
            .flat_map(move |entry| lines_of(&entry, asked, details))
            .chain(end))
    }
}

fn lines_of(
    entry: &Entry,
    asked: Instant,
    details: Option<JobId>,
) -> impl Iterator<Item = Line> + use<> {
    let status = entry.status();
    let ms = |time: Duration| u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
    let cluster = ClusterLine {
        name: entry.name.to_string(),
        error: status.error.as_deref().unwrap_or_default().into(),
        polled_ms: status.began.map(|began| {
            if began >= asked {
                0
            } else {
                ms(asked - began).saturating_add(1)
            }
        }),
        age_ms: status.age().map(ms),
        absent: status.is_absent,
        history_server: status.is_history_server,
        has_applications: status.has_applications,
        overview: status.overview.clone(),
    };
    let resources = entry
        .managed
        .iter()
        .flat_map(|managed| managed.resources())
        .map(|resource| ResourceLine {
            kind: resource.kind,
            name: resource.name.clone(),
            lifecycle_state: resource.lifecycle_state.clone(),
            error: resource.error.clone().unwrap_or_default(),
            job: resource.job,
            keeps_job_running: resource.keeps_job_running,
        });
    let resources: Vec<_> = resources.map(Line::Resource).collect();
    let all = Arc::clone(&status.applications);
    let applications = (0..all.len()).map(move |index| Line::Application(all[index].clone()));
    let jobs = (0..status.jobs.len()).map(move |index| {
        let job = &status.jobs[index];
        Line::Job(
            job.clone(),
            status
                .health
                .facts(job)
                .map(|facts| Summary::of(&facts, details == Some(job.jid))),
        )
    });
    once(Line::Cluster(cluster))
        .chain(jobs)
        .chain(applications)
        .chain(resources)
}
