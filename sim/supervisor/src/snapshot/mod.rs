//! Captures a process tree at the end of its start-up, and rebuilds it on another host.
//!
//! A restored process executes the original program file, and then the supervisor replaces its memory,
//! descriptors and threads through system calls that it injects. A tree with state that is not
//! understood, such as an open connection or a pending signal, has no snapshot.

mod backing;
mod cache;
mod descriptors;
mod files;
mod injector;
mod mappings;
mod process;
mod sockets;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use nix::unistd::Pid;
use rand_xoshiro::SplitMix64;

use crate::arch::Registers;
use crate::procfs;
use crate::state::{Destination, State, TreeId};
use backing::Backings;
use descriptors::Descriptions;
use injector::Injector;
use process::ProcessImage;

pub use backing::OutputFile;
pub use cache::{Lookup, SnapshotCache, SnapshotKey, SnapshotUsage};
pub use files::FileListing;

/// Returns the error for a tree that has `feature`, which a snapshot cannot hold.
fn make_unsupported(feature: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, format!("a snapshot cannot hold {feature}"))
}

/// Fails with [`make_unsupported`] if `has_feature`.
fn reject_if(has_feature: bool, feature: &str) -> io::Result<()> {
    if has_feature { Err(make_unsupported(feature)) } else { Ok(()) }
}

/// A tree whose threads are all about to repeat a system call.
pub struct Snapshot {
    /// Each parent precedes its children.
    processes: Vec<ProcessImage>,
    descriptions: Descriptions,
    backings: Backings,
    /// The host's files before and after the start-up.
    files: [FileListing; 2],
    rng: SplitMix64,
    destinations: BTreeSet<Destination>,
    ports: BTreeSet<u16>,
    connect_count: u64,
    last_pid: Pid,
    cycle_count: u64,
    trace_hash: u64,
}

impl Snapshot {
    /// Captures `tree`, from inside its host. `registers` are those with which each thread will continue.
    /// It overwrites the threads' actual registers, even if it fails.
    pub fn capture(
        state: &mut State,
        tree: TreeId,
        registers: &BTreeMap<Pid, Registers>,
        output: OutputFile,
        files: [FileListing; 2],
    ) -> io::Result<Self> {
        reject_if(state.timers.values().any(|timer| timer.tree == tree), "a timer")?;
        reject_if(
            state.trees[tree.0].exit_status.is_some(),
            "a tree whose first process has exited",
        )?;
        let (mut backings, mut descriptions) = (Backings::new(output), Descriptions::default());
        let mut processes = Vec::new();
        for pid in state.list_processes(tree) {
            let image =
                ProcessImage::capture(state, pid, registers, &mut descriptions, &mut backings)?;
            image.validate_ancestry(&processes)?;
            processes.push(image);
        }
        descriptions.finish_capture()?;
        let source = &state.trees[tree.0];
        Ok(Self {
            processes,
            descriptions,
            backings,
            files,
            rng: source.rng.clone(),
            destinations: source.destinations.clone(),
            ports: source.ports.clone(),
            connect_count: source.connect_count,
            last_pid: procfs::read_last_pid()?,
            cycle_count: state.cycle_count,
            trace_hash: state.trace_hash,
        })
    }

    /// Turns `tree`, whose only process has not run yet, into the captured one. It must be called inside
    /// the tree's host. Returns the registers with which each thread must continue.
    pub fn restore(&self, state: &mut State, tree: TreeId) -> io::Result<BTreeMap<Pid, Registers>> {
        self.files[1].apply_changes(&self.files[0])?;
        let first_spare =
            self.processes.iter().map(ProcessImage::get_descriptor_limit).max().unwrap_or(0);
        let mut root = Injector::attach(state, self.processes[0].pid)?;
        let backings = self.backings.restore(&mut root, first_spare)?;
        let descriptions = self.descriptions.restore(&mut root, &backings, first_spare)?;
        // Every process is forked while its parent is still small, and inherits all of those descriptors.
        for process in &self.processes[1..] {
            process.fork_from_parent(state, tree)?;
        }
        let mut registers = BTreeMap::new();
        for process in &self.processes {
            process.restore(state, &backings, &descriptions, &mut registers)?;
        }
        state.set_last_pid(self.last_pid)?;
        (state.cycle_count, state.trace_hash) = (self.cycle_count, self.trace_hash);
        let target = &mut state.trees[tree.0];
        (target.rng, target.connect_count) = (self.rng.clone(), self.connect_count);
        (target.destinations, target.ports) = (self.destinations.clone(), self.ports.clone());
        Ok(registers)
    }

    fn get_byte_count(&self) -> usize {
        self.processes.iter().map(ProcessImage::get_byte_count).sum::<usize>()
            + self.backings.get_byte_count()
    }
}
