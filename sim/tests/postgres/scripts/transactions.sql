CREATE TABLE t (id bigserial PRIMARY KEY, v int, xid xid8 DEFAULT pg_current_xact_id(), at timestamptz DEFAULT now())

-- An error aborts the transaction, and committing it rolls it back.
BEGIN
INSERT INTO t (v) VALUES (1)
SELECT 1 / v FROM (VALUES (0)) x(v)
SELECT 1
SAVEPOINT s
COMMIT
SELECT count(*) FROM t

-- Savepoints.
SAVEPOINT s
START TRANSACTION
INSERT INTO t (v) VALUES (1) RETURNING id
SAVEPOINT a
INSERT INTO t (v) VALUES (2)
SAVEPOINT b
SAVEPOINT a
UPDATE t SET v = v + 10
ROLLBACK TO SAVEPOINT a
RELEASE a
SELECT nope FROM t
RELEASE b
ROLLBACK TO b
SELECT v FROM t ORDER BY v
ROLLBACK TO a
ROLLBACK TO b
ROLLBACK WORK TO a
END
SELECT id, v FROM t ORDER BY id

-- Rolling back to a savepoint lets go of the locks taken since.
BEGIN -- a
SAVEPOINT s -- a
UPDATE t SET v = 5 -- a
UPDATE t SET v = v + 1 RETURNING v -- b
ROLLBACK TO s -- a
COMMIT -- a

-- Ids commit out of order, and leave holes.
BEGIN -- a
BEGIN -- b
INSERT INTO t (v) VALUES (100) RETURNING id -- a
INSERT INTO t (v) VALUES (200) RETURNING id -- b
INSERT INTO t (v) VALUES (300) RETURNING id
ROLLBACK -- b
SELECT id FROM t ORDER BY id
SELECT id FROM t WHERE xid < pg_snapshot_xmin(pg_current_snapshot()) ORDER BY xid, id
SELECT count(*) FROM pg_snapshot_xip(pg_current_snapshot())
SELECT pg_visible_in_snapshot(xid, pg_current_snapshot()) FROM t WHERE v = 100 -- a
SELECT currval('t_id_seq'), lastval() -- a
SELECT currval('t_id_seq') -- c
COMMIT -- a
SELECT id FROM t WHERE xid < pg_snapshot_xmin(pg_current_snapshot()) ORDER BY xid, id

-- A transaction's id is drawn at its first write, and now() is its start.
BEGIN -- a
SELECT pg_current_xact_id_if_assigned() IS NULL FROM t LIMIT 1 -- a
SELECT pg_sleep(0.02) -- b
INSERT INTO t (v) VALUES (400) -- b
INSERT INTO t (v) VALUES (500) -- a
SELECT pg_current_xact_id_if_assigned() = pg_current_xact_id(), txid_current()::text = pg_current_xact_id()::text -- a
SELECT now() = current_timestamp, statement_timestamp() > now(), clock_timestamp() >= statement_timestamp() -- a
COMMIT -- a
SELECT v FROM t WHERE v >= 400 ORDER BY xid
SELECT v FROM t WHERE v >= 400 ORDER BY at

-- Modes.
BEGIN READ ONLY
SELECT count(*) FROM t
INSERT INTO t (v) VALUES (1)
ROLLBACK
BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY
SELECT nextval('t_id_seq')
ABORT
BEGIN
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ
SELECT count(*) FROM t
DELETE FROM t WHERE v = 500 -- a
SELECT count(*) FROM t
SET TRANSACTION ISOLATION LEVEL SERIALIZABLE
ROLLBACK
COMMIT

-- Prepared transactions.
BEGIN -- a
UPDATE t SET v = -1 WHERE v = 400 -- a
SELECT pg_advisory_xact_lock(5) -- a
PREPARE TRANSACTION 'one' -- a
SELECT count(*), pg_try_advisory_xact_lock(5) FROM t WHERE v = -1 -- a
UPDATE t SET v = v - 1 WHERE v IN (400, -1) RETURNING v -- b
BEGIN -- a
PREPARE TRANSACTION 'one' -- a
SELECT gid, prepared <= now() FROM pg_prepared_xacts -- a
BEGIN
COMMIT PREPARED 'one'
ROLLBACK
COMMIT PREPARED 'one'
COMMIT PREPARED 'one'
BEGIN -- a
DELETE FROM t -- a
PREPARE TRANSACTION 'two' -- a
ROLLBACK PREPARED 'two' -- b
BEGIN -- a
NOTIFY jobs -- a
PREPARE TRANSACTION 'three' -- a
BEGIN -- a
SELECT 1 / 0 -- a
PREPARE TRANSACTION 'four' -- a
SELECT count(*) FROM pg_prepared_xacts
SELECT count(*) FROM t

LISTEN jobs
NOTIFY jobs, 'x'
SELECT pg_notify('jobs', NULL)
SELECT pg_notify('', 'x')
UNLISTEN *
