//! The cheap way for a large response, while memory is plentiful: the kernel's buffers may grow to megabytes, and
//! without TLS the bytes go through a pipe.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::client::Client;
use super::listen::UNSENT_IN_KERNEL;
use super::splice::Pipe;
use crate::config::Scheme;
use crate::service::budget::{Charge, Payer, Resource};

/// Below this, the setting up costs more than it saves.
const SMALLEST: u64 = 512 * 1024;
/// For the buffers of the two sockets, and the pipe.
const MEMORY: u64 = 8 * 1024 * 1024;
const UNSENT: usize = 4 * 1024 * 1024;
/// The end of the response is written under the usual cap, so the charge lasts until the kernel holds little.
/// It is more than TLS and the last packet can hold.
const TAIL: u64 = 192 * 1024;

pub struct Bulk {
    pub pipe: Option<Arc<Pipe>>,
    /// `None` in the tail.
    uncapped: Option<Arc<Client>>,
    memory: Charge,
}

impl Bulk {
    /// For a response of which `left` bytes are to come, over TLS unless `is_plain`.
    pub fn begin(
        client: &Arc<Client>,
        payer: &Arc<Payer>,
        left: u64,
        is_plain: bool,
    ) -> Option<Self> {
        if left < SMALLEST || !client.takes_bulk.load(Relaxed) {
            return None;
        }
        let memory = payer.charge_if_plenty(Resource::Memory, left.min(MEMORY) as usize)?;
        let pipe = || {
            client
                .splicer
                .open(payer.charge_if_plenty(Resource::Sockets, 2)?)
        };
        client.socket.cap_unsent(UNSENT);
        let pipe = (is_plain && client.scheme == Scheme::Http)
            .then(pipe)
            .flatten();
        Some(Self {
            pipe,
            uncapped: Some(client.clone()),
            memory,
        })
    }

    /// The most that the next piece may have.
    pub fn next_piece(&mut self, left: u64) -> u64 {
        if left > TAIL {
            return left - TAIL;
        }
        if let Some(client) = self.uncapped.take() {
            client.socket.cap_unsent(UNSENT_IN_KERNEL);
        }
        left
    }

    pub fn end_with(self, last_piece: Bytes) -> Bytes {
        crate::service::owned::bytes_holding(last_piece, (self.memory, self.pipe))
    }
}
