//! Charges what is remembered of each cluster to the budget.
//!
//! The fleet may take half of the memory for requests. A cluster may hold no more than it leaves of that half, so
//! large lists are refused while there is still room for small ones.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::service::budget::{Budget, Charge, Priority, Resource};

#[derive(Default)]
pub(super) struct Allowance(Arc<AtomicUsize>);

/// One cluster's part, given back when it is dropped.
pub(super) struct Holding {
    all_held: Arc<AtomicUsize>,
    all_allowed: usize,
    charge: Charge,
    size: usize,
}

impl Allowance {
    pub fn open(&self, budget: &'static Budget) -> Holding {
        let payer = budget.own_work(Arc::default(), Priority::Poll);
        let (all_allowed, charge) = (
            budget.capacity(Resource::Memory) / 2,
            payer.no_charge(Resource::Memory),
        );
        Holding {
            all_held: self.0.clone(),
            all_allowed,
            charge,
            size: 0,
        }
    }
}

impl Holding {
    pub fn size(&self) -> usize {
        self.size
    }
    pub fn resize(&mut self, size: usize) -> Result<(), Resource> {
        if size > self.size {
            let by_others = self.all_held.load(Relaxed) - self.size;
            if by_others + 2 * size > self.all_allowed {
                return Err(Resource::Memory);
            }
            self.charge.grow(size - self.size)?;
            self.all_held.fetch_add(size - self.size, Relaxed);
        } else {
            self.charge.shrink(self.size - size);
            self.all_held.fetch_sub(self.size - size, Relaxed);
        }
        self.size = size;
        Ok(())
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.all_held.fetch_sub(self.size, Relaxed);
    }
}
