-- The classic anomalies. This is run once at each isolation level.
CREATE TABLE t (id int PRIMARY KEY, v int)
INSERT INTO t VALUES (1, 10), (2, 20)
SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL {level} -- a
SET default_transaction_isolation = '{level}' -- b
SET default_transaction_isolation TO '{level}' -- c

-- Dirty write.
BEGIN -- a
BEGIN -- b
UPDATE t SET v = 11 WHERE id = 1 -- a
UPDATE t SET v = 12 WHERE id = 1 -- b
UPDATE t SET v = 21 WHERE id = 2 -- a
COMMIT -- a
UPDATE t SET v = 22 WHERE id = 2 -- b
COMMIT -- b
SELECT * FROM t ORDER BY id

-- Dirty read, of a write that is rolled back and of one that is overwritten.
BEGIN -- a
BEGIN -- b
UPDATE t SET v = 101 WHERE id = 1 -- a
SELECT v FROM t WHERE id = 1 -- b
ROLLBACK -- a
UPDATE t SET v = 102 WHERE id = 1 -- a
SELECT v FROM t WHERE id = 1 -- b
COMMIT -- b

-- Lost update.
UPDATE t SET v = id * 10
BEGIN -- a
BEGIN -- b
SELECT v FROM t WHERE id = 1 -- a
SELECT v FROM t WHERE id = 1 -- b
UPDATE t SET v = 11 WHERE id = 1 -- a
UPDATE t SET v = 15 WHERE id = 1 -- b
COMMIT -- a
COMMIT -- b
SELECT v FROM t WHERE id = 1

-- Read skew, in a read and in the condition of a write.
UPDATE t SET v = id * 10
BEGIN -- a
SELECT v FROM t WHERE id = 1 -- a
UPDATE t SET v = v + CASE id WHEN 1 THEN 2 ELSE -2 END -- b
SELECT v FROM t WHERE id = 2 -- a
DELETE FROM t WHERE v = 20 -- a
ROLLBACK -- a

-- Write skew.
UPDATE t SET v = id * 10
BEGIN -- a
BEGIN -- b
SELECT sum(v) FROM t -- a
SELECT sum(v) FROM t -- b
UPDATE t SET v = v - 30 WHERE id = 1 -- a
UPDATE t SET v = v - 30 WHERE id = 2 -- b
COMMIT -- a
COMMIT -- b
SELECT sum(v) FROM t

-- A phantom, and write skew on rows that are not there.
UPDATE t SET v = id * 10
BEGIN -- a
SELECT count(*) FROM t WHERE v % 3 = 0 -- a
INSERT INTO t VALUES (3, 30) -- b
SELECT count(*) FROM t WHERE v % 3 = 0 -- a
COMMIT -- a
BEGIN -- a
BEGIN -- b
INSERT INTO t SELECT 4, 7 WHERE NOT EXISTS (SELECT FROM t WHERE v = 7) -- a
INSERT INTO t SELECT 5, 7 WHERE NOT EXISTS (SELECT FROM t WHERE v = 7) -- b
COMMIT -- b
COMMIT -- a
SELECT id FROM t WHERE v = 7 ORDER BY id

-- An anomaly that only a reader can see.
BEGIN -- a
SELECT count(*) FROM t -- a
UPDATE t SET v = v + 5 WHERE id = 2 -- b
BEGIN READ ONLY -- c
SELECT v FROM t WHERE id <= 2 ORDER BY id -- c
COMMIT -- c
UPDATE t SET v = 0 WHERE id = 1 -- a
COMMIT -- a

-- The snapshot is fixed by the first statement, and not by BEGIN.
BEGIN -- a
UPDATE t SET v = 1 WHERE id = 1 -- b
SELECT v FROM t WHERE id = 1 -- a
UPDATE t SET v = 2 WHERE id = 1 -- b
SELECT v FROM t WHERE id = 1 -- a
SELECT v FROM t WHERE id = 1 FOR KEY SHARE -- a
SELECT v FROM t WHERE id = 1 FOR SHARE -- a
COMMIT -- a

-- A key that the snapshot cannot see.
BEGIN -- a
SELECT 1 -- a
INSERT INTO t VALUES (9, 9) -- b
SAVEPOINT s -- a
INSERT INTO t VALUES (9, 0) -- a
ROLLBACK TO s -- a
INSERT INTO t VALUES (9, 0) ON CONFLICT DO NOTHING -- a
ROLLBACK TO s -- a
INSERT INTO t VALUES (9, 0) ON CONFLICT (id) DO UPDATE SET v = t.v + 1 RETURNING v -- a
ROLLBACK -- a

-- Write skew in which both sides have been prepared.
BEGIN -- a
BEGIN -- b
UPDATE t SET v = (SELECT max(v) FROM t) WHERE id = 1 -- a
UPDATE t SET v = (SELECT min(v) FROM t) WHERE id = 2 -- b
PREPARE TRANSACTION 'a' -- a
PREPARE TRANSACTION 'b' -- b
COMMIT PREPARED 'a'
COMMIT PREPARED 'b'

-- A transaction that is doomed while it waits for a key fails for that, and not for the key.
BEGIN -- a
BEGIN -- b
SELECT count(*) FROM t -- a
SELECT count(*) FROM t -- b
INSERT INTO t VALUES (20, 0) -- a
INSERT INTO t VALUES (20, 0) -- b
COMMIT -- a
COMMIT -- b
