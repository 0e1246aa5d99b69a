//! Everything that is wrong with a configuration, each with its line and key.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

pub(super) type Key = Vec<String>;

const SYNTAX: &str = "not valid YAML";

#[derive(Clone, Debug, Default)]
pub struct Problems {
    file: Option<PathBuf>,
    pub(super) text: String,
    pub(super) lines: HashMap<Key, u64>,
    found: Vec<Problem>,
    /// These only keep someone out. They fail `check`, but never stop a gateway from serving the others.
    lockouts: Vec<Problem>,
    warnings: Vec<Problem>,
    /// Lines whose true problem is known. What else was found there still counts, but would only mislead.
    explained: Vec<u64>,
}

#[derive(Clone, Debug)]
struct Problem {
    line: Option<u64>,
    key: Key,
    message: String,
}

impl Problems {
    pub(super) fn new(file: Option<PathBuf>) -> Self {
        Self {
            file,
            ..Self::default()
        }
    }

    pub fn add(&mut self, key: &[&str], message: impl fmt::Display) {
        self.add_at(
            key.iter().map(ToString::to_string).collect(),
            message.to_string(),
        );
    }

    pub(super) fn add_at(&mut self, key: Key, message: String) {
        self.found.push(self.problem(key, message));
    }

    pub fn add_lockout(&mut self, key: &[&str], message: impl fmt::Display) {
        self.lockouts.push(self.problem(
            key.iter().map(ToString::to_string).collect(),
            message.to_string(),
        ));
    }

    pub fn add_warning(&mut self, key: &[&str], message: impl fmt::Display) {
        self.warnings.push(self.problem(
            key.iter().map(ToString::to_string).collect(),
            message.to_string(),
        ));
    }

    fn problem(&self, key: Key, message: String) -> Problem {
        // A missing key has no line of its own; the nearest section has.
        let line = (1..=key.len())
            .rev()
            .find_map(|depth| self.lines.get(&key[..depth]).copied());
        Problem { line, key, message }
    }

    pub fn count_lockouts_as_errors(&mut self) {
        self.found.append(&mut self.lockouts);
    }

    /// One line for each problem that does not reject the file.
    pub fn warnings(&self) -> Vec<String> {
        let found = [&self.lockouts[..], &self.warnings].concat();
        Self {
            found,
            ..Self::new(self.file.clone())
        }
        .to_string()
        .lines()
        .map(String::from)
        .collect()
    }

    /// False if the file could not be read or parsed at all.
    pub(super) fn is_yaml(&self) -> bool {
        !self.lines.is_empty()
    }

    /// The file's lines from this key to the last one under it.
    pub(super) fn lines_of(&self, key: &[&str]) -> Vec<&str> {
        let Some((first, last)) = self.span_of(key) else {
            return Vec::new();
        };
        self.text
            .lines()
            .take(last as usize)
            .skip((first as usize).saturating_sub(1))
            .collect()
    }

    fn span_of(&self, key: &[&str]) -> Option<(u64, u64)> {
        let under = self
            .lines
            .iter()
            .filter(|(known, _)| known.len() >= key.len() && known[..key.len()] == *key);
        let numbers = under.map(|(_, line)| *line);
        numbers.clone().min().zip(numbers.max())
    }

    /// Whether this item of a list has an error. It goes by lines, since items move up when a broken one is cut.
    pub(super) fn has_in_item(&self, list: &[&str], index: usize) -> bool {
        let Some((first, last)) = self.span_of(&[list, &[index.to_string().as_str()]].concat())
        else {
            return true;
        };
        let mut in_list = self
            .found
            .iter()
            .filter(|problem| problem.key.get(..list.len()).is_some_and(|key| key == list));
        in_list.any(|problem| {
            problem
                .line
                .is_none_or(|line| (first..=last).contains(&line))
        })
    }

    pub(super) fn add_syntax(&mut self, line: Option<u64>, cause: impl fmt::Display) {
        self.found.push(Problem {
            line,
            key: Key::new(),
            message: format!("{SYNTAX}: {cause}"),
        });
    }

    /// Shown in place of what else was found on this line, and of a syntax error, which may surface elsewhere.
    pub(super) fn explain_line(&mut self, line: u64, message: String) {
        self.found
            .retain(|problem| !problem.message.starts_with(SYNTAX));
        self.explained.push(line);
        self.found.push(Problem {
            line: Some(line),
            key: Key::new(),
            message,
        });
    }

    /// Whether something at or under this key was reported, so that its absence is no news.
    pub fn has_under(&self, key: &[impl AsRef<str>]) -> bool {
        let under = |problem: &Problem| {
            problem.key.len() >= key.len()
                && problem.key.iter().zip(key).all(|(a, b)| a == b.as_ref())
        };
        self.found.iter().any(under)
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.found.len()
    }
}

impl fmt::Display for Problems {
    /// One line for each problem, in the file's order.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_shown = |problem: &&Problem| {
            problem.key.is_empty()
                || problem
                    .line
                    .is_none_or(|line| !self.explained.contains(&line))
        };
        let mut found: Vec<_> = self.found.iter().filter(is_shown).collect();
        found.sort_by_key(|problem| problem.line);
        for (n, Problem { line, key, message }) in found.into_iter().enumerate() {
            if n > 0 {
                writeln!(f)?;
            }
            match (&self.file, line) {
                (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
                (Some(file), None) if key.is_empty() => write!(f, "{}: ", file.display())?,
                _ => {}
            }
            if !key.is_empty() {
                // The line says which item of a list is meant.
                let names: Vec<_> = key
                    .iter()
                    .map(String::as_str)
                    .filter(|name| name.parse::<usize>().is_err())
                    .collect();
                write!(f, "{}: ", names.join("."))?;
            }
            f.write_str(message)?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}
