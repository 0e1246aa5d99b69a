//! The query and the lines of `/export`. The two gateways may be of different releases, so a field may be added but not changed.

use serde::{Deserialize, Serialize};

use crate::fleet::health::Summary;
use crate::fleet::member::Urgency;
use crate::flink::operator::ResourceKind;
use crate::flink::wire::{Application, Job, Overview, text};
use crate::flink::{JobId, Subject};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ExportQuery {
    /// The address at which the hub has this site.
    pub url: String,
    /// Names, with commas between them. Absent: all.
    pub clusters: Option<String>,
    /// Poll first.
    pub refresh: Option<Urgency>,
    /// With one of these, `clusters` gains those that have the id or cannot tell.
    pub job: Option<JobId>,
    pub application: Option<JobId>,
    /// Keep listing applications.
    pub applications: bool,
    /// The job whose stack trace and history to give.
    pub details: Option<JobId>,
}

impl ExportQuery {
    pub fn subject(&self) -> Option<Subject> {
        self.job
            .map(Subject::Job)
            .or(self.application.map(Subject::Application))
    }

    pub fn names(&self, cluster: &str) -> bool {
        self.clusters
            .as_ref()
            .is_some_and(|names| names.split(',').any(|name| name == cluster))
    }
}

/// A cluster's line is followed by those of its jobs, applications and resources.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Line {
    Cluster(ClusterLine),
    Job(Job, Option<Summary>),
    Application(Application),
    Resource(ResourceLine),
    /// Without it, the list was cut off.
    End {
        incomplete: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ClusterLine {
    pub name: String,
    /// Empty if the last poll worked.
    #[serde(deserialize_with = "text::<_, 300>")]
    pub error: Box<str>,
    /// Since the last poll began; 0 if that was after the request came.
    pub polled_ms: Option<u32>,
    /// Since the last poll that worked.
    pub age_ms: Option<u32>,
    pub absent: bool,
    pub history_server: bool,
    pub has_applications: bool,
    pub overview: Overview,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ResourceLine {
    pub kind: ResourceKind,
    #[serde(deserialize_with = "text::<_, 253>")]
    pub name: Box<str>,
    #[serde(deserialize_with = "text::<_, 40>")]
    pub lifecycle_state: Box<str>,
    #[serde(deserialize_with = "text::<_, 500>")]
    pub error: Box<str>,
    pub job: Option<JobId>,
    pub keeps_job_running: bool,
}
