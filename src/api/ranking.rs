//! Keeps the first rows of a long list, without holding or sorting all of it.

use std::collections::BTreeMap;

pub struct Ranking<K, R> {
    /// Rows with equal keys stay in the order in which they were offered.
    best: BTreeMap<(K, usize), R>,
    wanted: usize,
    count: usize,
}

impl<K: Ord, R> Ranking<K, R> {
    pub fn new(wanted: usize) -> Self {
        Self {
            best: BTreeMap::new(),
            wanted,
            count: 0,
        }
    }

    pub fn offer(&mut self, key: K, row: R) {
        self.count += 1;
        if self.best.len() == self.wanted {
            match self.best.last_entry().filter(|last| key < last.key().0) {
                Some(last) => last.remove(),
                None => return,
            };
        }
        self.best.insert((key, self.count), row);
    }

    /// Of all that were offered.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn into_rows_from(self, first: usize) -> Vec<R> {
        self.best.into_values().skip(first).collect()
    }
}
