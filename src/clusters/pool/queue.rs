//! The requests that wait for one of a cluster's connections. No IO and no clock.
//!
//! Among the waiters whose lane has room, the sender who holds the fewest connections goes first,
//! and among the callers whom one sender names, the one who holds the fewest.

use std::collections::{HashMap, VecDeque};

use super::lanes::{Lanes, Ticket};

pub struct Queue<T> {
    /// None is empty.
    lines: Vec<Line<T>>,
    arrivals: u64,
}

/// One caller's waiters in one lane, in order of arrival.
struct Line<T> {
    ticket: Ticket,
    waiters: VecDeque<Waiter<T>>,
}

struct Waiter<T> {
    number: u64,
    value: T,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self {
            lines: Vec::new(),
            arrivals: 0,
        }
    }

    pub fn queued(&self) -> usize {
        self.lines.iter().map(|line| line.waiters.len()).sum()
    }

    /// Of those who wait.
    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.lines.iter().map(|line| line.ticket)
    }

    /// Gives the waiter's number.
    pub fn push(&mut self, ticket: Ticket, value: T) -> u64 {
        self.arrivals += 1;
        let number = self.arrivals;
        let index = self.index_of(ticket).unwrap_or_else(|| {
            let waiters = VecDeque::new();
            self.lines.push(Line { ticket, waiters });
            self.lines.len() - 1
        });
        self.lines[index]
            .waiters
            .push_back(Waiter { number, value });
        number
    }

    /// If the newcomer's lane has more than `max_queue` waiters, removes the newest of the caller
    /// with the most, among those of the sender with the most. In a tie the newcomer loses.
    pub fn shed(&mut self, newcomer: Ticket, max_queue: usize) -> Option<T> {
        let in_lane = || {
            let lines = self.lines.iter();
            lines.filter(|line| line.ticket.lane == newcomer.lane)
        };
        if in_lane().map(|line| line.waiters.len()).sum::<usize>() <= max_queue {
            return None;
        }
        let mut by_sender = HashMap::<_, usize>::new();
        for line in in_lane() {
            *by_sender.entry(line.ticket.caller.sender).or_default() += line.waiters.len();
        }
        let longest = in_lane().max_by_key(|line| {
            let sender = line.ticket.caller.sender;
            (
                by_sender[&sender],
                sender == newcomer.caller.sender,
                line.waiters.len(),
                line.ticket == newcomer,
            )
        })?;
        self.take_from(longest.ticket, VecDeque::pop_back)
    }

    pub fn remove(&mut self, ticket: Ticket, number: u64) -> Option<T> {
        self.take_from(ticket, |waiters| {
            let position = waiters.binary_search_by_key(&number, |waiter| waiter.number);
            waiters.remove(position.ok()?)
        })
    }

    pub fn clear(&mut self) {
        self.lines.clear();
    }

    /// The next waiter to grant a connection to.
    pub fn next(&mut self, lanes: &Lanes) -> Option<(Ticket, T)> {
        let with_room = self.lines.iter().filter(|line| lanes.has_room(line.ticket));
        let first = with_room.min_by_key(|line| {
            let arrival = line.waiters.front().map(|waiter| waiter.number);
            (lanes.load_of(line.ticket.caller), arrival)
        })?;
        let ticket = first.ticket;
        Some((ticket, self.take_from(ticket, VecDeque::pop_front)?))
    }

    fn take_from(
        &mut self,
        ticket: Ticket,
        take: impl FnOnce(&mut VecDeque<Waiter<T>>) -> Option<Waiter<T>>,
    ) -> Option<T> {
        let index = self.index_of(ticket)?;
        let waiter = take(&mut self.lines[index].waiters)?;
        if self.lines[index].waiters.is_empty() {
            self.lines.swap_remove(index);
        }
        Some(waiter.value)
    }

    fn index_of(&self, ticket: Ticket) -> Option<usize> {
        self.lines.iter().position(|line| line.ticket == ticket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clusters::pool::lanes::Lane::Read;
    use crate::clusters::pool::lanes::tests::{through_hub, ticket};

    /// Gives whoever has no place among two.
    fn enqueue<T>(queue: &mut Queue<T>, ticket: Ticket, value: T) -> Option<T> {
        queue.push(ticket, value);
        queue.shed(ticket, 2)
    }

    #[test]
    fn the_caller_who_holds_the_fewest_goes_first_and_is_not_shut_out_of_a_full_queue() {
        for (busy, guest) in [
            (ticket(Read, 1), ticket(Read, 2)),
            (through_hub(Read, 1), through_hub(Read, 2)),
        ] {
            let mut lanes = Lanes::new(16);
            lanes.grant(busy);
            let mut queue = Queue::new();
            assert_eq!(enqueue(&mut queue, busy, "first"), None);
            assert_eq!(enqueue(&mut queue, busy, "second"), None);
            assert_eq!(enqueue(&mut queue, busy, "third"), Some("third"));
            assert_eq!(enqueue(&mut queue, guest, "guest"), Some("second"));
            assert_eq!(queue.next(&lanes), Some((guest, "guest")));
            assert_eq!(queue.next(&lanes), Some((busy, "first")));
            assert_eq!(queue.next(&lanes), None);
        }
    }

    #[test]
    fn more_names_win_a_sender_neither_more_places_nor_an_earlier_turn() {
        let mut lanes = Lanes::new(16);
        lanes.grant(through_hub(Read, 0));
        let mut queue = Queue::new();
        enqueue(&mut queue, through_hub(Read, 1), "hub");
        enqueue(&mut queue, ticket(Read, 1), "local");
        let refused = enqueue(&mut queue, through_hub(Read, 2), "new name");
        assert_eq!(refused, Some("new name"));
        assert_eq!(queue.next(&lanes), Some((ticket(Read, 1), "local")));
    }
}
