//! The main loop of a run: let the processes run until they block, pass what they have sent to the
//! engine, and advance to the next event or timer.

use std::time::Duration;

use crashpoint_core::model::Message;
use crashpoint_core::{CallId, IncarnationId, Name, Time};
use crashpoint_engine::operations::{calls, results, scheduler, setup, timers};
use crashpoint_engine::{
    Command, Engine, NodeSpec, ReplicaId, RunError, RunRequest, RunResult, ServiceSpec, TaskId,
    TraceLevel,
};
use crashpoint_models::api::{Api, METHODS};
use crashpoint_supervisor::{Sandbox, SnapshotCache};

use super::brokers::add_broker;
use super::checkers::build_checkers;
use super::databases::add_database;
use super::environment::Environment;
use super::error::{Error, Result};
use super::http_session::{SEGMENT_ROUTE, Segment};
use super::machine::Machine;
use super::output_notice::explain_interruption;
use super::process::Process;
use super::replica::Replica;
use super::requests::RequestSender;
use super::server_process::create_endpoint;
use super::service::Service;
use super::tunnels::{connect_silent_sessions, send_segment};
use crate::config::REQUEST_SENDER;

/// Once every port accepts connections, the workload waits at most this long for the programs to be idle.
const MAX_WORKLOAD_DELAY: Duration = Duration::from_secs(1);
/// A jump passes both the end of a long poll and the client's timeout for it. So the programs stay paused
/// for this long after a jump, while the services' responses reach them.
const MAX_CATCH_UP_DURATION: Duration = Duration::from_millis(5);
/// A step takes tens of microseconds or more, so a run that never terminates stops within minutes.
const MAX_STEPS: u64 = 1_000_000;

/// Executes one run.
pub fn execute_run(
    sandbox: &mut Sandbox,
    environment: &Environment,
    request: &RunRequest<'_>,
    snapshots: Option<&mut SnapshotCache>,
) -> RunResult {
    let mut driver = match Driver::start(sandbox, environment, request, snapshots) {
        Ok(driver) => driver,
        Err(error) => return RunResult::from_error(error.into()),
    };
    if let Err(error) = driver.run(|_| false) {
        driver.engine.stop(error.into());
    }
    driver
        .replicas
        .iter()
        .for_each(|replica| replica.report_destinations(&driver.machine, &mut driver.engine));
    let mut result = results::finish_run(driver.engine, Vec::new());
    if let Some(trace) = &mut result.trace {
        trace.output = driver.machine.finish_output();
        explain_interruption(&mut trace.output, &result.idle);
    }
    result
}

enum Workload {
    /// It waits for the programs. The field is when they all first accepted connections.
    Pending(Option<Time>),
    Started,
}

pub struct Driver<'a> {
    environment: &'a Environment,
    pub engine: Engine,
    machine: Machine<'a>,
    /// In the order of `Config::list_services`.
    services: Vec<Box<dyn Service + 'a>>,
    /// In the order of the engine's ids. The sender of requests has the next id.
    replicas: Vec<Replica<'a>>,
    sender: Option<RequestSender<'a>>,
    workload: Workload,
    has_checkers: bool,
}

impl<'a> Driver<'a> {
    pub fn start(
        sandbox: &'a mut Sandbox,
        environment: &'a Environment,
        request: &RunRequest<'_>,
        snapshots: Option<&'a mut SnapshotCache>,
    ) -> Result<Self> {
        let config = &environment.config;
        let names = config
            .programs
            .iter()
            .flat_map(|program| program.list_replica_names().map(move |name| (program, name)));
        let replicas = names
            .map(|(program, name)| Replica::create(sandbox, environment, program, name))
            .collect::<Result<Vec<_>>>()?;
        let endpoints = config
            .databases
            .iter()
            .map(|database| create_endpoint(sandbox, database))
            .collect::<Result<Vec<_>>>()?;

        let (mut machine, mut engine, mut services) =
            (Machine::new(sandbox)?, Engine::new(request, true), Vec::new());
        machine.snapshots = snapshots;
        machine.output = (request.trace_level == TraceLevel::Full).then(Vec::new);
        for address in replicas.iter().flat_map(|replica| replica.listeners.list_addresses()) {
            machine.supervisor.share_port(address.port());
        }
        for (database, endpoint) in config.databases.iter().zip(endpoints) {
            services.push(add_database(&mut machine, &mut engine, config, database, endpoint)?);
        }
        machine.start_clock();
        config.leases.iter().for_each(|duration| timers::declare_lease(&mut engine, *duration));
        for broker in &config.brokers {
            let template = environment
                .templates
                .iter()
                .find(|entry| entry.0 == broker.name)
                .map(|entry| &entry.1);
            services.push(add_broker(&mut engine, broker, template));
        }
        config.apis.iter().for_each(|api| {
            setup::add_service(
                &mut engine,
                ServiceSpec::new(api.name, Api::new(api.settings.clone())),
            )
        });
        for program in &config.programs {
            let routes = METHODS
                .map(Name::new)
                .into_iter()
                .chain([SEGMENT_ROUTE])
                .filter(|_| program.port.is_some());
            let spec = NodeSpec {
                replica_count: program.replica_count,
                routes: routes.collect(),
                // The restarts of many runs then have one snapshot.
                has_aligned_restarts: true,
                ..NodeSpec::new(program.name, program.is_client)
            };
            setup::add_node(&mut engine, &spec);
            setup::enable_exchanges(&mut engine, program.name);
        }
        if !config.requests.is_empty() {
            setup::add_node(&mut engine, &NodeSpec::new(REQUEST_SENDER, true));
        }
        let workload = Workload::Pending(None);
        Ok(Self {
            environment,
            engine,
            machine,
            services,
            replicas,
            sender: None,
            workload,
            has_checkers: false,
        })
    }

    /// Runs until the clients have exited and their connections have closed.
    pub fn run_setup(&mut self) -> Result<()> {
        self.run(|driver| {
            driver.replicas.iter().all(|replica| replica.process.is_none())
                && scheduler::is_quiet(&mut driver.engine)
        })?;
        self.engine.get_error().cloned().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Runs until the termination rule ends the run, or until `is_done` once the workload has started.
    fn run(&mut self, is_done: impl Fn(&mut Self) -> bool) -> Result<()> {
        let mut catch_up_end = None;
        for _ in 0..MAX_STEPS {
            if !self.engine.has_stopped() && self.poll()? {
                continue;
            }
            if let Some(end) = catch_up_end {
                if scheduler::execute_event_due_by(&mut self.engine, end) {
                    self.machine.advance_to(self.engine.state().now());
                } else {
                    catch_up_end = None;
                    self.set_programs_paused(false);
                }
                continue;
            }
            if matches!(self.workload, Workload::Started) && is_done(self) {
                return Ok(());
            }
            let mut timers = self.machine.list_timers();
            self.services.iter().for_each(|service| service.list_timers(&self.engine, &mut timers));
            let next_deadline = timers.iter().map(|timer| timer.deadline).min();
            scheduler::list_external_timers(&mut self.engine, timers);
            let Some(advance) = scheduler::plan_advance(&mut self.engine) else {
                return self.finish();
            };
            // Planning injects the faults of idle callers, which must take effect before time passes.
            if !self.engine.commands.is_empty()
                || self.services.iter().any(|service| service.has_crashed())
            {
                continue;
            }
            match next_deadline.filter(|deadline| *deadline <= advance.until) {
                Some(deadline) => {
                    self.machine.advance_to(deadline.max(advance.jump_to.unwrap_or_default()));
                    scheduler::handle_external_timer(&mut self.engine, self.machine.get_time());
                    if self.machine.get_time() > deadline && advance.jump_to.is_some() {
                        catch_up_end = Some(self.machine.get_time() + MAX_CATCH_UP_DURATION);
                        self.set_programs_paused(true);
                    }
                }
                None => {
                    scheduler::finish_advance(&mut self.engine, advance);
                    self.machine.advance_to(self.engine.state().now());
                }
            }
        }
        Err(RunError::LimitExceeded { limit: format!("{MAX_STEPS} steps") }.into())
    }

    /// A program that a fault has paused stays paused.
    fn set_programs_paused(&mut self, is_paused: bool) {
        for process in self.replicas.iter().flat_map(|replica| &replica.process) {
            self.machine
                .supervisor
                .set_paused(process.tree, is_paused || self.engine.is_paused(process.incarnation));
        }
    }

    /// Lets everything run that can without time passing. Returns whether anything did.
    fn poll(&mut self) -> Result<bool> {
        self.start_checkers(false)?;
        while !self.engine.commands.is_empty() {
            std::mem::take(&mut self.engine.commands)
                .into_iter()
                .try_for_each(|command| self.execute_command(command))?;
        }
        let Self { engine, machine, services, replicas, .. } = self;
        services
            .iter_mut()
            .filter(|service| service.has_crashed())
            .try_for_each(|service| service.restart(machine))?;
        machine.run_until_blocked()?;
        let mut has_progress = false;
        for service in services.iter_mut() {
            has_progress |= service.poll(machine, engine)?;
        }
        for replica in replicas.iter_mut() {
            has_progress |= replica.poll(machine, engine, services)?;
        }
        has_progress |= self.sender.as_mut().is_some_and(|sender| sender.poll(engine));
        if has_progress || !engine.commands.is_empty() {
            return Ok(true);
        }
        // These need everything that the processes have sent to have been read.
        for replica in replicas.iter_mut() {
            has_progress |=
                replica.check_exit(machine, engine, matches!(self.workload, Workload::Started))?;
        }
        Ok(has_progress || connect_silent_sessions(&mut self.replicas)? || self.start_workload()?)
    }

    /// Starts the invariants once their queries succeed, since a program may create its own tables. With
    /// `is_required`, it starts them in any case, so that they report their errors.
    fn start_checkers(&mut self, is_required: bool) -> Result<()> {
        if !self.has_checkers
            && (is_required || self.services.iter().all(|service| service.is_readable()))
        {
            self.has_checkers = true;
            setup::start_checkers(&mut self.engine, build_checkers(&self.environment.config)?);
        }
        Ok(())
    }

    fn start_workload(&mut self) -> Result<bool> {
        let Workload::Pending(ready_at) = &mut self.workload else { return Ok(false) };
        let mut programs = self.replicas.iter().filter(|replica| !replica.config.is_client);
        if ready_at.is_none()
            && !programs.clone().all(|replica| replica.is_listening(&self.machine))
        {
            return Ok(false);
        }
        let now = self.engine.state().now();
        let is_busy = self.machine.is_busy()
            || programs.any(|replica| replica.process.as_ref().is_some_and(Process::is_waiting));
        if now - *ready_at.get_or_insert(now) < MAX_WORKLOAD_DELAY && is_busy {
            return Ok(false);
        }
        self.workload = Workload::Started;
        for (index, replica) in
            self.replicas.iter_mut().enumerate().filter(|(_, replica)| replica.config.is_client)
        {
            replica.start(
                &mut self.machine,
                &mut self.engine,
                self.environment,
                ReplicaId(index),
            )?;
        }
        let (requests, id) = (&self.environment.config.requests, ReplicaId(self.replicas.len()));
        self.sender =
            (!requests.is_empty()).then(|| RequestSender::start(&mut self.engine, id, requests));
        Ok(true)
    }

    fn find_replica(&self, incarnation: IncarnationId) -> Option<usize> {
        self.replicas.iter().position(|replica| {
            replica.process.as_ref().is_some_and(|process| process.incarnation == incarnation)
        })
    }

    fn start_handler(
        &mut self,
        incarnation: IncarnationId,
        task: TaskId,
        call: CallId,
        request: Box<dyn Message>,
    ) -> Result<()> {
        let Some(index) = self.find_replica(incarnation) else { return Ok(()) };
        if request.downcast_ref::<Segment>().is_none() {
            return self.replicas[index].start_handler(
                &mut self.engine,
                task,
                call,
                request.into_concrete(),
            );
        }
        let segment: Segment = request.into_concrete();
        let acknowledgement = Segment { tunnel_id: segment.tunnel_id, bytes: Vec::new() };
        send_segment(&mut self.replicas, Some(index), segment)?;
        calls::respond(&mut self.engine, call, Box::new(acknowledgement), None);
        Ok(())
    }

    fn execute_command(&mut self, command: Command) -> Result<()> {
        match command {
            // The workload's nodes start later.
            Command::Boot(id) => {
                if let Some(replica) =
                    self.replicas.get_mut(id.0).filter(|replica| !replica.config.is_client)
                {
                    replica.start(&mut self.machine, &mut self.engine, self.environment, id)?;
                }
            }
            Command::StartHandler { task, incarnation, call, request, .. } => {
                self.start_handler(incarnation, task, call, request)?
            }
            Command::CancelTask(task) => {
                self.replicas
                    .iter_mut()
                    .flat_map(|replica| &mut replica.process)
                    .for_each(|process| process.cancel_handler(task));
            }
            Command::Pause(incarnation) | Command::Resume(incarnation) => {
                if let Some(process) = self
                    .find_replica(incarnation)
                    .and_then(|index| self.replicas[index].process.as_ref())
                {
                    self.machine
                        .supervisor
                        .set_paused(process.tree, matches!(command, Command::Pause(_)));
                }
            }
            Command::Kill(incarnation) => {
                if let Some(index) = self.find_replica(incarnation) {
                    self.replicas[index].kill(&mut self.machine, &mut self.engine)?;
                }
            }
            // Every wait is polled at each step, and a process has no tasks that the engine could stop.
            Command::Wake(_) | Command::ScheduleTask(_) | Command::DiscardTask(_) => {}
            Command::StartWebhook { .. } | Command::StartCleanup(..) | Command::Exit(_) => {
                unreachable!(
                    "no service has webhooks, and every process handles the termination signal"
                )
            }
        }
        Ok(())
    }

    /// Fails if the workload was not carried out, and reads the final state.
    fn finish(&mut self) -> Result<()> {
        if self.engine.has_stopped() {
            return Ok(());
        }
        self.replicas.iter().try_for_each(Replica::check_disk)?;
        let (is_pending, has_faults) =
            (matches!(self.workload, Workload::Pending(_)), self.engine.has_faults());
        for replica in &self.replicas {
            let problem = match replica.config.port {
                Some(port) if is_pending && !replica.is_listening(&self.machine) => {
                    format!("never listened on port {port}. Check its `port`.")
                }
                _ if replica.config.is_client && !has_faults => {
                    "never finished, though no fault was injected.".to_owned()
                }
                _ => continue,
            };
            if let Some(process) = &replica.process {
                return Err(self.machine.make_error(process.tree, problem));
            }
        }
        if is_pending {
            return Err(Error::WorkloadNotStarted);
        }
        if let Some(request) =
            self.sender.as_ref().and_then(RequestSender::find_unanswered).filter(|_| !has_faults)
        {
            return Err(Error::UnansweredRequest(request));
        }
        self.services.iter_mut().try_for_each(|service| {
            service.read_final_state(&mut self.machine, &mut self.engine)
        })?;
        self.start_checkers(true)
    }
}
