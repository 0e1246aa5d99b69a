//! Which clusters and jobs a query asks for.

use std::collections::HashSet;

use wildmatch::WildMatch;

use super::query::{Query, bad_query};
use crate::fleet::{Listed, Verdict};
use crate::flink::wire::JobState;
use crate::service::rejection::Rejection;

/// Each is tried on every cluster.
const MOST_PATTERNS: usize = 16;

pub struct Filter {
    cluster_names: HashSet<String>,
    cluster_patterns: Vec<WildMatch>,
    states: Vec<JobState>,
    name: String,
    verdicts: Vec<Verdict>,
}

impl Filter {
    pub fn of(query: &Query) -> Result<Self, Rejection> {
        let (patterns, names): (HashSet<_>, _) = query
            .items("cluster")
            .partition(|item| item.contains(['*', '?']));
        if patterns.len() > MOST_PATTERNS {
            return Err(bad_query(format!(
                "cluster has over {MOST_PATTERNS} patterns"
            )));
        }
        // Flink spells it with one L for a job and with two in its counts.
        let state = |name: String| {
            let name = name.replace("cancelled", "canceled");
            let state = JobState::ALL
                .iter()
                .copied()
                .find(|state| state.name().eq_ignore_ascii_case(&name));
            state.ok_or_else(|| bad_query("a state is one of Flink's, such as RUNNING".into()))
        };
        Ok(Self {
            cluster_names: names,
            cluster_patterns: patterns
                .iter()
                .map(|pattern| WildMatch::new(pattern))
                .collect(),
            states: query.items("state").map(state).collect::<Result<_, _>>()?,
            name: query.get("name").to_lowercase(),
            verdicts: (query
                .items("health")
                .map(|verdict| verdict.parse())
                .collect::<Result<_, _>>())
            .map_err(|_| bad_query("health is ok, sick or unknown".into()))?,
        })
    }

    pub fn takes_cluster(&self, name: &str) -> bool {
        self.cluster_names.is_empty() && self.cluster_patterns.is_empty()
            || self.cluster_names.contains(name)
            || self
                .cluster_patterns
                .iter()
                .any(|pattern| pattern.matches(name))
    }

    /// Whether it may leave out some of a cluster's jobs.
    pub fn is_for_jobs(&self) -> bool {
        !self.states.is_empty() || !self.verdicts.is_empty() || !self.name.is_empty()
    }

    pub fn takes_job(&self, Listed { job, state, health }: &Listed<'_>) -> bool {
        (self.states.is_empty() || self.states.contains(state))
            && (self.verdicts.is_empty() || self.verdicts.contains(&health.verdict))
            && (self.name.is_empty() || job.name.to_lowercase().contains(&self.name))
    }
}
