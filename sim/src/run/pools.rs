//! The limit on the connections of an incarnation's pool for one database.

use std::collections::VecDeque;

use crashpoint_engine::{TaskId, WaitId};

/// The default of sqlx, bb8, r2d2 and HikariCP.
pub(super) const DEFAULT_POOL_SIZE: usize = 10;

/// A FIFO semaphore. The first `size` claims hold a connection.
pub(crate) struct ConnectionPool {
    size: usize,
    claims: VecDeque<Claim>,
    last_id: u64,
}

struct Claim {
    id: u64,
    task: Option<TaskId>,
    wait: Option<WaitId>,
}

impl ConnectionPool {
    pub(super) fn new(size: usize) -> Self {
        Self { size, claims: VecDeque::new(), last_id: 0 }
    }

    pub fn is_held_by(&self, task: Option<TaskId>) -> bool {
        self.claims.iter().take(self.size).any(|claim| claim.task == task)
    }

    /// Queues a claim. Returns its id, and whether it is granted.
    pub fn add_claim(&mut self, task: Option<TaskId>) -> (u64, bool) {
        self.last_id += 1;
        self.claims.push_back(Claim { id: self.last_id, task, wait: None });
        (self.last_id, self.claims.len() <= self.size)
    }

    /// Attaches `wait` to the claim `id`. Returns whether the claim is granted already.
    pub fn set_wait(&mut self, id: u64, wait: WaitId) -> bool {
        let index = self.find_claim(id);
        self.claims[index].wait = Some(wait);
        index < self.size
    }

    /// Removes the claim `id`. Returns the wait of the claim that is granted as a result.
    pub fn release_claim(&mut self, id: u64) -> Option<WaitId> {
        self.claims.remove(self.find_claim(id));
        self.claims.get_mut(self.size - 1)?.wait.take()
    }

    fn find_claim(&self, id: u64) -> usize {
        self.claims.partition_point(|claim| claim.id < id)
    }
}
