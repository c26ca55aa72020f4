//! The choices that determine a run.

use crashpoint_core::faults::Fault;
use crashpoint_engine::MAX_FAULTS;
use smallvec::SmallVec;

use crate::backend::Workload;
use crate::error::InputError;

/// The default is the plan of the base run.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    pub workload: Workload,
    pub jitter_seed: Option<u64>,
    pub faults: SmallVec<[Fault; 3]>,
}

impl Plan {
    /// Returns the base plan with `faults`, which a user has given.
    pub fn from_faults(faults: &[Fault]) -> Result<Self, InputError> {
        if faults.len() > MAX_FAULTS {
            return Err(InputError::TooManyFaults);
        }
        match faults.iter().enumerate().find(|(index, fault)| faults[..*index].contains(fault)) {
            Some((_, fault)) => Err(InputError::DuplicateFault(*fault)),
            None => Ok(Self::default().with_faults(faults)),
        }
    }

    /// Returns this plan with `faults` in place of its own.
    pub fn with_faults(&self, faults: &[Fault]) -> Self {
        Self {
            workload: self.workload.clone(),
            jitter_seed: self.jitter_seed,
            faults: faults.into(),
        }
    }
}
