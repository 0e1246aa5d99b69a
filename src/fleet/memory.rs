//! What the lists of clusters and sites cost, and whether they fit in the budget.
//!
//! Together they may take half of the memory for requests. One cluster or site may hold no more
//! than it leaves of that half, so large lists are refused while small ones still fit.

use std::io;
use std::sync::Arc;

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::service::budget::{Account, Budget, Charge, Payer, Priority, Resource};

pub(super) const NO_MEMORY: &str =
    "the gateway has no memory to spare for its job list; raise memory_limit";

/// An entry's place in the index, and what the allocator adds to it.
const ENTRY_OVERHEAD: usize = 32;
/// An item of a list within an entry, such as one of a job's checkpoints.
const ITEM_SIZE: usize = 24;

/// What it costs to keep a job, a job's health, an application or a resource: its own size, and the
/// texts and items in it. Those are found by serializing it, so a new field needs no change here.
pub(super) fn cost<T: Serialize>(entry: &T) -> usize {
    let mut contents = 0;
    let counter = Contents {
        bytes: &mut contents,
        is_in_key: false,
    };
    // Neither the sink nor the counter can fail.
    let _ = entry.serialize(&mut Serializer::with_formatter(io::sink(), counter));
    size_of::<T>() + ENTRY_OVERHEAD + contents
}

struct Contents<'a> {
    bytes: &'a mut usize,
    is_in_key: bool,
}

impl Formatter for Contents<'_> {
    fn begin_object_key<W: io::Write + ?Sized>(&mut self, _: &mut W, _: bool) -> io::Result<()> {
        self.is_in_key = true;
        Ok(())
    }

    fn end_object_key<W: io::Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.is_in_key = false;
        Ok(())
    }

    fn write_string_fragment<W>(&mut self, _: &mut W, text: &str) -> io::Result<()>
    where
        W: io::Write + ?Sized,
    {
        if !self.is_in_key {
            *self.bytes += text.len();
        }
        Ok(())
    }

    fn write_char_escape<W>(&mut self, _: &mut W, _: serde_json::ser::CharEscape) -> io::Result<()>
    where
        W: io::Write + ?Sized,
    {
        *self.bytes += 1;
        Ok(())
    }

    fn begin_array_value<W: io::Write + ?Sized>(&mut self, _: &mut W, _: bool) -> io::Result<()> {
        *self.bytes += ITEM_SIZE;
        Ok(())
    }
}

/// The account in the budget that pays for all lists.
#[derive(Default)]
pub(super) struct ListAccount(Arc<Account>);

impl ListAccount {
    pub fn empty_charge(&self, budget: &'static Budget) -> ListCharge {
        let payer = budget.own_work(self.0.clone(), Priority::Poll);
        ListCharge {
            charge: payer.no_charge(Resource::Memory),
            size: 0,
            payer,
            most_for_all: budget.capacity(Resource::Memory) / 2,
        }
    }
}

/// What the lists of one cluster or site are charged. It is given back when it is dropped.
pub(super) struct ListCharge {
    charge: Charge,
    size: usize,
    payer: Arc<Payer>,
    most_for_all: usize,
}

impl ListCharge {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn resize(&mut self, size: usize) -> Result<(), Resource> {
        if size > self.size {
            let of_others = self.payer.held(Resource::Memory) - self.size;
            if of_others + 2 * size > self.most_for_all {
                return Err(Resource::Memory);
            }
            self.charge.grow(size - self.size)?;
        } else {
            self.charge.shrink(self.size - size);
        }
        self.size = size;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flink::wire::Job;
    use crate::service::budget::Plan;
    use crate::service::layer::leak;

    #[test]
    fn an_entry_costs_what_it_becomes_however_short_its_json_was() {
        let job = |rest: &str| -> Job {
            serde_json::from_str(&format!(r#"{{"jid": "{:032}"{rest}}}"#, 0)).unwrap()
        };
        let minimal = cost(&job(""));
        assert!((size_of::<Job>() + 64..300).contains(&minimal), "{minimal}");
        assert_eq!(cost(&job(r#", "name": "a\nb""#)), minimal + 3);
    }

    #[test]
    fn a_large_list_is_refused_while_a_small_one_still_fits() {
        let budget = leak(Budget::new(Plan::new(1 << 30, 1024, 100)));
        let sixteenth = budget.capacity(Resource::Memory) / 16;
        let account = ListAccount::default();
        let mut first = account.empty_charge(budget);
        let mut second = account.empty_charge(budget);
        assert!(first.resize(4 * sixteenth).is_ok());
        assert!(second.resize(3 * sixteenth).is_err());
        assert!(second.resize(sixteenth).is_ok());
        drop(first);
        assert!(second.resize(3 * sixteenth).is_ok());
        assert_eq!(budget.used(Resource::Memory), 3 * sixteenth);
    }
}
