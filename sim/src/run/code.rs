//! The closures that a node runs, with their types erased.

use std::pin::Pin;

use crashpoint_core::Name;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::context::Cx;
use crate::error::Result;

type NodeFuture<T> = Pin<Box<dyn Future<Output = Result<T>>>>;
type MainTask = Box<dyn FnOnce(Cx) -> NodeFuture<()>>;
/// Takes the text of a request, and returns that of its response.
pub(crate) type Handler = Box<dyn Fn(Cx, SmolStr) -> NodeFuture<SmolStr>>;

/// What one incarnation of a node runs.
#[derive(Default)]
pub(crate) struct NodeCode {
    pub main_tasks: SmallVec<[MainTask; 1]>,
    pub routes: Vec<(Name, Handler)>,
}
