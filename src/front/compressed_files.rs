//! Compresses each distinct file once.
//!
//! The key is the whole content, which its cluster has just sent. So no cluster's bytes can answer for another's, or
//! outlive an upgrade.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, timeout};

use crate::service::budget::{Budget, Payer, Priority, Resource};
use crate::service::gzip;

const MOST_FILES: usize = 512;
/// A cluster whose files never repeat can keep the helper thread busy.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct CompressedFiles {
    files: Mutex<HashMap<Bytes, Arc<File>>>,
    /// Of the plain files together.
    room: usize,
    payer: Arc<Payer>,
    /// Its helper thread has other work too, so it is given one file at a time.
    control: Handle,
    turn: Arc<Semaphore>,
}

pub(super) struct File {
    compressed: OnceCell<Bytes>,
    used: Mutex<Instant>,
}

impl File {
    /// Counts as a use.
    pub fn compressed(&self) -> Option<Bytes> {
        *self.used.lock() = Instant::now();
        self.compressed.get().cloned()
    }
}

impl CompressedFiles {
    /// Call this on the control thread.
    pub fn new(budget: &'static Budget) -> Self {
        Self {
            files: Mutex::default(),
            room: budget.capacity(Resource::Memory) / 10,
            payer: budget.own_work(Arc::default(), Priority::Ordinary),
            control: Handle::current(),
            turn: Semaphore::new(1).into(),
        }
    }

    /// `None` if there is no room or no time for it.
    pub async fn compress(&self, plain: &Bytes) -> Option<Arc<File>> {
        let compress = async || {
            let (turn, plain) = (self.turn.clone().acquire_owned().await?, plain.clone());
            let (compressed, _) = self
                .control
                .spawn_blocking(move || (gzip::thoroughly(&plain), turn))
                .await?;
            let compressed = compressed.into_boxed_slice();
            anyhow::Ok(
                self.payer
                    .charge(Resource::Memory, compressed.len())?
                    .attach_to(compressed),
            )
        };
        let file = self.place_for(plain)?;
        timeout(PATIENCE, file.compressed.get_or_try_init(compress))
            .await
            .ok()?
            .ok()?;
        Some(file)
    }

    fn place_for(&self, plain: &[u8]) -> Option<Arc<File>> {
        let mut files = self.files.lock();
        if let Some(file) = files.get(plain) {
            return Some(file.clone());
        }
        let room = self.room.checked_sub(plain.len())?;
        while files.len() >= MOST_FILES || files.keys().map(Bytes::len).sum::<usize>() > room {
            let oldest = files.values().map(|file| *file.used.lock()).min()?;
            files.retain(|_, file| *file.used.lock() > oldest);
        }
        // A copy, since those bytes are charged to the request.
        let key = self
            .payer
            .charge(Resource::Memory, plain.len())
            .ok()?
            .attach_to(plain.to_vec());
        Some(
            files
                .entry(key)
                .or_insert(
                    File {
                        compressed: OnceCell::new(),
                        used: Instant::now().into(),
                    }
                    .into(),
                )
                .clone(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::budget::Plan;
    use crate::service::layer::leak;

    #[tokio::test]
    async fn a_file_is_compressed_once_and_old_ones_make_room() {
        let budget = leak(Budget::new(Plan::new(64 << 20, 1024, 100)));
        let files = CompressedFiles::new(budget);
        let compressed = async |n: u8| {
            files
                .compress(&vec![n; 100_000].into())
                .await
                .unwrap()
                .compressed()
                .unwrap()
        };
        let first = compressed(0).await;
        assert_eq!(compressed(0).await.as_ptr(), first.as_ptr());
        for n in 1..40 {
            assert_ne!(compressed(n).await, first);
        }
        assert!(budget.used(Resource::Memory) < budget.capacity(Resource::Memory) / 9);
        assert_ne!(compressed(0).await.as_ptr(), first.as_ptr());
    }
}
