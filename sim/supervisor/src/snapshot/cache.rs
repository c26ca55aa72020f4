//! Keeps the snapshots of the start-ups that may recur.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Snapshot;

/// Beyond this size, snapshots that have never been restored are dropped, and no more are captured.
const MAX_TOTAL_BYTES: usize = 1 << 30;

/// A hash of everything that determines a start-up.
pub type SnapshotKey = u64;

enum Entry {
    Unsupported,
    Captured { snapshot: Rc<Snapshot>, is_used: bool },
}

/// What to do for a start-up.
pub enum Lookup {
    Execute,
    Capture,
    Restore(Rc<Snapshot>),
}

/// The snapshots of one sandbox.
#[derive(Default)]
pub struct SnapshotCache {
    /// Whether a start-up that has no snapshot is captured.
    pub allows_capture: bool,
    /// Whether a start-up that has a snapshot is restored.
    pub allows_restore: bool,
    entries: BTreeMap<SnapshotKey, Entry>,
    byte_count: usize,
    usage: SnapshotUsage,
}

/// What a [`SnapshotCache`] has done.
#[derive(Default)]
pub struct SnapshotUsage {
    /// The number of start-ups that snapshots have replaced.
    pub restored_count: usize,
    /// The snapshots that were captured.
    pub captured_keys: Vec<SnapshotKey>,
    /// The snapshots that were restored for the first time.
    pub first_used_keys: Vec<SnapshotKey>,
    /// One of them could not be restored, which has ended its run.
    pub has_restore_error: bool,
    /// The reason for each start-up that could not be captured.
    pub rejections: Vec<String>,
}

impl SnapshotCache {
    /// Returns the usage since the previous call.
    pub fn take_usage(&mut self) -> SnapshotUsage {
        std::mem::take(&mut self.usage)
    }

    pub(crate) fn look_up(&mut self, key: SnapshotKey) -> Lookup {
        match self.entries.get_mut(&key) {
            Some(Entry::Captured { snapshot, is_used }) if self.allows_restore => {
                if !std::mem::replace(is_used, true) {
                    self.usage.first_used_keys.push(key);
                }
                self.usage.restored_count += 1;
                Lookup::Restore(Rc::clone(snapshot))
            }
            Some(_) => Lookup::Execute,
            None => match self.allows_capture && self.make_room() {
                true => Lookup::Capture,
                false => Lookup::Execute,
            },
        }
    }

    /// Returns whether the cache is below its limit, after it has dropped unused snapshots if necessary.
    fn make_room(&mut self) -> bool {
        if self.byte_count >= MAX_TOTAL_BYTES {
            self.entries.retain(|_, entry| match entry {
                Entry::Captured { snapshot, is_used: false } => {
                    self.byte_count -= snapshot.get_byte_count();
                    false
                }
                _ => true,
            });
        }
        self.byte_count < MAX_TOTAL_BYTES
    }

    pub(crate) fn record_restore_error(&mut self) {
        self.usage.has_restore_error = true;
    }

    pub(crate) fn insert(&mut self, key: SnapshotKey, capture: std::io::Result<Snapshot>) {
        let entry = match capture {
            Ok(snapshot) => {
                self.byte_count += snapshot.get_byte_count();
                self.usage.captured_keys.push(key);
                Entry::Captured { snapshot: Rc::new(snapshot), is_used: false }
            }
            Err(error) => {
                self.usage.rejections.push(error.to_string());
                Entry::Unsupported
            }
        };
        self.entries.insert(key, entry);
    }
}
