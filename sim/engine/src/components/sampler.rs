//! Chooses faults pseudo-randomly during a run.

use crashpoint_core::Digest;
use crashpoint_core::faults::{
    CallPhase, Fault, FaultAction, FaultDurations, FaultKind, FaultKindSet, InjectionPoint,
};
use crashpoint_core::sorting::sort_by_key;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// Chooses faults from a seed. Each choice depends only on the seed and the name of its injection
/// point, so removing one fault does not change the others.
#[derive(Clone, Serialize, Deserialize)]
pub struct FaultSampler {
    /// The seed.
    pub seed: u64,
    /// A point gets a fault if its hash is below this.
    pub threshold: u64,
    /// How many more faults may be injected.
    pub remaining_count: u32,
    /// The kinds to choose from.
    pub kinds: FaultKindSet,
    /// The durations to choose from.
    pub durations: FaultDurations,
}

impl FaultSampler {
    /// Returns the source of the choices for `phase` of the call `call_hash`, if it gets a fault.
    pub(crate) fn select(&self, call_hash: u64, phase: CallPhase) -> Option<Digest> {
        let random = Digest::new().mix(self.seed).mix(call_hash).mix(phase as u64);
        (self.remaining_count > 0 && random.value() < self.threshold).then_some(random)
    }

    /// Chooses the kind first, so that kinds with many variants are not favoured. It also reaches
    /// durations that the exhaustive search omits.
    pub(crate) fn choose_fault(&mut self, random: Digest, point: &InjectionPoint) -> Option<Fault> {
        let choose = |salt: u64, count: usize| (random.mix(salt).value() % count as u64) as usize;
        let mut kinds: SmallVec<[FaultKind; FaultKind::ALL.len()]> = self.kinds.iter().collect();
        sort_by_key(&mut kinds, |kind| random.mix(100 + *kind as u64).value());
        let mut fault = kinds.into_iter().find_map(|kind| {
            let mut variants = SmallVec::<[Fault; 8]>::new();
            point.for_each_fault(kind, &self.durations, |fault| variants.push(fault));
            (!variants.is_empty()).then(|| variants[choose(1, variants.len())])
        })?;
        let stall = self.durations.stalls[choose(2, self.durations.stalls.len())];
        match &mut fault.action {
            FaultAction::Crash { downtime: duration, .. }
            | FaultAction::Duplicate { later: duration @ Some(_) }
                if choose(3, 4) == 0 =>
            {
                *duration = Some(stall);
            }
            FaultAction::Delay { duration, .. } | FaultAction::HostLoss { duration, .. } => {
                *duration = stall
            }
            FaultAction::Skew { offset, .. } => *offset /= 1 << choose(3, 3),
            _ => {}
        }
        self.remaining_count -= 1;
        Some(fault)
    }
}
