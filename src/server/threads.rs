//! The IO threads: one single-threaded runtime each, so a request never changes thread.

use std::{io, thread};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::heartbeat::Heartbeat;
use super::listen::Listener;
use super::service::Server;

/// The threads run until this is dropped.
pub struct IoThreads {
    pub heartbeats: Vec<Heartbeat>,
    _stop: DropGuard,
}

impl IoThreads {
    /// Starts one thread for each set of listeners, which accept clients until `stop_accepting`.
    pub fn start(
        server: &'static Server,
        listeners: Vec<Vec<Listener>>,
        stop_accepting: &CancellationToken,
    ) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let mut this = Self {
            heartbeats: Vec::new(),
            _stop: stop.clone().drop_guard(),
        };
        for (number, listeners) in listeners.into_iter().enumerate() {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            {
                let _inside = runtime.enter();
                this.heartbeats.push(Heartbeat::start());
                for listener in listeners {
                    server.listen(listener, stop_accepting)?;
                }
            }
            let stop = stop.clone();
            thread::Builder::new()
                .name(format!("io-{number}"))
                .spawn(move || runtime.block_on(stop.cancelled()))?;
        }
        Ok(this)
    }
}
