//! The functions that depend on the session or change it.

use std::time::Duration;

use crashpoint_core::value::Value;
use crashpoint_core::{Digest, Time, fail};

use super::context::{Context, Executor};
use super::outcome::{ExecResult, Interrupt};
use super::progress::Effect;
use crate::engine::{AdvisoryKey, UndoRecord, WaitTarget, get_activity_mask};
use crate::functions::{Advisory, Builtin};

/// Returns the result of a `void` function.
fn void_value() -> Value {
    Value::text("")
}

impl Executor<'_, '_> {
    pub(super) fn call_builtin(&mut self, builtin: Builtin, args: &[Value]) -> ExecResult<Value> {
        let cx = &mut *self.cx;
        let is_nondeterministic =
            matches!(builtin, Builtin::Random | Builtin::RandomUuid | Builtin::Xid);
        cx.progress.is_volatile |= is_nondeterministic || builtin.reads_clock();
        match builtin {
            Builtin::TransactionTime => return Ok(Value::Timestamptz(cx.session.txn.started_at)),
            Builtin::StatementTime => {
                return Ok(Value::Timestamptz(Time::EPOCH + cx.progress.started_at.0 as i64));
            }
            Builtin::Snapshot => {
                cx.progress.read_set.add(get_activity_mask());
                return Ok(cx
                    .progress
                    .xids
                    .clone()
                    .unwrap_or_else(|| cx.engine.build_xid_snapshot(&cx.session.txn)));
            }
            Builtin::Notify => {}
            _ if args.iter().any(Value::is_null) => return Ok(Value::Null),
            _ => {}
        }
        let value =
            cx.run_once(|cx| cx.run_builtin(builtin, args).map(Effect::Value))?.into_value();
        if builtin == Builtin::Sleep {
            let until = Time(value.int() as u64);
            return if cx.step.now < until {
                Err(Interrupt::Wait(WaitTarget::Sleep(until)))
            } else {
                Ok(void_value())
            };
        }
        Ok(value)
    }
}

impl Context<'_> {
    fn run_builtin(&mut self, builtin: Builtin, args: &[Value]) -> ExecResult<Value> {
        let text = |index: usize| if args[index].is_null() { "" } else { args[index].str() };
        Ok(match builtin {
            Builtin::TransactionTime | Builtin::StatementTime | Builtin::Snapshot => {
                unreachable!("stable functions are handled by the caller")
            }
            Builtin::ClockTime => Value::Timestamptz(self.get_clock_time()),
            Builtin::Sleep => {
                let duration =
                    Duration::try_from_secs_f64(args[0].float().min(1e9)).unwrap_or_default();
                Value::Int((self.step.now + duration).0 as i64)
            }
            Builtin::Random => {
                Value::Float((self.next_random() >> 11) as f64 / (1u64 << 53) as f64)
            }
            Builtin::RandomUuid => {
                let bits = u128::from(self.next_random()) << 64 | u128::from(self.next_random());
                Value::Uuid(uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid())
            }
            Builtin::NextValue | Builtin::SetValue => self.update_sequence(args)?,
            Builtin::CurrentValue | Builtin::LastValue => {
                let sequence_index = args
                    .first()
                    .map(|sequence| sequence.int() as usize)
                    .or(self.session.last_sequence);
                match self
                    .session
                    .sequence_values
                    .iter()
                    .find(|entry| Some(entry.0) == sequence_index)
                {
                    Some((_, value)) => Value::Int(*value),
                    None => fail!("55000", "the sequence has not yet been used in this session"),
                }
            }
            Builtin::Xid => Value::Int(self.engine.assign_xid(&mut self.session.txn)),
            Builtin::XidIfAssigned => self.session.txn.xid.map(Value::Int).into(),
            Builtin::Notify => self.session.txn.notify(text(0), text(1)).map(|()| void_value())?,
            Builtin::SetConfig => self
                .session
                .set(text(0), Some(text(1)), args[2] == true.into())
                .map(|()| args[1].clone())?,
            Builtin::Lock(request) => {
                self.acquire_advisory_lock(build_advisory_key(args), request)?
            }
            Builtin::Unlock { shared } => {
                self.step.invalidated.add(get_activity_mask());
                self.engine
                    .locks
                    .release_advisory(build_advisory_key(args), shared, self.session.id, None)
                    .into()
            }
            Builtin::UnlockAll => {
                self.step.invalidated.add(get_activity_mask());
                self.engine.locks.release_session_locks(self.session.id);
                void_value()
            }
        })
    }

    fn next_random(&mut self) -> u64 {
        self.engine.random_count += 1;
        Digest::of(&(self.step.jitter_seed, self.engine.random_count))
    }

    /// Implements `nextval(sequence)` and `setval(sequence, value [, is_called])`.
    fn update_sequence(&mut self, args: &[Value]) -> ExecResult<Value> {
        if self.session.txn.read_only {
            fail!("25006", "cannot change a sequence in a read-only transaction");
        }
        let index = args[0].int() as usize;
        let Some(sequence) = &self.catalog.sequences[index] else {
            fail!("42P01", "the sequence has been dropped")
        };
        let counter = &mut self.engine.sequences[index];
        match args.get(1) {
            Some(value) => {
                counter.set(sequence, value.int(), args.get(2) != Some(&false.into()))?
            }
            None => self.session.last_sequence = counter.next(sequence).map(|_| Some(index))?,
        }
        if counter.is_called {
            self.session.sequence_values.retain(|entry| entry.0 != index);
            self.session.sequence_values.push((index, counter.last));
        }
        self.step.has_effect = true;
        Ok(Value::Int(counter.last))
    }

    fn acquire_advisory_lock(&mut self, key: AdvisoryKey, request: Advisory) -> ExecResult<Value> {
        let Advisory { shared, for_session, wait } = request;
        if for_session {
            self.session.require_dedicated_connection("an advisory lock for the session")?;
        }
        let is_acquired =
            self.engine.locks.try_acquire_advisory(key, self.session.owner(), request);
        match (is_acquired, wait) {
            (false, true) => return Err(Interrupt::Wait(WaitTarget::Advisory { key, shared })),
            (false, false) => self.progress.read_set.add(get_activity_mask()),
            (true, _) if for_session => {}
            (true, _) => self.session.txn.log.push(UndoRecord::Advisory { key, shared }),
        }
        Ok(if wait { void_value() } else { is_acquired.into() })
    }
}

fn build_advisory_key(args: &[Value]) -> AdvisoryKey {
    match args {
        [high, low] => (high.int() << 32 | low.int() & 0xffff_ffff, true),
        _ => (args[0].int(), false),
    }
}
