//! What the page says of one cluster and of one job.

use std::borrow::Cow;
use std::sync::Arc;

use super::time::{since, span};
use crate::fleet::{
    CheckpointMode, Entry, Listed, ProblemKind, Reachability, Status, Summary, Verdict,
};
use crate::flink::ClusterName;
use crate::flink::operator::{OperatorResource, ResourceKind};
use crate::flink::wire::{JobState, shortened};

pub struct ClusterRow<'a> {
    pub entry: &'a Entry,
    pub status: Arc<Status>,
}

/// A line under a name, with its colour.
pub struct Note {
    pub tone: &'static str,
    pub text: String,
}

impl<'a> ClusterRow<'a> {
    pub fn of(entry: &'a Entry) -> Self {
        Self {
            entry,
            status: entry.status(),
        }
    }

    pub fn name(&self) -> &str {
        self.entry.name.as_str()
    }

    pub fn version(&self) -> &str {
        self.status
            .overview
            .flink_version
            .as_deref()
            .unwrap_or_default()
    }

    pub fn deployment(&self) -> Option<&OperatorResource> {
        self.entry.managed.as_ref()?.deployment()
    }

    pub fn alias(&self) -> Option<ClusterName> {
        self.entry.managed.as_ref()?.alias(self.name())
    }

    fn resources(&self) -> impl Iterator<Item = &OperatorResource> {
        self.entry
            .managed
            .iter()
            .flat_map(|managed| managed.resources())
    }

    pub fn is_in_trouble(&self) -> bool {
        self.status.reachability() == Reachability::Down
            || self.resources().any(OperatorResource::is_in_trouble)
    }

    /// It is no problem in itself, since a session cluster may start them on demand.
    fn lacks_taskmanagers(&self) -> bool {
        let overview = &self.status.overview;
        let is_read = overview.flink_version.is_some();
        is_read && overview.taskmanagers == 0 && !self.status.is_history_server
    }

    pub fn has_ui(&self) -> bool {
        self.status.reachability() != Reachability::Absent
    }

    pub fn label(&self) -> &str {
        match self.status.reachability() {
            Reachability::Up if self.status.is_history_server => "HISTORY",
            Reachability::Up if self.lacks_taskmanagers() => "NO TASKMANAGER",
            Reachability::Up => "UP",
            Reachability::Down => "DOWN",
            Reachability::Unknown => "WAITING",
            Reachability::Absent => match self
                .deployment()
                .map(|deployment| &*deployment.lifecycle_state)
            {
                Some(state @ ("FAILED" | "SUSPENDED" | "UPGRADING")) => state,
                _ => "ABSENT",
            },
        }
    }

    pub fn tone(&self) -> &'static str {
        match self.status.reachability() {
            Reachability::Up if self.is_in_trouble() || self.lacks_taskmanagers() => "wary",
            _ if self.is_in_trouble() => "bad",
            Reachability::Up if !self.status.is_history_server => "good",
            _ => "done",
        }
    }

    /// What is wrong comes first.
    pub fn notes(&self) -> Vec<Note> {
        const SHOWN_RESOURCES: usize = 4;
        let mut resources: Vec<_> = self
            .resources()
            .filter(|one| one.kind != ResourceKind::FlinkSessionJob || one.reason().is_some())
            .collect();
        resources.sort_by_key(|resource| !resource.is_in_trouble());
        let mut notes: Vec<_> = resources
            .iter()
            .take(SHOWN_RESOURCES)
            .map(|resource| note_on(resource))
            .collect();
        if resources.len() > SHOWN_RESOURCES {
            notes.push(Note {
                tone: "",
                text: format!(
                    "and {} more session jobs",
                    resources.len() - SHOWN_RESOURCES
                ),
            });
        }
        if let Some(error) = &self.status.error {
            let age = self.status.age().map(|age| span(age.as_millis() as i64));
            let last = age.map_or("Never responded".into(), |age| {
                format!("Last responded {age} ago")
            });
            notes.push(Note {
                tone: "bad",
                text: format!("{last}: {error}"),
            });
        }
        notes.sort_by_key(|note| note.tone != "bad");
        notes
    }

    pub fn jobs(&self) -> String {
        let counts = self
            .status
            .job_counts()
            .map(|(state, count)| format!("{count} {}", state.name().to_lowercase()));
        match counts.collect::<Vec<_>>().join(", ") {
            _ if self.status.is_history_server => {
                format!("{} archived; search to find them", self.status.jobs.len())
            }
            none if none.is_empty() && self.status.is_up() => "no jobs".into(),
            counts => counts,
        }
    }
}

pub fn note_on(resource: &OperatorResource) -> Note {
    let OperatorResource {
        kind,
        name,
        lifecycle_state,
        ..
    } = resource;
    let reason = resource
        .reason()
        .map(|reason| format!(": {reason}"))
        .unwrap_or_default();
    Note {
        tone: if resource.is_in_trouble() { "bad" } else { "" },
        text: format!("{kind} {name} is {lifecycle_state}{reason}"),
    }
}

pub struct JobRow<'a> {
    pub cluster: &'a ClusterRow<'a>,
    pub listed: Listed<'a>,
}

/// One of a job's problems in a line, and the tab of Flink's UI that shows more.
pub struct Explanation {
    pub title: &'static str,
    pub text: String,
    pub tab: &'static str,
}

impl JobRow<'_> {
    pub fn id(&self) -> String {
        self.listed.job.jid.to_string()
    }

    pub fn name(&self, most: usize) -> Cow<'_, str> {
        let name = self.listed.job.name.trim();
        if name.is_empty() {
            "(no name)".into()
        } else {
            shortened(name, most)
        }
    }

    pub fn summary(&self) -> Option<&Summary> {
        self.listed.health.summary()
    }

    pub fn is_archived(&self) -> bool {
        self.cluster.status.is_history_server
    }

    pub fn is_live(&self) -> bool {
        self.listed.state.is_live()
    }

    pub fn owner(&self) -> Option<&OperatorResource> {
        self.cluster
            .entry
            .managed
            .as_ref()?
            .owner_of(self.listed.job.jid)
    }

    /// Lowest first: sick and still live, just failed, out of sight, between states, running,
    /// ended, archived.
    pub fn urgency(&self) -> i64 {
        match (self.listed.health.verdict, self.listed.state) {
            (Verdict::Sick, _) => i64::from(!self.is_live()),
            _ if !self.is_live() => 6 + i64::from(self.is_archived()),
            (_, JobState::Reconciling) => 3,
            (Verdict::Unknown, JobState::Running) => 4,
            (_, JobState::Running) => 5,
            _ => 2,
        }
    }

    /// The word for its health, and its colour.
    pub fn verdict(&self) -> (&'static str, &'static str) {
        match self.listed.health.verdict {
            Verdict::Sick => ("SICK", "bad"),
            Verdict::Unknown => ("UNKNOWN", "wary"),
            Verdict::Ok if self.is_archived() => ("ARCHIVED", "done"),
            Verdict::Ok if self.is_live() => ("OK", "good"),
            Verdict::Ok => ("ENDED", "done"),
        }
    }

    pub fn state_detail(&self) -> String {
        let job = self.listed.job;
        match self.listed.state {
            state if state != job.state => format!("was {}", job.state.name().to_lowercase()),
            _ if self.is_live() => format!("{}/{} tasks", job.tasks.running, job.tasks.total),
            _ => String::new(),
        }
    }

    pub fn reasons(&self) -> Vec<Explanation> {
        let reason = |kind: ProblemKind| Explanation {
            title: kind.title(),
            text: self.listed.reason(kind, &self.cluster.status),
            tab: match kind {
                ProblemKind::RestartLoop | ProblemKind::Failed => "exceptions",
                ProblemKind::CheckpointsStalled => "checkpoints",
                _ => "overview",
            },
        };
        self.listed.health.problems().map(reason).collect()
    }

    pub fn restarts(&self) -> String {
        self.listed
            .health
            .restarts()
            .map(|count| count.to_string())
            .unwrap_or_default()
    }

    pub fn checkpoint(&self) -> String {
        let Some(summary) = self.summary() else {
            return String::new();
        };
        match (&summary.last_checkpoint, summary.checkpointing) {
            (Some(last), _) => format!("{} ago", span(summary.now - last.timestamp)),
            (None, CheckpointMode::Batch) => "batch".into(),
            (None, CheckpointMode::Off) => "off".into(),
            (None, _) if summary.checkpoints_read().is_some() => "none".into(),
            (None, _) => String::new(),
        }
    }

    pub fn age(&self) -> String {
        match self.listed.job {
            job if self.is_live() && job.start_time > 0 => since(job.start_time),
            job if !self.is_live() && job.end_time > 0 => {
                format!("ended {} ago", since(job.end_time))
            }
            _ => String::new(),
        }
    }

    pub fn flink_link(&self, tab: &str) -> String {
        let list = if self.is_live() {
            "running"
        } else {
            "completed"
        };
        format!(
            "clusters/{}/#/job/{list}/{}/{tab}",
            self.cluster.name(),
            self.listed.job.jid
        )
    }
}
