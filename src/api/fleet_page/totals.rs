//! The counts at the top of the page. Each is a link to what it counts.

use super::job_row::JobRow;
use crate::fleet::Verdict;
use crate::flink::wire::JobState;

#[derive(Default)]
pub struct Totals {
    pub problems: usize,
    pub clusters: usize,
    pub troubled: usize,
    pub running: usize,
    pub sick: usize,
    pub unknown: usize,
}

pub struct Tile {
    pub key: &'static str,
    pub value: &'static str,
    pub count: usize,
    pub text: &'static str,
    pub tone: &'static str,
}

impl Totals {
    pub fn tiles(&self) -> Vec<Tile> {
        let tile = |key, value, count: usize, text, tone| Tile {
            key,
            value,
            count,
            text,
            tone: if count > 0 { tone } else { "" },
        };
        let word = |count, one, many| if count == 1 { one } else { many };
        let sick = word(self.sick, "sick job", "sick jobs");
        let troubled = word(self.troubled, "cluster in trouble", "clusters in trouble");
        let clusters = word(self.clusters, "cluster", "clusters");
        let problems = word(self.problems, "problem", "problems");
        vec![
            tile("show", "problems", self.problems, problems, "bad"),
            tile("health", "sick", self.sick, sick, "bad"),
            tile("health", "unknown", self.unknown, "unknown", "wary"),
            tile("state", "running", self.running, "running", ""),
            tile("show", "trouble", self.troubled, troubled, "bad"),
            tile("show", "clusters", self.clusters, clusters, ""),
        ]
    }

    pub fn count_job(&mut self, row: &JobRow<'_>) {
        let verdict = row.listed.health.verdict;
        self.running += usize::from(row.listed.state == JobState::Running);
        self.sick += usize::from(verdict == Verdict::Sick);
        self.unknown += usize::from(verdict == Verdict::Unknown);
    }
}
