//! Pending events, ordered by time and then by insertion.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crashpoint_core::Time;

use super::termination::{Schedule, Trigger};

/// Set in the sequence number of every event that is not immediate, so that those come first.
const NORMAL_PRIORITY: u64 = 1 << 63;

/// A priority queue of events. Cancelled events are removed lazily: the methods that read it take
/// `is_active`, which says whether an event still applies.
pub struct EventQueue<Event> {
    entries: BinaryHeap<Entry<Event>>,
    last_sequence: u64,
}

struct Entry<Event> {
    schedule: Schedule,
    sequence: u64,
    event: Event,
}

impl<Event> Default for EventQueue<Event> {
    fn default() -> Self {
        Self { entries: BinaryHeap::new(), last_sequence: 0 }
    }
}

impl<Event: Copy> EventQueue<Event> {
    /// Schedules an event that the termination rule never skips.
    pub fn push(&mut self, at: Time, event: Event) {
        self.push_with_trigger(at, event, Trigger::OneOff);
    }

    pub fn push_with_trigger(&mut self, at: Time, event: Event, trigger: Trigger) {
        self.insert(Schedule::new(at, trigger), event, NORMAL_PRIORITY);
    }

    /// Schedules an event before all others that are due at `now`.
    pub fn push_immediate(&mut self, now: Time, event: Event, trigger: Trigger) {
        self.insert(Schedule::new(now, trigger), event, 0);
    }

    fn insert(&mut self, schedule: Schedule, event: Event, priority: u64) {
        self.last_sequence += 1;
        self.entries.push(Entry { schedule, sequence: self.last_sequence | priority, event });
    }

    /// Returns the schedule of the earliest active event, and drops the inactive ones before it.
    pub fn peek(&mut self, is_active: impl Fn(Event) -> bool) -> Option<Schedule> {
        while !is_active(self.entries.peek()?.event) {
            self.entries.pop();
        }
        self.entries.peek().map(|entry| entry.schedule)
    }

    /// Removes the event that `peek` found.
    pub fn pop(&mut self) -> Event {
        self.entries.pop().expect("an event was peeked").event
    }

    /// Moves the event that `peek` found to `at`.
    pub fn postpone_first(&mut self, at: Time) {
        self.entries.peek_mut().expect("an event was peeked").schedule.at = at;
    }

    /// Returns the schedules of the active events, in no order.
    pub fn list_schedules(
        &self,
        is_active: impl Fn(Event) -> bool,
    ) -> impl Iterator<Item = Schedule> {
        self.entries.iter().filter(move |entry| is_active(entry.event)).map(|entry| entry.schedule)
    }

    pub fn update_schedules(&mut self, update: impl Fn(&mut Schedule)) {
        let mut entries = std::mem::take(&mut self.entries).into_vec();
        entries.iter_mut().for_each(|entry| update(&mut entry.schedule));
        self.entries = entries.into();
    }
}

impl<Event> Ord for Entry<Event> {
    /// The earliest entry is the greatest, because `BinaryHeap` is a max-heap.
    fn cmp(&self, other: &Self) -> Ordering {
        (other.schedule.at, other.sequence).cmp(&(self.schedule.at, self.sequence))
    }
}

impl<Event> PartialOrd for Entry<Event> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<Event> PartialEq for Entry<Event> {
    fn eq(&self, other: &Self) -> bool {
        self.sequence == other.sequence
    }
}

impl<Event> Eq for Entry<Event> {}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_queue(events: &[(u64, char)]) -> EventQueue<char> {
        let mut queue = EventQueue::default();
        events.iter().for_each(|&(at, event)| queue.push(Time(at), event));
        queue
    }

    fn drain(mut queue: EventQueue<char>) -> String {
        std::iter::from_fn(|| queue.peek(char::is_lowercase).map(|_| queue.pop())).collect()
    }

    #[test]
    fn events_are_ordered_by_time_then_insertion() {
        assert_eq!(drain(make_queue(&[(2, 'c'), (1, 'a'), (2, 'd'), (1, 'b')])), "abcd");
    }

    #[test]
    fn immediate_event_precedes_only_events_of_its_time() {
        let mut queue = make_queue(&[(1, 'a'), (2, 'd')]);
        queue.push_immediate(Time(2), 'b', Trigger::OneOff);
        queue.push_immediate(Time(2), 'c', Trigger::OneOff);
        assert_eq!(drain(queue), "abcd");
    }

    #[test]
    fn inactive_events_are_neither_listed_nor_returned() {
        let queue = make_queue(&[(1, 'A'), (2, 'b'), (3, 'C')]);
        let times = queue.list_schedules(char::is_lowercase).map(|schedule| schedule.at);
        assert_eq!(Vec::from_iter(times), [Time(2)]);
        assert_eq!(drain(queue), "b");
    }

    #[test]
    fn postponed_event_keeps_its_due_time() {
        let mut queue = make_queue(&[(1, 'a'), (2, 'b')]);
        queue.postpone_first(Time(5));
        assert_eq!(queue.peek(|_| true).unwrap().at, Time(2));
        queue.update_schedules(|schedule| schedule.at = schedule.due_at);
        assert_eq!(drain(queue), "ab");
    }
}
