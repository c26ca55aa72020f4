//! The points of a run at which faults can be injected, and the faults that apply to each.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::durations::FaultDurations;
use super::fault::{CallPhase, ConnectionName, Fault, FaultAction, HTTP_ERRORS};
use super::kind::FaultKind;
use super::point::{CallSelector, Point};
use crate::name::Name;

/// One phase of one call, with the properties that determine which faults can be injected there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InjectionPoint {
    /// The call.
    pub selector: CallSelector,
    /// The phase of the call.
    pub phase: CallPhase,
    /// The caller is an external client, which is never crashed, paused or terminated.
    pub is_client: bool,
    /// The message that is about to be sent is a request between nodes, or a delivery.
    pub can_duplicate: bool,
    /// A delayed response differs from a lost one: the caller has no timeout, or the callee holds
    /// an idempotency key until it responds.
    pub awaits_late_response: bool,
    /// The call is an HTTP request.
    pub is_http: bool,
    /// The callee is a provider, which stores a 500 under the idempotency key and may still act on it.
    pub calls_provider: bool,
    /// The call has completed an action that can fail later.
    pub can_reverse: bool,
    /// The callee is a server node, not a service.
    pub calls_node: bool,
    /// The calling task handles a request.
    pub is_handler: bool,
    /// The caller has a database connection open.
    pub is_connected: bool,
    /// The call is a repeat that no work follows, so a search only makes it fail.
    pub is_idle_poll: bool,
    /// The consumer groups that the caller is a member of.
    pub groups: Vec<Name>,
    /// The connections that can be reset here.
    pub connections: SmallVec<[ConnectionName; 1]>,
    /// At [`CallPhase::Idle`], the services that the caller has used.
    pub services: SmallVec<[Name; 2]>,
    /// The callee is a node, or the call changed durable state. It is set after the run has ended.
    pub has_durable_effect: bool,
}

impl InjectionPoint {
    /// Returns an injection point with none of the optional properties.
    pub fn new(selector: CallSelector, phase: CallPhase, is_client: bool) -> Self {
        Self {
            selector,
            phase,
            is_client,
            can_duplicate: false,
            awaits_late_response: false,
            is_http: false,
            calls_provider: false,
            can_reverse: false,
            calls_node: false,
            is_handler: false,
            is_connected: false,
            is_idle_poll: false,
            groups: Vec::new(),
            connections: SmallVec::new(),
            services: SmallVec::new(),
            has_durable_effect: false,
        }
    }

    /// Returns whether `action` can be injected at this point.
    pub fn accepts(&self, action: &FaultAction) -> bool {
        let (caller, is_before) = (self.selector.node, self.phase == CallPhase::Before);
        match *action {
            FaultAction::Skew { .. } => self.selector.point == Point::CLOCK,
            _ if self.selector.point == Point::CLOCK => false,
            FaultAction::Crash { target, phase, .. } => {
                phase == self.phase && !(self.is_client && target == caller)
            }
            FaultAction::Terminate { node, phase } if node != caller => {
                phase == self.phase
                    && phase == CallPhase::After
                    && self.calls_node
                    && node == self.selector.point.callee
            }
            FaultAction::Pause { phase, .. }
            | FaultAction::Terminate { phase, .. }
            | FaultAction::HostLoss { phase, .. } => phase == self.phase && !self.is_client,
            FaultAction::Delay { phase, .. } => phase == self.phase,
            FaultAction::Duplicate { .. } => self.can_duplicate,
            FaultAction::Reverse { .. } => self.can_reverse,
            FaultAction::LoseResponse => self.phase == CallPhase::After,
            FaultAction::Rebalance { group } => is_before && self.groups.contains(&group),
            FaultAction::LoseRequest
            | FaultAction::Outage { .. }
            | FaultAction::Partition { .. } => is_before,
            FaultAction::Disconnect { server, phase } if server == caller => {
                phase == self.phase && self.is_handler
            }
            FaultAction::Disconnect { server, phase } => {
                phase == self.phase
                    && is_before
                    && self.calls_node
                    && server == self.selector.point.callee
            }
            FaultAction::Reset { connection, phase } => {
                phase == self.phase && self.connections.contains(&connection)
            }
            FaultAction::HttpError { phase, .. } => phase == self.phase && self.is_http,
        }
    }

    /// Calls `visit` with each fault of `kind` that a search tries at this point, shortest first.
    pub fn for_each_fault(
        &self,
        kind: FaultKind,
        durations: &FaultDurations,
        mut visit: impl FnMut(Fault),
    ) {
        let (phase, caller, callee) = (self.phase, self.selector.node, self.selector.point.callee);
        let mut visit_action = |action| {
            if self.accepts(&action) {
                visit(Fault { selector: self.selector, action });
            }
        };
        let stalls = durations.stalls.iter().copied();
        let (is_before, is_idle) = (phase == CallPhase::Before, phase == CallPhase::Idle);
        match kind {
            _ if self.is_idle_poll && kind != FaultKind::LoseRequest => {}
            // A crash of the idle caller itself is equivalent to a crash after its call.
            FaultKind::Crash if is_idle => self.services.iter().for_each(|&target| {
                visit_action(FaultAction::Crash { target, phase, downtime: None })
            }),
            FaultKind::Crash => {
                visit_action(FaultAction::Crash { target: caller, phase, downtime: None });
                if callee != caller {
                    visit_action(FaultAction::Crash { target: callee, phase, downtime: None });
                }
                if self.is_connected && !is_before {
                    visit_action(FaultAction::HostLoss {
                        phase,
                        duration: durations.get_longest_stall(),
                    });
                }
            }
            FaultKind::LoseRequest => visit_action(FaultAction::LoseRequest),
            FaultKind::LoseResponse => visit_action(FaultAction::LoseResponse),
            FaultKind::Delay | FaultKind::HttpError if is_idle => {}
            // Any other delayed response is equivalent to a lost response, or to a pause before the
            // next call.
            FaultKind::Delay => stalls
                .take(if is_before || self.awaits_late_response { usize::MAX } else { 1 })
                .for_each(|duration| visit_action(FaultAction::Delay { phase, duration })),
            FaultKind::Pause if is_before => {
                stalls.for_each(|duration| visit_action(FaultAction::Pause { phase, duration }))
            }
            FaultKind::Pause => {}
            FaultKind::Duplicate => {
                visit_action(FaultAction::Duplicate { later: None });
                if is_before {
                    visit_action(FaultAction::Duplicate { later: Some(durations.stalls[0]) });
                }
            }
            FaultKind::Outage => stalls.for_each(|duration| {
                visit_action(FaultAction::Outage { target: callee, duration })
            }),
            // Dropping only the outbound direction is equivalent to dropping both, so it is not
            // tried.
            FaultKind::Partition => stalls.for_each(|duration| {
                visit_action(FaultAction::Partition {
                    from: caller,
                    to: callee,
                    both_ways: true,
                    duration,
                });
                visit_action(FaultAction::Partition {
                    from: callee,
                    to: caller,
                    both_ways: false,
                    duration,
                });
            }),
            FaultKind::Rebalance => {
                self.groups.iter().for_each(|&group| visit_action(FaultAction::Rebalance { group }))
            }
            FaultKind::Disconnect => {
                visit_action(FaultAction::Disconnect { server: caller, phase });
                if callee != caller {
                    visit_action(FaultAction::Disconnect { server: callee, phase });
                }
            }
            FaultKind::Reset => self
                .connections
                .iter()
                .for_each(|&connection| visit_action(FaultAction::Reset { connection, phase })),
            FaultKind::HttpError => {
                for (status, _) in
                    HTTP_ERRORS.into_iter().filter(|error| is_before || error.0 != 429)
                {
                    visit_action(FaultAction::HttpError { phase, status, landing: None });
                }
                if is_before && durations.allows_delays {
                    for status in [504, 500]
                        .into_iter()
                        .filter(|status| *status == 504 || self.calls_provider)
                    {
                        stalls.clone().for_each(|duration| {
                            visit_action(FaultAction::HttpError {
                                phase,
                                status,
                                landing: Some(duration),
                            })
                        });
                    }
                }
            }
            FaultKind::Terminate => {
                visit_action(FaultAction::Terminate { node: caller, phase });
                if callee != caller {
                    visit_action(FaultAction::Terminate { node: callee, phase });
                }
            }
            FaultKind::Reverse => {
                stalls.for_each(|delay| visit_action(FaultAction::Reverse { delay }))
            }
            FaultKind::Skew if durations.max_clock_skew.is_zero() => {}
            FaultKind::Skew => {
                for is_ahead in [true, false] {
                    visit_action(FaultAction::Skew { is_ahead, offset: durations.max_clock_skew });
                }
            }
        }
    }
}
