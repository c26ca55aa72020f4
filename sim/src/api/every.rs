//! The polling loop.

use std::future::poll_fn;
use std::panic::Location;
use std::pin::pin;
use std::time::Duration;

use crashpoint_engine::LoopId;
use crashpoint_engine::operations::polling;

use crate::error::Result;
use crate::run::{Cx, get_call_site};
use crate::scenario_error::InvalidCall;

impl Cx {
    /// Runs `round` and then waits for `period`, repeatedly, until a round fails.
    ///
    /// A loop whose round changes nothing, reads no clock and repeats itself is parked until the
    /// state that it read changes, so a short `period` costs nothing during a three-day timer. A
    /// search audits this, and disables parking in a scenario where a round keeps state that
    /// affects the result.
    #[track_caller]
    pub fn every(
        self,
        period: Duration,
        round: impl AsyncFn() -> Result,
    ) -> impl Future<Output = Result> {
        let source = Location::caller();
        async move {
            let loop_id = self.enter(|run| {
                let validation =
                    if period.is_zero() { Err(InvalidCall::ZeroPeriod) } else { Ok(()) };
                run.validate(source, validation).map(|()| {
                    polling::open_loop(
                        &mut run.engine,
                        self.incarnation,
                        period,
                        get_call_site(source),
                    )
                })
            });
            let Some(id) = loop_id.flatten() else { return std::future::pending().await };
            let _guard = LoopGuard(self, id);
            loop {
                self.enter(|run| polling::start_round(&mut run.engine, id));
                let mut future = pin!(round());
                poll_fn(|context| {
                    let outer_loop =
                        self.enter(|run| run.engine.context.polling_loop.replace(id)).flatten();
                    let poll = future.as_mut().poll(context);
                    self.enter(|run| {
                        std::mem::replace(&mut run.engine.context.polling_loop, outer_loop)
                    });
                    poll
                })
                .await?;
                drop(self.wait(move |run, _| Some(polling::end_round(&mut run.engine, id))).await);
            }
        }
    }
}

/// Closes a polling loop when its future is dropped.
struct LoopGuard(Cx, LoopId);

impl Drop for LoopGuard {
    fn drop(&mut self) {
        self.0.enter(|run| polling::close_loop(&mut run.engine, self.1));
    }
}
