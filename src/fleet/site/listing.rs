//! Reads a site's stream, one cluster at a time. Nothing in it is trusted, and nothing is held that is not paid for.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_compression::tokio::bufread::GzipDecoder;
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use http::header::CONTENT_ENCODING;
use http_body_util::BodyExt;
use tokio::io::AsyncRead;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::wire::{ClusterLine, Line, ResourceLine};
use crate::fleet::health::Summary;
use crate::fleet::index::Index;
use crate::fleet::status::Status;
use crate::flink::ClusterName;
use crate::flink::operator::{Managed, OperatorResource};
use crate::flink::wire::{Application, Job};
use crate::service::body::Response;
use crate::service::budget::{Payer, Resource};
use crate::service::rejection::REASON;

const LONGEST_LINE: usize = 128 * 1024;
const MOST_LINES: usize = 1_000_000;
/// Its place in the fleet and in the registry.
const MEMORY_PER_CLUSTER: usize = 2048;

/// Gives each cluster to `take`, by its name at the hub, and then says whether the site may have more.
pub(super) async fn read(
    response: Response,
    site: &ClusterName,
    asked: Instant,
    payer: &Arc<Payer>,
    mut take: impl FnMut(ClusterName, Status),
) -> Result<bool, &'static str> {
    const CUT_OFF: &str = "its list of clusters was cut off or is not readable; see its log";
    if response.status() != StatusCode::OK {
        return Err(explain(&response));
    }
    let is_compressed = response.headers().contains_key(CONTENT_ENCODING);
    let bytes = StreamReader::new(
        response
            .into_body()
            .into_data_stream()
            .map_err(io::Error::other),
    );
    let bytes: Pin<Box<dyn AsyncRead + Send>> = if is_compressed {
        Box::pin(GzipDecoder::new(bytes))
    } else {
        Box::pin(bytes)
    };
    let mut lines = FramedRead::with_capacity(
        bytes,
        LinesCodec::new_with_max_length(LONGEST_LINE),
        64 * 1024,
    )
    .take(MOST_LINES);
    let (mut current, mut charge) = (None::<Gathered>, payer.no_charge(Resource::Memory));
    let (mut is_incomplete, mut is_whole) = (false, false);
    while let Some(text) = lines.next().await {
        consume_budget().await;
        let text = text.map_err(|_| CUT_OFF)?;
        charge
            .grow(text.len())
            .map_err(|_| "this gateway has no memory to spare for its jobs; raise memory_limit")?;
        let next = match (serde_json::from_str(&text), &mut current) {
            (Ok(Line::Cluster(line)), _) => Some(Gathered {
                line,
                ..Gathered::default()
            }),
            (Ok(Line::End { incomplete }), _) => {
                (is_incomplete, is_whole) = (is_incomplete || incomplete, true);
                None
            }
            (Ok(line), Some(current)) => {
                current.add(line);
                continue;
            }
            // The jobs that follow must not pass for the last cluster's.
            (Err(_), _) if text.starts_with(r#"{"cluster""#) => return Err(CUT_OFF),
            _ => continue,
        };
        if let Some(done) = std::mem::replace(&mut current, next) {
            match format!("{}.{site}", done.line.name).parse::<ClusterName>() {
                Ok(name) => take(name.clone(), done.into_status(&name, asked)),
                Err(_) => is_incomplete = true,
            }
            charge = payer.no_charge(Resource::Memory);
        }
    }
    if is_whole {
        Ok(is_incomplete)
    } else {
        Err(CUT_OFF)
    }
}

fn explain(response: &Response) -> &'static str {
    match response
        .headers()
        .get(REASON)
        .and_then(|reason| reason.to_str().ok())
        .unwrap_or_default()
    {
        "loop" => "its url leads back to this gateway, which would be a loop; remove the site",
        "forbidden" => "it gives this gateway's token no role; add a grant for it there",
        "unknown-host" => "it does not know the host in its url; add that to its allowed_hosts",
        "no-cluster-named" => "it is too old to be a site, or the path in its url is wrong",
        "fleet-incomplete" => "it has no list from Kubernetes yet; see its log",
        _ => "it refuses to list its clusters; see its log",
    }
}

#[derive(Default)]
struct Gathered {
    line: ClusterLine,
    jobs: Vec<Job>,
    summaries: Vec<Option<Summary>>,
    applications: Vec<Application>,
    resources: Vec<ResourceLine>,
}

impl Gathered {
    fn add(&mut self, line: Line) {
        match line {
            Line::Job(job, summary) => {
                self.jobs.push(job);
                self.summaries.push(summary);
            }
            Line::Application(application) => self.applications.push(application),
            Line::Resource(resource) => self.resources.push(resource),
            Line::Cluster(_) | Line::End { .. } => {}
        }
    }

    fn size(&self) -> usize {
        let names: usize = self
            .jobs
            .iter()
            .map(|job| job.name.len().next_multiple_of(16))
            .sum();
        let health: usize = self
            .summaries
            .iter()
            .flatten()
            .map(Summary::extra_size)
            .sum();
        let resources: usize = self
            .resources
            .iter()
            .map(|one| 160 + one.name.len() + one.error.len())
            .sum();
        let lists = size_of_val(&*self.jobs)
            + size_of_val(&*self.summaries)
            + size_of_val(&*self.applications);
        let index = Index::MEMORY_PER_ENTRY * (self.jobs.len() + self.applications.len());
        MEMORY_PER_CLUSTER + names + health + resources + lists + index
    }

    fn into_status(self, cluster: &ClusterName, asked: Instant) -> Status {
        let (size, line) = (self.size(), self.line);
        let before_asking = |ms: u32| asked.checked_sub(Duration::from_millis(ms.into()));
        let resource = |line: ResourceLine| OperatorResource {
            kind: line.kind,
            name: line.name,
            lifecycle_state: line.lifecycle_state,
            error: Some(line.error).filter(|error| !error.is_empty()),
            cluster: cluster.clone(),
            job: line.job,
            keeps_job_running: line.keeps_job_running,
            is_retired: false,
        };
        let resources: Vec<_> = self
            .resources
            .into_iter()
            .map(resource)
            .map(Arc::new)
            .collect();
        Status {
            jobs: self.jobs.into(),
            summaries: self.summaries.into(),
            applications: self.applications.into(),
            managed: (!resources.is_empty()).then(|| Managed(resources).into()),
            error: Some(line.error)
                .filter(|error| !error.is_empty())
                .map(Arc::from),
            began: line.polled_ms.and_then(before_asking),
            responded: line.age_ms.and_then(before_asking),
            overview: line.overview,
            is_absent: line.absent,
            is_history_server: line.history_server,
            has_applications: line.has_applications,
            size,
            ..Status::default()
        }
    }
}
