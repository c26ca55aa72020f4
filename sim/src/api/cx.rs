//! A node's access to time, randomness and the termination signal.

use std::future::poll_fn;
use std::panic::Location;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use crashpoint_core::Time;
use crashpoint_engine::operations::{nodes, shutdown, timers};

use crate::error::{Error, Result};
use crate::run::{Cx, Source, get_call_site};

impl Cx {
    /// Returns the name of this replica, such as `relay` or `relay-2`.
    pub fn name(self) -> &'static str {
        self.enter(|run| run.engine.get_replica_name(self.incarnation).as_str()).unwrap_or_default()
    }

    /// Reads this replica's wall clock. A run begins at 2024-01-01 00:00:00 UTC. A fault can skew the
    /// clock by up to [`Scenario::max_clock_skew`](crate::Scenario::max_clock_skew), for a whole run.
    pub fn now(self) -> SystemTime {
        self.enter(|run| timers::read_wall_clock(&mut run.engine, self.incarnation))
            .unwrap_or(Time::default().to_system())
    }

    /// Waits for the signal that tells this node to terminate, as SIGTERM does in a deploy.
    ///
    /// A node that has never called this has its futures dropped immediately, and their destructors
    /// run. A node that has called it accepts no new requests, and keeps running until its loops,
    /// its handlers and the tasks that awaited the signal have returned. It is killed after its
    /// [grace period](crate::World::grace_period). In both cases it is then restarted.
    pub fn wait_for_termination(self) -> impl Future<Output = ()> + Send {
        self.enter(|run| shutdown::subscribe_to_signal(&mut run.engine, self.incarnation));
        let signal = self
            .wait(|run, incarnation| Some(shutdown::wait_for_signal(&mut run.engine, incarnation)));
        async { drop(signal.await) }
    }

    /// Returns a random number that is the same whenever the run is replayed.
    pub fn random(self) -> u64 {
        self.enter(|run| run.draw_random(self.incarnation)).unwrap_or_default()
    }

    /// Records `label` in the run's trace. Reports count each label, and
    /// [`sometimes_noted`](crate::sometimes_noted) can require one.
    pub fn note(self, label: &'static str) {
        self.enter(|run| nodes::record_note(&mut run.engine, self.incarnation, label));
    }

    /// Waits for `duration` of simulated time.
    #[track_caller]
    pub fn sleep(self, duration: Duration) -> impl Future<Output = ()> + Send {
        self.sleep_at(Location::caller(), duration)
    }

    pub(crate) fn sleep_at(
        self,
        source: Source,
        duration: Duration,
    ) -> impl Future<Output = ()> + Send {
        let sleep = self.wait(move |run, incarnation| {
            Some(timers::start_sleep(&mut run.engine, incarnation, duration, get_call_site(source)))
        });
        async { drop(sleep.await) }
    }

    /// Drops `future` and returns [`Error::TimedOut`] if it takes longer than `duration`. A call
    /// that it has sent may still take effect. The search tries stalls that slightly exceed each
    /// timeout.
    #[track_caller]
    pub fn timeout<T>(
        self,
        duration: Duration,
        future: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        let source = Location::caller();
        let timer = self.wait(move |run, incarnation| {
            Some(timers::start_timeout(
                &mut run.engine,
                incarnation,
                duration,
                get_call_site(source),
            ))
        });
        self.race(future, async move {
            drop(timer.await);
            self.enter(|run| {
                timers::record_expired_timeout(&mut run.engine, self.incarnation, duration)
            });
            Err(Error::TimedOut)
        })
    }

    /// Returns the output of the future that completes first, and drops the other. If both are
    /// ready, `first` wins.
    pub async fn race<T>(
        self,
        first: impl Future<Output = T>,
        second: impl Future<Output = T>,
    ) -> T {
        let (mut first, mut second) = (pin!(first), pin!(second));
        poll_fn(|context| match first.as_mut().poll(context) {
            Poll::Pending => second.as_mut().poll(context),
            ready => ready,
        })
        .await
    }
}
