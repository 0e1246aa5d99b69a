//! Everything that is wrong with a configuration, each with its line and key.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::document::{Key, Node};

#[derive(Clone, Debug, Default)]
pub struct Problems {
    file: Option<PathBuf>,
    pub(super) text: Arc<str>,
    /// The parsed `text`, which gives each key its line.
    pub(super) document: Arc<Node>,
    errors: Vec<Problem>,
    /// The keys of `errors`, sorted, so that `has_under` need not look at each.
    keys: BTreeSet<Key>,
    /// These only keep someone out. They fail `check`, but never stop a gateway from serving the
    /// others.
    lockouts: Vec<Problem>,
    warnings: Vec<Problem>,
    /// Lines whose true problem is known. Other errors there still count, but would mislead.
    explained: BTreeSet<u64>,
}

#[derive(Clone, Debug)]
struct Problem {
    line: Option<u64>,
    key: Key,
    message: String,
}

const SYNTAX: &str = "not valid YAML";

fn owned(key: &[impl AsRef<str>]) -> Key {
    key.iter().map(|step| step.as_ref().into()).collect()
}

impl Problems {
    pub(super) fn new(file: Option<PathBuf>) -> Self {
        Self {
            file,
            ..Self::default()
        }
    }

    pub fn add(&mut self, key: &[&str], message: impl fmt::Display) {
        self.push(self.locate(key, message));
    }

    pub fn add_lockout(&mut self, key: &[&str], message: impl fmt::Display) {
        self.lockouts.push(self.locate(key, message));
    }

    pub fn add_warning(&mut self, key: &[&str], message: impl fmt::Display) {
        self.warnings.push(self.locate(key, message));
    }

    pub(super) fn add_at(&mut self, line: Option<u64>, key: Key, message: String) {
        self.push(Problem { line, key, message });
    }

    pub(super) fn add_syntax(&mut self, line: Option<u64>, cause: impl fmt::Display) {
        self.add_at(line, Key::new(), format!("{SYNTAX}: {cause}"));
    }

    /// Shown in place of the other errors on this line, and of a syntax error, which the parser
    /// may have noticed only on a later line.
    pub(super) fn explain_line(&mut self, line: u64, message: String) {
        self.explained.insert(line);
        self.add_at(Some(line), Key::new(), message);
    }

    fn push(&mut self, error: Problem) {
        self.keys.insert(error.key.clone());
        self.errors.push(error);
    }

    fn locate(&self, key: &[&str], message: impl fmt::Display) -> Problem {
        let key = owned(key);
        Problem {
            line: self.document.nearest_line(&key),
            key,
            message: message.to_string(),
        }
    }

    pub fn count_lockouts_as_errors(&mut self) {
        for lockout in std::mem::take(&mut self.lockouts) {
            self.push(lockout);
        }
    }

    /// Whether an error was found at or under this key, so that its absence is no news.
    pub fn has_under(&self, key: &[impl AsRef<str>]) -> bool {
        let key = owned(key);
        let mut from_here = self.keys.range(key.clone()..);
        from_here.next().is_some_and(|next| next.starts_with(&key))
    }

    /// The lines of the errors at or under this key.
    pub(super) fn lines_under(&self, key: &[&str]) -> BTreeSet<u64> {
        let key = owned(key);
        self.errors
            .iter()
            .filter(|error| error.key.starts_with(&key))
            .filter_map(|error| error.line)
            .collect()
    }

    /// Whether there is no error. There may be warnings.
    pub fn is_empty(&self) -> bool {
        self.errors.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.errors.len()
    }

    /// One line for each problem that rejects the file.
    pub fn errors(&self) -> Vec<String> {
        self.describe_all(self.errors.iter().filter(|error| !self.misleads(error)))
    }

    /// One line for each problem that does not reject the file.
    pub fn warnings(&self) -> Vec<String> {
        self.describe_all(self.lockouts.iter().chain(&self.warnings))
    }

    fn misleads(&self, error: &Problem) -> bool {
        if error.key.is_empty() {
            error.message.starts_with(SYNTAX) && !self.explained.is_empty()
        } else {
            error
                .line
                .is_some_and(|line| self.explained.contains(&line))
        }
    }

    /// In the file's order.
    fn describe_all<'a>(&self, problems: impl Iterator<Item = &'a Problem>) -> Vec<String> {
        let mut problems: Vec<_> = problems.collect();
        problems.sort_by_key(|problem| problem.line);
        problems
            .into_iter()
            .map(|problem| self.describe(problem))
            .collect()
    }

    fn describe(&self, Problem { line, key, message }: &Problem) -> String {
        let place = match (&self.file, line) {
            (Some(file), Some(line)) => format!("{}, line {line}: ", file.display()),
            (Some(file), None) if key.is_empty() => format!("{}: ", file.display()),
            _ => String::new(),
        };
        if key.is_empty() {
            return format!("{place}{message}");
        }
        // The line says which item of a list is meant.
        let names: Vec<_> = key
            .iter()
            .map(String::as_str)
            .filter(|name| name.parse::<usize>().is_err())
            .collect();
        format!("{place}{}: {message}", names.join("."))
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.errors().join("\n"))
    }
}

impl std::error::Error for Problems {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_under_its_own_sections_only() {
        let mut problems = Problems::default();
        problems.add(&["clusters", "ab", "url"], "is wrong");
        problems.add_warning(&["auth"], "is odd");
        assert!(problems.has_under(&["clusters"]));
        assert!(problems.has_under(&["clusters", "ab", "url"]));
        assert!(!problems.has_under(&["clusters", "a"]));
        assert!(!problems.has_under(&["auth"]));
    }
}
