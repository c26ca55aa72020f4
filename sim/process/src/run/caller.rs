//! Makes the engine's calls on behalf of a process.

use crashpoint_core::faults::Point;
use crashpoint_core::model::Message;
use crashpoint_core::{Digest, IncarnationId, Name};
use crashpoint_engine::operations::{calls, nodes};
use crashpoint_engine::{CallKind, CallSpec, Engine, TaskId, WaitId};
use crashpoint_models::api::name_path;

use crate::http::message::Request;

#[derive(Clone, Copy)]
pub struct Caller {
    pub incarnation: IncarnationId,
    pub task: TaskId,
}

/// Returns a regular call with no connection.
pub fn make_call_spec(point: Point, call_site: u64) -> CallSpec {
    CallSpec {
        point,
        names_object: true,
        connection: None,
        is_http: false,
        kind: CallKind::Regular,
        call_site,
        location: None,
    }
}

impl Caller {
    /// Calls `operation` with this as the engine's current task.
    pub fn run_as_task<T>(
        self,
        engine: &mut Engine,
        operation: impl FnOnce(&mut Engine) -> T,
    ) -> T {
        engine.context.task = Some(self.task);
        let result = operation(engine);
        engine.context.task = None;
        result
    }

    pub fn start_call(self, engine: &mut Engine, spec: CallSpec, request: impl Message) -> WaitId {
        self.run_as_task(engine, |engine| {
            // Any request of a process can hold a timestamp or a token, which must not make a poll new.
            nodes::record_random_draw(engine, self.incarnation);
            calls::start_call(engine, self.incarnation, spec, Box::new(request))
        })
    }

    /// Sends `request` to a program or, with `is_api`, to an outside API.
    pub fn send_request(
        self,
        engine: &mut Engine,
        callee: Name,
        request: Request,
        is_api: bool,
    ) -> WaitId {
        let path = name_path(request.get_path());
        let point = Point { callee, operation: Name::new(&request.method), object: Some(path) };
        let spec = CallSpec { is_http: true, ..make_call_spec(point, Digest::of(&path)) };
        if is_api {
            return self.start_call(engine, spec, request.into_api_request());
        } else if request.is_safe() {
            return self.start_call(engine, spec, request);
        }
        // With GraphQL or JSON-RPC, only the body distinguishes a write from the poll before it.
        self.run_as_task(engine, |engine| {
            nodes::clear_random_draw(engine, self.incarnation);
            calls::start_call(engine, self.incarnation, spec, Box::new(request))
        })
    }

    /// Puts `text`, a predicate about the process, into the trace and into the result of a search.
    pub fn record_note(self, engine: &mut Engine, text: &str) {
        let label =
            Name::new(&format!("{} {text}", engine.get_replica_name(self.incarnation))).as_str();
        if !engine.state().has_note(label) {
            self.run_as_task(engine, |engine| nodes::record_note(engine, self.incarnation, label));
        }
    }
}
