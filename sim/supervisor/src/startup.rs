//! The start-up of a tree: it runs alone, at one instant, until it blocks or is about to connect.
//!
//! Nothing outside of the tree and its host's files affects that, so a snapshot can stand in for it.
//! Either way it ends with each thread about to repeat the call in which it was blocked.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::take;

use nix::unistd::Pid;

use crate::arch::Registers;
use crate::error::{Context, Result};
use crate::host::Host;
use crate::scheduler;
use crate::snapshot::{FileListing, Lookup, OutputFile, Snapshot, SnapshotCache};
use crate::state::{State, Thread, TreeId, WaitKind};

/// Runs or restores the start-up of `tree`.
pub fn start_tree(
    state: &mut State,
    tree: TreeId,
    host: &Host,
    cache: Option<&mut SnapshotCache>,
) -> Result<()> {
    let paused: Vec<_> = state.trees.iter().map(|other| other.is_paused).collect();
    (0..).zip(&mut state.trees).for_each(|(index, other)| other.is_paused = index != tree.0);
    let (cycle_count, trace_hash) = (take(&mut state.cycle_count), take(&mut state.trace_hash));
    let has_long_slices = state.trees[tree.0].has_long_slices;
    (state.starting_tree, state.trees[tree.0].has_long_slices) = (Some(tree), true);

    let registers = execute_or_restore(state, tree, host, cache);

    state.trees.iter_mut().zip(paused).for_each(|(other, is_paused)| other.is_paused = is_paused);
    state.cycle_count = cycle_count.max(state.cycle_count);
    state.trace_hash ^= trace_hash.rotate_left(1);
    (state.starting_tree, state.trees[tree.0].has_long_slices) = (None, has_long_slices);
    state.trees[tree.0].switch_count = 1;
    for (tid, registers) in registers? {
        registers.write(tid).context("restart a system call")?;
        let pid = state.threads[&tid].pid;
        state.threads.insert(tid, Thread::new(pid, tree));
        state.get_process(tid).published_time = None;
        state.run_queue.retain(|other| *other != tid);
        state.run_queue.push_back(tid);
    }
    Ok(())
}

/// Returns the registers with which the blocked threads repeat their calls.
fn execute_or_restore(
    state: &mut State,
    tree: TreeId,
    host: &Host,
    cache: Option<&mut SnapshotCache>,
) -> Result<BTreeMap<Pid, Registers>> {
    let source = &state.trees[tree.0];
    let inputs = cache.and_then(|cache| {
        Some((cache, OutputFile::identify(source.root).ok()?, FileListing::read(host).ok()?))
    });
    let Some((cache, output, files)) = inputs else { return execute_startup(state, tree) };
    let mut hasher = DefaultHasher::new();
    (source.command_hash, source.root, source.clock_offset, state.now, &state.shared_ports, &files)
        .hash(&mut hasher);
    let (key, timerfd_count) = (hasher.finish(), state.timerfd_count);
    match cache.look_up(key) {
        Lookup::Execute => execute_startup(state, tree),
        Lookup::Restore(snapshot) => {
            let registers = host.enter(|| snapshot.restore(state, tree))?;
            registers.inspect_err(|_| cache.record_restore_error()).context("restore a snapshot")
        }
        Lookup::Capture => {
            let registers = execute_startup(state, tree)?;
            let is_blocked = state
                .threads
                .iter()
                .all(|(tid, thread)| thread.tree != tree || registers.contains_key(tid));
            let capture = if !is_blocked || timerfd_count != state.timerfd_count {
                Err(std::io::Error::other("the start-up has not blocked, or has set a timerfd"))
            } else {
                host.enter(|| {
                    Snapshot::capture(
                        state,
                        tree,
                        &registers,
                        output,
                        [files, FileListing::read(host)?],
                    )
                })?
            };
            cache.insert(key, capture);
            Ok(registers)
        }
    }
}

fn execute_startup(state: &mut State, tree: TreeId) -> Result<BTreeMap<Pid, Registers>> {
    scheduler::run_until_blocked(state)?;
    let can_repeat = |thread: &Thread| {
        let kind = thread.wait.as_ref().map(|wait| &wait.kind);
        thread.tree == tree
            && matches!(
                kind,
                Some(WaitKind::Sleep(_) | WaitKind::Futex(_) | WaitKind::Io(_) | WaitKind::Startup)
            )
    };
    let tids = state.threads.iter().filter(|(_, thread)| can_repeat(thread)).map(|(tid, _)| *tid);
    tids.map(|tid| {
        Ok((tid, Registers::read(tid).context("read a thread's registers")?.with_repeated_call()))
    })
    .collect()
}
