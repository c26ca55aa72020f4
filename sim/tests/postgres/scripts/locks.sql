CREATE TABLE jobs (id serial PRIMARY KEY, state text NOT NULL DEFAULT 'new', n int DEFAULT 0, tag text UNIQUE)
INSERT INTO jobs (n) SELECT generate_series(1, 5)

-- A writer waits, then tests its condition again on the new version.
BEGIN -- a
UPDATE jobs SET state = 'taken' WHERE id = 1 -- a
UPDATE jobs SET state = 'stolen' WHERE state = 'new' AND id <= 2 RETURNING id -- b
SELECT id FROM jobs WHERE id = 1 AND state = 'new' FOR UPDATE -- c
SELECT state FROM jobs WHERE id = 1
COMMIT -- a

-- A row that comes to meet the condition is not seen, and a sorted result can end up unsorted.
BEGIN -- a
UPDATE jobs SET n = 10 - n -- a
DELETE FROM jobs WHERE n = 5 OR n = 9 RETURNING id -- b
COMMIT -- a
BEGIN -- a
UPDATE jobs SET n = 0 WHERE id = 1 -- a
SELECT id, n FROM jobs ORDER BY n FOR SHARE -- b
COMMIT -- a

-- A statement keeps what it has locked and drawn while it waits.
BEGIN -- a
SELECT 1 FROM jobs WHERE id = 3 FOR UPDATE -- a
WITH locked AS (SELECT id FROM jobs ORDER BY id FOR UPDATE) SELECT count(*) FROM locked -- b
SELECT id FROM jobs ORDER BY id FOR UPDATE SKIP LOCKED -- c
INSERT INTO jobs (tag) VALUES ('x') RETURNING id -- a
INSERT INTO jobs (tag) VALUES ('y'), ('x'), ('z') ON CONFLICT DO NOTHING RETURNING id -- c
INSERT INTO jobs (tag) VALUES ('w') RETURNING id
COMMIT -- a

-- SKIP LOCKED, NOWAIT, LIMIT and OFFSET.
BEGIN -- a
BEGIN -- b
SELECT id FROM jobs ORDER BY id LIMIT 1 OFFSET 1 FOR UPDATE SKIP LOCKED -- a
SELECT id FROM jobs ORDER BY id LIMIT 2 FOR NO KEY UPDATE SKIP LOCKED -- b
SELECT id FROM jobs ORDER BY id LIMIT 2 FOR KEY SHARE SKIP LOCKED
SELECT id FROM jobs ORDER BY id DESC LIMIT 1 FOR UPDATE NOWAIT
SELECT id FROM jobs WHERE id = 1 FOR SHARE NOWAIT
SELECT j.id FROM jobs j JOIN jobs k ON k.id = 1 WHERE j.tag = 'w' FOR UPDATE OF j NOWAIT
SELECT j.id FROM jobs j JOIN jobs k ON k.id = 1 WHERE j.tag = 'w' FOR UPDATE OF j, k NOWAIT
SELECT j.id FROM jobs j LEFT JOIN jobs k ON k.id = 1 FOR UPDATE
SELECT count(*) FROM jobs FOR UPDATE

-- Timeouts.
SET lock_timeout = '200ms' -- c
UPDATE jobs SET n = 1 WHERE id = 1 -- c
RESET lock_timeout -- c
BEGIN -- c
SET LOCAL statement_timeout = 200 -- c
UPDATE jobs SET n = 1 WHERE id = 1 -- c
ROLLBACK -- c
SET statement_timeout = '50ms' -- c
SELECT pg_sleep(1) -- c
SET statement_timeout TO DEFAULT -- c
SET lock_timeout = 'soon' -- c

-- A deadlock's victim lets go at once, before it rolls back.
UPDATE jobs SET n = 7 WHERE id = 3 -- a
UPDATE jobs SET n = 8 WHERE id = 1 -- b
SELECT 1 -- b
COMMIT -- b
COMMIT -- a

-- An insert waits for an equal key, whichever way that goes.
BEGIN -- a
INSERT INTO jobs (id) VALUES (100) -- a
INSERT INTO jobs (id) VALUES (100) -- b
ROLLBACK -- a
BEGIN -- a
DELETE FROM jobs WHERE id = 100 -- a
INSERT INTO jobs (id) VALUES (100) ON CONFLICT DO NOTHING -- b
ROLLBACK -- a
BEGIN -- a
INSERT INTO jobs (id, n) VALUES (101, 1) -- a
INSERT INTO jobs (id, n) VALUES (101, 5) ON CONFLICT (id) DO UPDATE SET n = jobs.n + excluded.n RETURNING n -- b
COMMIT -- a

-- Advisory locks of both scopes.
SELECT pg_advisory_lock(1), pg_advisory_lock(1) -- a
SELECT pg_try_advisory_lock(1), pg_try_advisory_xact_lock(0, 1), pg_try_advisory_lock_shared(1) -- b
SELECT pg_advisory_xact_lock(1) -- b
SELECT pg_advisory_unlock(1), pg_advisory_unlock_shared(1) -- a
SELECT pg_advisory_unlock(1), pg_advisory_unlock(1) -- a
BEGIN -- a
SELECT pg_advisory_xact_lock_shared(2), pg_advisory_lock(3) -- a
SELECT pg_advisory_lock(2) -- b
SELECT pg_try_advisory_xact_lock_shared(2) -- c
SELECT pg_advisory_xact_lock(2) -- a
ROLLBACK -- a
SELECT pg_advisory_lock(3) -- b
SELECT pg_advisory_lock(2) -- a
SELECT pg_advisory_unlock_all() -- a
SELECT pg_advisory_unlock_all() -- b
BEGIN -- a
SELECT id FROM jobs WHERE id < 3 AND pg_try_advisory_xact_lock(hashtext('job' || id)) -- a
SELECT id FROM jobs WHERE id < 5 AND pg_try_advisory_xact_lock(hashtext('job' || id)) -- b
COMMIT -- a

-- Above read committed, a delete waits for those who share an old version's key before it fails.
CREATE TABLE shared (id int PRIMARY KEY, v int)
INSERT INTO shared VALUES (1, 1), (2, 2)
BEGIN -- a
SELECT id FROM shared WHERE id = 1 FOR KEY SHARE -- a
BEGIN ISOLATION LEVEL REPEATABLE READ -- b
SELECT count(*) FROM shared -- b
UPDATE shared SET v = 5 WHERE id = 1
DELETE FROM shared WHERE id = 1 -- b
COMMIT -- a
ROLLBACK -- b

-- A key share follows an update to the row's next version, and waits there in spite of SKIP LOCKED.
BEGIN -- a
UPDATE shared SET v = 6 WHERE id = 2 -- a
SELECT id FROM shared WHERE id = 2 FOR UPDATE -- a
SELECT id FROM shared WHERE id = 2 FOR KEY SHARE SKIP LOCKED -- b
COMMIT -- a

-- Above read committed, an upsert fails if the row whose lock it waits for is deleted.
BEGIN -- a
SELECT id FROM shared WHERE id = 2 FOR UPDATE -- a
BEGIN ISOLATION LEVEL REPEATABLE READ -- b
INSERT INTO shared VALUES (2, 0) ON CONFLICT (id) DO UPDATE SET v = 7 -- b
DELETE FROM shared WHERE id = 2 -- a
COMMIT -- a
ROLLBACK -- b

-- An update that sets a key to the value that it has does not keep a key share out, even after a wait.
CREATE TABLE keyed (id int PRIMARY KEY, code int UNIQUE, v int)
INSERT INTO keyed VALUES (1, 1, 1)
BEGIN -- a
UPDATE keyed SET v = 2 -- a
BEGIN -- b
UPDATE keyed SET code = 1 -- b
COMMIT -- a
SELECT v FROM keyed FOR KEY SHARE -- c
COMMIT -- b

-- A share that has had to wait stays behind an earlier waiter that it conflicts with.
BEGIN -- a
SELECT v FROM keyed FOR SHARE -- a
DELETE FROM keyed -- b
SAVEPOINT s -- a
UPDATE keyed SET v = 3 -- a
SELECT v FROM keyed FOR SHARE -- c
ROLLBACK TO s -- a
COMMIT -- a
