//! Reads the configuration again whenever its files change. It has a thread of its own, since a
//! file may be large or on a disk that hangs, and the control thread must go on polling.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tracing::{debug, warn};

use crate::app::loaded::Loaded;
use crate::auth::Auth;
use crate::config::{Config, Files, LastAccess, Problems, Source, check_memory};

/// Files that change again within this time are taken to be half written.
const SETTLE: Duration = Duration::from_millis(50);
/// One mistake may be repeated on thousands of lines. `check` prints them all.
const MOST_LOGGED: usize = 100;

/// The outcome of one reload.
pub(super) struct Reload {
    /// Applies whatever else is wrong, so that a credential can always be revoked.
    pub auth: Arc<Auth>,
    /// The rest is all or nothing.
    pub rest: Result<Loaded, String>,
}

/// The control thread's end of the reloading thread, which ends when this is dropped.
pub(super) struct Reloads {
    requests: mpsc::SyncSender<()>,
    outcomes: tokio::sync::mpsc::Receiver<Reload>,
}

impl Reloads {
    /// Reloads even if no file has changed.
    pub fn request(&self) {
        // If one is already waiting, that will do.
        let _ = self.requests.try_send(());
    }

    pub async fn next(&mut self) -> Reload {
        // A gateway that cannot revoke credentials must not go on.
        let outcome = self.outcomes.recv().await;
        outcome.expect("the reloading thread runs as long as the gateway")
    }
}

pub(super) struct Reloader {
    source: Source,
    /// As of the last attempt, good or bad, so that a broken file is reported once.
    files: Files,
    interval: Duration,
    was_put_off: bool,
    /// The listeners, discovery and the memory limit stay as they were at the start.
    at_start: Config,
    memory_limit: u64,
    last_access: LastAccess,
    auth: Arc<Auth>,
}

impl Reloader {
    pub fn new(
        source: Source,
        files: Files,
        problems: Problems,
        config: &Config,
        auth: Arc<Auth>,
        memory_limit: u64,
    ) -> Self {
        log_warnings(&problems);
        let mut at_start = config.clone();
        // They can be many, and never need a restart.
        at_start.clusters.clear();
        Self {
            source,
            files,
            interval: config.reload_interval.0,
            was_put_off: false,
            at_start,
            memory_limit,
            last_access: LastAccess::new(config, problems),
            auth,
        }
    }

    /// Call this on the control thread.
    pub fn start(mut self) -> io::Result<Reloads> {
        let control = Handle::current();
        let (requests, requested) = mpsc::sync_channel(1);
        let (done, outcomes) = tokio::sync::mpsc::channel(1);
        let run = move || {
            // `Auth::load` takes the current runtime for its calls to identity providers.
            let _inside = control.enter();
            loop {
                let is_due = match requested.recv_timeout(self.interval) {
                    Ok(()) => true,
                    Err(RecvTimeoutError::Timeout) => self.has_settled_changes(),
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                if is_due && done.blocking_send(self.reload()).is_err() {
                    return;
                }
            }
        };
        std::thread::Builder::new()
            .name("reload".into())
            .spawn(run)?;
        Ok(Reloads { requests, outcomes })
    }

    /// Files that are still being written wait for the next look, but only once: one that never
    /// stops changing must not put off a revocation.
    fn has_settled_changes(&mut self) -> bool {
        if !self.files.have_changed() {
            return false;
        }
        if self.was_put_off {
            return true;
        }
        let before = self.files.read_again();
        std::thread::sleep(SETTLE);
        self.was_put_off = before.have_changed();
        if self.was_put_off {
            debug!("a file is still being written, so the reload waits");
        }
        !self.was_put_off
    }

    fn reload(&mut self) -> Reload {
        let began = Instant::now();
        self.was_put_off = false;
        self.files = Files::default();
        let (config, mut problems) = self.source.read(&mut self.files);
        let loaded = Loaded::new(config, &mut self.files, &mut problems);
        let verdict = if problems.is_empty() {
            self.suits_what_is_running(&loaded.config)
        } else {
            Err(abridged(problems.errors()).join("\n"))
        };
        let access = if verdict.is_ok() {
            self.interval = loaded.config.reload_interval.0;
            let keys = loaded.config.needing_restart(&self.at_start);
            if !keys.is_empty() {
                warn!(keys = keys.join(", "), "these changes need a restart");
            }
            self.last_access.accept(&loaded.config, problems.clone())
        } else {
            self.last_access.reject(&loaded.config, problems.clone())
        };
        let auth = Auth::load(&access, &mut self.files, &mut problems, Some(&self.auth));
        self.auth = Arc::new(auth);
        log_warnings(&problems);
        debug!(
            ms = began.elapsed().as_millis() as u64,
            "the configuration was read again"
        );
        Reload {
            auth: self.auth.clone(),
            rest: verdict.map(|()| loaded),
        }
    }

    /// A file that is valid for a new start may not be for this process.
    fn suits_what_is_running(&self, new: &Config) -> Result<(), String> {
        let listeners = self.at_start.listeners();
        let is_exposed = listeners
            .iter()
            .any(|(address, _)| !address.ip().is_loopback());
        let names_no_cluster = new.clusters.is_empty() && new.sites.is_empty();
        let missing = if new.auth.is_none() && is_exposed {
            "auth: is needed for as long as the gateway listens beyond loopback; put it back"
        } else if names_no_cluster && self.at_start.kubernetes.is_none() {
            "clusters: are needed until a restart turns discovery on; put them back"
        } else if new.tls.is_none() && self.at_start.tls.is_some() {
            "tls: is needed for as long as the gateway serves TLS; put it back"
        } else {
            return check_memory(new, self.memory_limit)
                .map_err(|cause| format!("memory_limit: {cause}. A new limit needs a restart"));
        };
        Err(format!("{missing}, or restart"))
    }
}

fn log_warnings(problems: &Problems) {
    for warning in abridged(problems.warnings()) {
        warn!("{warning}");
    }
}

fn abridged(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MOST_LOGGED {
        let more = lines.len() - MOST_LOGGED;
        lines.truncate(MOST_LOGGED);
        lines.push(format!("and {more} more, which `check` lists"));
    }
    lines
}
