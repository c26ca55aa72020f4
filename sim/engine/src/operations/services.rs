//! Steps of a service that the back end executes, such as a real database server.

use std::any::Any;

use crashpoint_core::Name;
use crashpoint_core::model::{Model, Step};

use super::faults::step_service;
use super::invalidation::invalidate_current_round;
use crate::engine::Engine;

/// Has `service`, whose model is an `M`, take a step that no request or timer started. `action` fills in
/// its output.
pub fn apply_step<M: Model, T>(
    engine: &mut Engine,
    service: Name,
    action: impl FnOnce(&mut M, &mut Step) -> T,
) -> T {
    let index = engine.services.find(service).expect("the service has been added");
    invalidate_current_round(engine);
    step_service(engine, index, |model, step| {
        action(
            (model as &mut dyn Any).downcast_mut().expect("the caller knows the model's type"),
            step,
        )
    })
}
