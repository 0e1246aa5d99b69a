//! The search box. Every word must match something about the job or its cluster.

use wildmatch::WildMatch;

use super::rows::{ClusterRow, JobRow};
use crate::api::query::bad_query;
use crate::fleet::{Reachability, Verdict};
use crate::flink::JobId;
use crate::service::rejection::Rejection;

const MOST_WORDS: usize = 16;

pub struct Word {
    text: String,
    pattern: Option<WildMatch>,
    /// A digit or two would match nearly every id.
    may_be_id: bool,
}

pub fn words(search: &str) -> Result<Vec<Word>, Rejection> {
    let word = |typed: &str| {
        let text = subject_of(typed).to_lowercase();
        let pattern = text.contains('*').then(|| WildMatch::new(&text));
        Word {
            may_be_id: text.len() >= 4 && text.bytes().all(|b| b.is_ascii_hexdigit()),
            pattern,
            text,
        }
    };
    let words: Vec<_> = search
        .split_whitespace()
        .take(MOST_WORDS)
        .map(word)
        .collect();
    match words.iter().filter(|word| word.pattern.is_some()).count() {
        0..=4 => Ok(words),
        _ => Err(bad_query("a search has at most 4 patterns".into())),
    }
}

pub fn finds_job(words: &[&Word], row: &JobRow<'_>) -> bool {
    if words.is_empty() {
        return true;
    }
    let name = row.listed.job.name.to_lowercase();
    words.iter().all(|word| word.finds_job(row, &name))
}

/// Of a pasted URL, the job or else the cluster.
fn subject_of(word: &str) -> &str {
    let parts = || word.split(['/', '#', '?', '=', '&']);
    let cluster = || {
        parts()
            .skip_while(|part| *part != "clusters")
            .nth(1)
            .filter(|name| !name.is_empty())
    };
    parts()
        .find(|part| JobId::parse(part).is_some())
        .or_else(cluster)
        .unwrap_or(word)
}

impl Word {
    pub fn finds_cluster(&self, row: &ClusterRow<'_>) -> bool {
        let is_down = row.status.reachability() == Reachability::Down;
        self.is_in(row.name())
            || row.alias().is_some_and(|alias| self.is_in(alias.as_str()))
            || self.starts(row.version())
            || self.starts(row.label())
            || is_down && self.starts("unreachable")
            || row
                .deployment()
                .is_some_and(|deployment| self.starts(&deployment.lifecycle_state))
    }

    /// `name` is the job's, in lower case.
    fn finds_job(&self, JobRow { listed, .. }: &JobRow<'_>, name: &str) -> bool {
        self.is_in(name)
            || self.starts(listed.state.name())
            || self.may_be_id && listed.job.jid.to_string().contains(&self.text)
            || listed.health.verdict == Verdict::Sick && self.text == "sick"
            || listed
                .health
                .problems()
                .any(|problem| self.text.len() >= 3 && problem.name().contains(&self.text))
    }

    fn is_in(&self, name: &str) -> bool {
        // Matching a pattern takes the product of the two lengths.
        let fits = |pattern: &WildMatch| pattern.matches(&name[..name.floor_char_boundary(256)]);
        name.contains(&self.text) || self.pattern.as_ref().is_some_and(fits)
    }

    /// A letter or two would match by chance.
    fn starts(&self, word: &str) -> bool {
        let start = word.get(..self.text.len());
        self.text.len() >= 3.min(word.len())
            && start.is_some_and(|start| start.eq_ignore_ascii_case(&self.text))
    }
}
