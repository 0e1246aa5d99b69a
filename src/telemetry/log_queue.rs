//! Writes the log on a thread of its own, so that a reader that stalls stops no event loop.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::Metadata;
use tracing_subscriber::fmt::MakeWriter;

/// The name of an event that is never dropped: the audit line of a request that was sent.
pub const MUST_KEEP: &str = "must keep";

/// Beyond this many waiting bytes, ordinary lines are dropped. Beyond twice as many, requests that
/// need an audit line are refused.
const CAPACITY: usize = 1024 * 1024;
/// A write that takes longer than this is waiting for the reader.
const BLOCKED: Duration = Duration::from_millis(10);
/// How long a request, or the exit, waits for a blocked write.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

struct Backlog {
    bytes: Vec<u8>,
    writing_since: Option<Instant>,
    has_failed: bool,
    dropped: u64,
}

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
    bytes: Vec::new(),
    writing_since: None,
    has_failed: false,
    dropped: 0,
});
static CHANGED: Condvar = Condvar::new();

pub(super) struct LogQueue {
    may_drop: bool,
}

impl LogQueue {
    pub fn start() -> io::Result<Self> {
        std::thread::Builder::new()
            .name("log".into())
            .spawn(write_for_ever)?;
        Ok(Self { may_drop: true })
    }
}

impl MakeWriter<'_> for LogQueue {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self { may_drop: true }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self {
            may_drop: event.name() != MUST_KEEP,
        }
    }
}

impl Write for LogQueue {
    /// The formatter gives a whole line at a time.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut backlog = BACKLOG.lock();
        if self.may_drop && backlog.bytes.len() > CAPACITY {
            backlog.dropped += 1;
        } else {
            backlog.bytes.extend_from_slice(line);
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_for_ever() {
    loop {
        let mut backlog = BACKLOG.lock();
        CHANGED.wait_while(&mut backlog, |backlog| backlog.bytes.is_empty());
        let batch = std::mem::take(&mut backlog.bytes);
        // In pieces, so that a slow reader shows progress.
        for piece in batch.chunks(16 * 1024) {
            backlog.writing_since = Some(Instant::now());
            backlog.has_failed = parking_lot::MutexGuard::unlocked(&mut backlog, || {
                io::stderr().write_all(piece).is_err()
            });
        }
        backlog.writing_since = None;
        drop(backlog);
        CHANGED.notify_all();
        // Under load, lines gather into one write and wake nobody.
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Whether a line logged now can be expected to reach the reader.
pub async fn log_is_flowing() -> bool {
    let asked = Instant::now();
    loop {
        {
            let backlog = BACKLOG.lock();
            let blocked_for = backlog
                .writing_since
                .map_or(Duration::ZERO, |since| since.elapsed());
            if backlog.has_failed || blocked_for.max(asked.elapsed()) > LONGEST_WAIT {
                return false;
            }
            if blocked_for < BLOCKED && backlog.bytes.len() <= 2 * CAPACITY {
                return true;
            }
        }
        tokio::time::sleep(BLOCKED).await;
    }
}

pub fn dropped_log_lines() -> u64 {
    BACKLOG.lock().dropped
}

/// Waits briefly for what has been logged to be written.
pub fn flush_log() {
    let is_busy =
        |backlog: &mut Backlog| !backlog.bytes.is_empty() || backlog.writing_since.is_some();
    CHANGED.wait_while_for(&mut BACKLOG.lock(), is_busy, LONGEST_WAIT);
}
