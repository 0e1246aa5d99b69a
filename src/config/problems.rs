//! Everything that is wrong with a configuration, each with its line and key.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

pub(super) type Key = Vec<String>;

#[derive(Debug)]
pub struct Problems {
    file: Option<PathBuf>,
    pub(super) lines: HashMap<Key, u64>,
    found: Vec<Problem>,
}

#[derive(Debug)]
struct Problem {
    line: Option<u64>,
    key: Key,
    message: String,
}

impl Problems {
    pub(super) fn new(file: Option<PathBuf>) -> Self {
        Self { file, lines: HashMap::new(), found: Vec::new() }
    }

    pub fn add(&mut self, key: &[&str], message: impl fmt::Display) {
        self.add_at(key.iter().map(ToString::to_string).collect(), message.to_string());
    }

    pub(super) fn add_at(&mut self, key: Key, message: String) {
        // A missing key has no line of its own; the nearest section has.
        let line = (1..=key.len()).rev().find_map(|depth| self.lines.get(&key[..depth]).copied());
        self.found.push(Problem { line, key, message });
    }

    pub(super) fn add_syntax(&mut self, line: Option<u64>, message: String) {
        self.found.push(Problem { line, key: Key::new(), message });
    }

    /// Whether something at or under this key was reported, so that its absence is no news.
    pub fn has_under(&self, key: &[impl AsRef<str>]) -> bool {
        let under = |problem: &Problem| {
            problem.key.len() >= key.len() && problem.key.iter().zip(key).all(|(a, b)| a == b.as_ref())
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
        let mut found: Vec<_> = self.found.iter().collect();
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
                let names: Vec<_> =
                    key.iter().map(String::as_str).filter(|name| name.parse::<usize>().is_err()).collect();
                write!(f, "{}: ", names.join("."))?;
            }
            f.write_str(message)?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}
