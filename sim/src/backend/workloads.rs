//! A scenario's setup closure and its workloads, with their types erased.

use std::any::Any;
use std::error::Error;
use std::sync::Arc;

use crashpoint_core::Digest;
use crashpoint_search::{Workload, WorkloadSource, WorkloadTree};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::world::World;

pub(crate) trait Setup: Send + Sync {
    fn declare(&self, world: &mut World, workload: &Workload);

    fn get_workloads(&self) -> Option<&dyn WorkloadSource>;
}

/// A setup that takes no workload.
pub(crate) struct FixedSetup<Declare>(pub Declare);

impl<Declare: Fn(&mut World) + Send + Sync> Setup for FixedSetup<Declare> {
    fn declare(&self, world: &mut World, _: &Workload) {
        self.0(world);
    }

    fn get_workloads(&self) -> Option<&dyn WorkloadSource> {
        None
    }
}

/// A setup whose workloads come from a proptest strategy.
pub(crate) struct GeneratedSetup<W, MakeStrategy, Declare> {
    pub base: W,
    pub make_strategy: MakeStrategy,
    pub declare: Declare,
}

fn downcast_workload<W: 'static>(workload: &(dyn Any + Send + Sync)) -> &W {
    workload.downcast_ref().expect("the workload is of this scenario")
}

impl<W, MakeStrategy, Declare> Setup for GeneratedSetup<W, MakeStrategy, Declare>
where
    Self: WorkloadSource + Send + Sync,
    W: 'static,
    Declare: Fn(&mut World, &W),
{
    fn declare(&self, world: &mut World, workload: &Workload) {
        (self.declare)(world, workload.as_deref().map_or(&self.base, downcast_workload));
    }

    fn get_workloads(&self) -> Option<&dyn WorkloadSource> {
        Some(self)
    }
}

impl<W, S, MakeStrategy, Declare> WorkloadSource for GeneratedSetup<W, MakeStrategy, Declare>
where
    W: Serialize + DeserializeOwned + Send + Sync + 'static,
    S: Strategy<Value = W, Tree: 'static>,
    MakeStrategy: Fn() -> S,
{
    fn generate(&self, seed: u64) -> Result<Box<dyn WorkloadTree>, Box<dyn Error + Send + Sync>> {
        let tree = (self.make_strategy)().new_tree(&mut make_test_runner(seed));
        Ok(Box::new(ProptestTree(tree.map_err(|reason| reason.to_string())?)))
    }

    fn encode(&self, workload: &(dyn Any + Send + Sync)) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(downcast_workload::<W>(workload))
    }

    fn decode(&self, json: &serde_json::Value) -> serde_json::Result<Workload> {
        Ok(Some(Arc::new(W::deserialize(json)?)))
    }
}

fn make_test_runner(seed: u64) -> TestRunner {
    let state = [0_u8, 1].map(|half| Digest::of(&(seed, half)).to_le_bytes());
    let random = TestRng::from_seed(RngAlgorithm::XorShift, state.as_flattened());
    TestRunner::new_with_rng(Config { failure_persistence: None, ..Config::default() }, random)
}

struct ProptestTree<Tree>(Tree);

impl<Tree: ValueTree<Value: Send + Sync + 'static>> WorkloadTree for ProptestTree<Tree> {
    fn current(&self) -> Workload {
        Some(Arc::new(self.0.current()))
    }

    fn simplify(&mut self) -> bool {
        self.0.simplify()
    }

    fn complicate(&mut self) -> bool {
        self.0.complicate()
    }
}
