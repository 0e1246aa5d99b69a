//! What one caller or one cluster holds.
//!
//! Callers' accounts form a tree. Below its root is one for each identity that sends requests, and
//! below that one for each caller that the sender names, as a hub does.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use strum::EnumCount;

use super::resource::{Priority, Resource};

#[derive(Debug, Default)]
pub struct Account {
    /// Each priority is counted apart, so that a caller's reads cannot shut out its own cancel.
    held: [[AtomicUsize; Resource::COUNT]; Priority::COUNT],
    /// An account removes itself from here when it is dropped.
    children: Mutex<HashMap<Arc<str>, Weak<Account>>>,
    parent: Option<Parent>,
}

#[derive(Debug)]
struct Parent {
    account: Arc<Account>,
    /// The child's key in `account.children`.
    name: Arc<str>,
}

/// Equal for the requests of one caller that are in flight together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallerId {
    /// Whose credential the request has.
    pub sender: usize,
    /// Whom the sender says that it is calling for.
    pub named: Option<usize>,
}

impl Account {
    /// The same account for the same name, for as long as anyone holds it.
    pub fn child(self: &Arc<Self>, name: &str) -> Arc<Self> {
        let mut children = self.children.lock();
        if let Some(child) = children.get(name).and_then(Weak::upgrade) {
            return child;
        }
        let name: Arc<str> = name.into();
        let child = Arc::new(Self {
            held: Default::default(),
            children: Mutex::default(),
            parent: Some(Parent {
                account: self.clone(),
                name: name.clone(),
            }),
        });
        children.insert(name, Arc::downgrade(&child));
        child
    }

    pub fn held(&self, priority: Priority, resource: Resource) -> usize {
        self.counter(priority, resource).load(Relaxed)
    }

    pub(super) fn counter(&self, priority: Priority, resource: Resource) -> &AtomicUsize {
        &self.held[priority as usize][resource as usize]
    }

    /// The account of the sender, if this is that of a caller whom the sender named.
    pub(super) fn sender(&self) -> Option<&Self> {
        let parent = &*self.parent.as_ref()?.account;
        let is_root = parent.parent.is_none();
        (!is_root).then_some(parent)
    }

    pub(super) fn id(&self) -> CallerId {
        let address = |account: &Self| std::ptr::from_ref(account).addr();
        CallerId {
            sender: address(self.sender().unwrap_or(self)),
            named: self.sender().map(|_| address(self)),
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let Some(Parent { account, name }) = &self.parent else {
            return;
        };
        let mut siblings = account.children.lock();
        // Another thread may already have opened a new account under this name.
        if siblings
            .get(name)
            .is_some_and(|entry| entry.strong_count() == 0)
        {
            siblings.remove(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_account_while_that_is_held_and_then_leaves_nothing() {
        let root = Arc::<Account>::default();
        let ana = root.child("hub").child("ana");
        assert_eq!(root.child("hub").child("ana").id(), ana.id());
        assert_eq!(root.child("hub").id().sender, ana.id().sender);
        assert_eq!(root.child("hub").id().named, None);
        drop(ana);
        assert!(root.children.lock().is_empty());
    }
}
