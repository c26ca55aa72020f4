//! Starts worker processes, and lends one to each thread of a search.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crashpoint_engine::RunError;
use crashpoint_search::Heartbeat;

use crate::job::{Job, WORKER_ARGUMENT, encode_line};

/// How often a thread that waits for its worker reports to the search's watchdog. The worker has a
/// watchdog of its own, which can name the program that is stuck.
const HEARTBEAT_PERIOD: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
enum WorkerError {
    #[error("Cannot start a worker process: {0}.")]
    NotStarted(io::Error),
    #[error("A worker process ended unexpectedly. It may have run out of memory.")]
    Exited,
}

/// Returns the command of a worker. `argument` is its index, or `PROBE_ARGUMENT`.
pub fn make_worker_command(argument: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([WORKER_ARGUMENT, argument]);
    // Ctrl-C must reach only the search, which then reports what it has covered.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    Ok(command)
}

struct Worker {
    process: Child,
    input: ChildStdin,
    lines: Receiver<String>,
}

impl Worker {
    fn start(index: usize, config_line: &str) -> io::Result<Self> {
        let mut command = make_worker_command(&index.to_string())?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let ((process_sender, process_receiver), (line_sender, lines)) = (channel(), channel());
        // The kernel kills a worker when the thread that started it exits, so that is the one that reads.
        thread::Builder::new().spawn(move || {
            let mut process = command.spawn();
            let output = process.as_mut().ok().and_then(|process| process.stdout.take());
            let _ = process_sender.send(process);
            for line in output.into_iter().flat_map(|output| BufReader::new(output).lines()) {
                let Ok(line) = line else { return };
                let _ = line_sender.send(line);
            }
        })?;
        let mut process = process_receiver.recv().map_err(io::Error::other)??;
        let input = process.stdin.take().expect("stdin is piped");
        let mut worker = Self { process, input, lines };
        worker.input.write_all(config_line.as_bytes())?;
        Ok(worker)
    }

    fn execute(&mut self, job_line: &str, heartbeat: &Heartbeat) -> Result<String, RunError> {
        let exited = || RunError::from_backend(WorkerError::Exited);
        self.input.write_all(job_line.as_bytes()).map_err(|_| exited())?;
        while heartbeat.record_step() {
            match self.lines.recv_timeout(HEARTBEAT_PERIOD) {
                Ok(line) => return Ok(line),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(exited()),
            }
        }
        Err(RunError::Abandoned)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub struct WorkerPool {
    config_line: String,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    /// The most recently used is last.
    idle_workers: Vec<Worker>,
    started_count: usize,
}

impl WorkerPool {
    pub fn new(config_line: String) -> Self {
        Self { config_line, state: Mutex::default() }
    }

    fn lock_state(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start_worker(&self, state: &mut PoolState) -> io::Result<Worker> {
        state.started_count += 1;
        // The index chooses the core, so several searches on one machine start at different ones.
        Worker::start(std::process::id() as usize + state.started_count, &self.config_line)
    }

    /// Starts workers until there have been `count`, so that their setups run in parallel.
    pub fn start_workers(&self, count: usize) {
        let mut state = self.lock_state();
        while state.started_count < count {
            // The first job that needs a worker reports the error.
            let Ok(worker) = self.start_worker(&mut state) else { return };
            state.idle_workers.insert(0, worker);
        }
    }

    /// Returns a worker's answer to `job`.
    pub fn execute(&self, job: &Job, heartbeat: &Heartbeat) -> Result<String, RunError> {
        let mut state = self.lock_state();
        let worker = state.idle_workers.pop().map_or_else(|| self.start_worker(&mut state), Ok);
        drop(state);
        let mut worker =
            worker.map_err(|cause| RunError::from_backend(WorkerError::NotStarted(cause)))?;
        let line = worker.execute(&encode_line(job), heartbeat)?;
        self.lock_state().idle_workers.push(worker);
        Ok(line)
    }
}
