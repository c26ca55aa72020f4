//! The signatures of the functions that read or change session state. The executor implements them.

use crashpoint_core::value::{Base, Type, Value};

use super::builtin::{Advisory, Builtin};
use super::function::Body;
use super::registry::{BOOL, FLOAT, INT4, INT8, TEXT, TIMESTAMPTZ, Table};

const VOID: Type = Base::Void.one();

const XID: Type = Base::Xid8.one();

const SNAPSHOT: Type = Base::Snapshot.one();

pub(super) fn register(table: &mut Table) {
    let mut add = |names, parameters: &[Type], result, builtin| {
        table.add(names, parameters, result, Body::Session(builtin))
    };
    add("now transaction_timestamp", &[], TIMESTAMPTZ, Builtin::TransactionTime);
    add("statement_timestamp", &[], TIMESTAMPTZ, Builtin::StatementTime);
    add("clock_timestamp", &[], TIMESTAMPTZ, Builtin::ClockTime);
    add("pg_sleep", &[FLOAT], VOID, Builtin::Sleep);
    add("random", &[], FLOAT, Builtin::Random);
    add("gen_random_uuid uuid_generate_v4", &[], Base::Uuid.one(), Builtin::RandomUuid);
    add("nextval", &[INT8], INT8, Builtin::NextValue);
    add("currval", &[INT8], INT8, Builtin::CurrentValue);
    add("setval", &[INT8, INT8], INT8, Builtin::SetValue);
    add("setval", &[INT8, INT8, BOOL], INT8, Builtin::SetValue);
    add("lastval", &[], INT8, Builtin::LastValue);
    add("pg_current_xact_id", &[], XID, Builtin::Xid);
    add("txid_current", &[], INT8, Builtin::Xid);
    add("pg_current_xact_id_if_assigned", &[], XID, Builtin::XidIfAssigned);
    add("txid_current_if_assigned", &[], INT8, Builtin::XidIfAssigned);
    add("pg_current_snapshot txid_current_snapshot", &[], SNAPSHOT, Builtin::Snapshot);
    add("pg_notify", &[TEXT, TEXT], VOID, Builtin::Notify);
    add("set_config", &[TEXT, TEXT, BOOL], TEXT, Builtin::SetConfig);
    add("pg_advisory_unlock_all", &[], VOID, Builtin::UnlockAll);
    for key in [&[INT8][..], &[INT4, INT4]] {
        for (name, shared, for_session, wait) in [
            ("pg_advisory_lock", false, true, true),
            ("pg_advisory_lock_shared", true, true, true),
            ("pg_advisory_xact_lock", false, false, true),
            ("pg_advisory_xact_lock_shared", true, false, true),
            ("pg_try_advisory_lock", false, true, false),
            ("pg_try_advisory_lock_shared", true, true, false),
            ("pg_try_advisory_xact_lock", false, false, false),
            ("pg_try_advisory_xact_lock_shared", true, false, false),
        ] {
            add(
                name,
                key,
                if wait { VOID } else { BOOL },
                Builtin::Lock(Advisory { shared, for_session, wait }),
            );
        }
        add("pg_advisory_unlock", key, BOOL, Builtin::Unlock { shared: false });
        add("pg_advisory_unlock_shared", key, BOOL, Builtin::Unlock { shared: true });
    }
    register_snapshot_functions(
        table,
        XID,
        ["pg_snapshot_xmin", "pg_snapshot_xmax", "pg_snapshot_xip", "pg_visible_in_snapshot"],
    );
    register_snapshot_functions(
        table,
        INT8,
        [
            "txid_snapshot_xmin",
            "txid_snapshot_xmax",
            "txid_snapshot_xip",
            "txid_visible_in_snapshot",
        ],
    );
}

fn register_snapshot_functions(
    table: &mut Table,
    xid: Type,
    [xmin, xmax, xip, visible]: [&'static str; 4],
) {
    table.add_strict(xmin, &[SNAPSHOT], xid, |a| Ok(Value::Int(a[0].snapshot().xmin)));
    table.add_strict(xmax, &[SNAPSHOT], xid, |a| Ok(Value::Int(a[0].snapshot().xmax)));
    table.add(
        xip,
        &[SNAPSHOT],
        xid,
        Body::Set(|a| Ok(a[0].snapshot().running.iter().copied().map(Value::Int).collect())),
    );
    table.add_strict(visible, &[xid, SNAPSHOT], BOOL, |a| {
        let (xid, snapshot) = (a[0].int(), a[1].snapshot());
        Ok((xid < snapshot.xmax && !snapshot.running.contains(&xid)).into())
    });
}
