//! Decides who gets a cluster's next connection. No IO and no clock.
//!
//! The lanes' caps are nested, so that slow work never takes the last connection from quicker work. Of 16, control
//! requests and polls may use all, the other lanes 14 together, deploys and downloads 12, and downloads alone 8.
//! Among the waiters that have room, the caller who holds the fewest connections goes first.

use std::collections::VecDeque;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    /// Cancels, stops, savepoints, rescales and polls.
    Control,
    /// Other requests that are soon done.
    Read,
    /// Uploads, runs and submissions.
    Deploy,
    /// Logs, the UI's files, and any response that turns out to be large.
    Download,
}

const LANES: [Lane; 4] = [Lane::Control, Lane::Read, Lane::Deploy, Lane::Download];

/// A lane, and a caller's id.
pub type Ticket = (Lane, usize);

pub struct Queue<T> {
    /// For each lane together with the later ones.
    caps: [usize; 4],
    leased: [usize; 4],
    callers: Vec<Share<T>>,
    arrivals: u64,
}

/// A caller who holds a connection or waits for one.
struct Share<T> {
    id: usize,
    held: usize,
    /// In order of arrival.
    waiting: [VecDeque<(u64, T)>; 4],
}

impl<T> Queue<T> {
    pub fn new(max_connections: usize) -> Self {
        let mut this = Self {
            caps: [0; 4],
            leased: [0; 4],
            callers: Vec::new(),
            arrivals: 0,
        };
        this.set_cap(max_connections);
        this
    }

    pub fn set_cap(&mut self, cap: usize) {
        let step = cap.div_ceil(8);
        let long = cap.saturating_sub(2 * step);
        self.caps = [cap, cap - step, long, long * 2 / 3].map(|cap| cap.max(1));
    }

    pub fn leased(&self) -> usize {
        self.leased.iter().sum()
    }

    pub fn queued(&self) -> usize {
        self.callers
            .iter()
            .flat_map(|share| &share.waiting)
            .map(VecDeque::len)
            .sum()
    }

    pub fn held_by(&self, caller: usize) -> usize {
        self.callers
            .iter()
            .find(|share| share.id == caller)
            .map_or(0, |share| share.held)
    }

    /// Whether someone waits in this lane who would still hold no more than `caller` after taking one of its connections.
    pub fn is_wanted_from(&self, (lane, caller): Ticket) -> bool {
        let held = self.held_by(caller);
        self.callers
            .iter()
            .any(|share| !share.waiting[lane as usize].is_empty() && share.held + 1 < held)
    }

    pub fn has_room(&self, lane: Lane) -> bool {
        (0..=lane as usize)
            .all(|first| self.leased[first..].iter().sum::<usize>() < self.caps[first])
    }

    pub fn grant(&mut self, (lane, caller): Ticket) {
        self.leased[lane as usize] += 1;
        self.share_of(caller).held += 1;
    }

    pub fn release(&mut self, (lane, caller): Ticket) {
        self.leased[lane as usize] -= 1;
        self.share_of(caller).held -= 1;
        self.forget_the_done();
    }

    /// Moves a lease to another lane, if that has room.
    pub fn switch(&mut self, from: Lane, to: Lane) -> Lane {
        self.leased[from as usize] -= 1;
        let lane = if self.has_room(to) { to } else { from };
        self.leased[lane as usize] += 1;
        lane
    }

    /// Gives the waiter's number, and whoever has no place in a full lane: the newest of the caller with the most.
    pub fn enqueue(
        &mut self,
        (lane, caller): Ticket,
        waiter: T,
        max_queue: usize,
    ) -> (u64, Option<T>) {
        self.arrivals += 1;
        let (number, lane) = (self.arrivals, lane as usize);
        self.share_of(caller).waiting[lane].push_back((number, waiter));
        if self
            .callers
            .iter()
            .map(|share| share.waiting[lane].len())
            .sum::<usize>()
            <= max_queue
        {
            return (number, None);
        }
        let longest = self
            .callers
            .iter_mut()
            .max_by_key(|share| (share.waiting[lane].len(), share.id == caller));
        let pushed_out = longest.and_then(|share| share.waiting[lane].pop_back());
        self.forget_the_done();
        (number, pushed_out.map(|(_, waiter)| waiter))
    }

    pub fn remove(&mut self, (lane, caller): Ticket, number: u64) -> Option<T> {
        let waiting = &mut self
            .callers
            .iter_mut()
            .find(|share| share.id == caller)?
            .waiting[lane as usize];
        let (_, waiter) = waiting.remove(
            waiting
                .binary_search_by_key(&number, |(number, _)| *number)
                .ok()?,
        )?;
        self.forget_the_done();
        Some(waiter)
    }

    pub fn remove_all(&mut self) -> Vec<T> {
        let lanes = self.callers.iter_mut().flat_map(|share| &mut share.waiting);
        lanes
            .flat_map(|waiting| waiting.drain(..))
            .map(|(_, waiter)| waiter)
            .collect()
    }

    /// The next waiter to `grant` a lease to.
    pub fn next(&mut self) -> Option<(Ticket, T)> {
        let firsts = self.callers.iter().enumerate().flat_map(|(index, share)| {
            LANES.into_iter().filter_map(move |lane| {
                Some((
                    share.held,
                    share.waiting[lane as usize].front()?.0,
                    index,
                    lane,
                ))
            })
        });
        let (.., index, lane) = firsts
            .filter(|(.., lane)| self.has_room(*lane))
            .min_by_key(|(held, number, ..)| (*held, *number))?;
        let share = &mut self.callers[index];
        Some((
            (lane, share.id),
            share.waiting[lane as usize].pop_front()?.1,
        ))
    }

    fn share_of(&mut self, id: usize) -> &mut Share<T> {
        let index = self
            .callers
            .iter()
            .position(|share| share.id == id)
            .unwrap_or_else(|| {
                self.callers.reserve_exact(1);
                self.callers.push(Share {
                    id,
                    held: 0,
                    waiting: Default::default(),
                });
                self.callers.len() - 1
            });
        &mut self.callers[index]
    }

    fn forget_the_done(&mut self) {
        self.callers.retain(|share| {
            share.held > 0 || share.waiting.iter().any(|waiting| !waiting.is_empty())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::Lane::*;
    use super::*;

    fn fill(queue: &mut Queue<&str>, ticket: Ticket) -> usize {
        std::iter::from_fn(|| queue.has_room(ticket.0).then(|| queue.grant(ticket))).count()
    }

    #[test]
    fn each_lane_leaves_connections_to_the_quicker_ones() {
        for (cap, expected) in [
            (16, [8, 4, 2, 2]),
            (4, [1, 1, 1, 1]),
            (2, [1, 0, 0, 1]),
            (1, [1, 0, 0, 0]),
        ] {
            let mut queue = Queue::new(cap);
            assert_eq!(
                [Download, Deploy, Read, Control].map(|lane| fill(&mut queue, (lane, 1))),
                expected
            );
        }
        assert_eq!(fill(&mut Queue::new(16), (Read, 1)), 14);
    }

    #[test]
    fn the_caller_who_holds_the_fewest_goes_first_and_is_not_shut_out_of_a_full_queue() {
        let mut queue = Queue::new(16);
        fill(&mut queue, (Read, 1));
        let pushed_out = [(1, "first"), (1, "second"), (1, "third"), (2, "guest")]
            .map(|(caller, name)| queue.enqueue((Read, caller), name, 2).1);
        assert_eq!(
            (pushed_out, queue.next()),
            ([None, None, Some("third"), Some("second")], None)
        );
        queue.release((Read, 1));
        assert_eq!(
            [queue.next(), queue.next()],
            [Some(((Read, 2), "guest")), Some(((Read, 1), "first"))]
        );
    }
}
