//! Bounds a server's connections by dropping the oldest, never by turning away the newest.
//!
//! A server that stopped accepting when full would let a few idle sockets fail its probes.
//! Connections that have yet to send a request are counted apart from those being answered, so
//! neither kind can crowd out the other.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::oneshot;

/// The most connections that one server holds: half waiting for a request, half being answered.
pub const MAX_CONNECTIONS: usize = 256;

/// By order of arrival. Dropping a sender ends its connection.
type Queue = BTreeMap<u64, oneshot::Sender<()>>;

#[derive(Default)]
struct Table {
    arrivals: u64,
    waiting: Queue,
    answering: Queue,
}

fn enqueue(queue: &mut Queue, id: u64, keep: oneshot::Sender<()>) {
    if queue.len() >= MAX_CONNECTIONS / 2 {
        queue.pop_first();
    }
    queue.insert(id, keep);
}

#[derive(Clone, Default)]
pub struct Slots(Arc<Mutex<Table>>);

impl Slots {
    /// Makes room for a connection. The receiver resolves when it has to give way in turn.
    pub fn admit(&self) -> (Slot, oneshot::Receiver<()>) {
        let (keep, displaced) = oneshot::channel();
        let mut table = self.table();
        table.arrivals += 1;
        let id = table.arrivals;
        enqueue(&mut table.waiting, id, keep);
        (
            Slot {
                slots: self.clone(),
                id,
                unhurried: AtomicBool::new(false),
            },
            displaced,
        )
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Slot {
    slots: Slots,
    id: u64,
    unhurried: AtomicBool,
}

impl Slot {
    pub fn request_arrived(&self) {
        let mut table = self.slots.table();
        if let Some(keep) = table.waiting.remove(&self.id) {
            enqueue(&mut table.answering, self.id, keep);
        }
    }

    /// While set, the deadline for the answer does not run.
    pub fn set_unhurried(&self, unhurried: bool) {
        self.unhurried.store(unhurried, Ordering::Relaxed);
    }

    pub fn is_unhurried(&self) -> bool {
        self.unhurried.load(Ordering::Relaxed)
    }

    pub fn is_waiting(&self) -> bool {
        self.slots.table().waiting.contains_key(&self.id)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut table = self.slots.table();
        table.waiting.remove(&self.id);
        table.answering.remove(&self.id);
    }
}
