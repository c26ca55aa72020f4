-- A subquery on the inner side of a nested loop runs for each outer row.
CREATE TABLE jobs (id int PRIMARY KEY, taken bool DEFAULT false)
INSERT INTO jobs VALUES (1)
ANALYZE jobs
INSERT INTO jobs VALUES (2), (3), (4)
BEGIN
UPDATE jobs SET taken = true WHERE id IN (SELECT id FROM jobs WHERE NOT taken ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id
ROLLBACK
BEGIN
DELETE FROM jobs WHERE id = ANY (SELECT id FROM jobs ORDER BY id LIMIT 2 FOR UPDATE)
ROLLBACK
BEGIN
DELETE FROM jobs WHERE (id, taken) IN (SELECT id, taken FROM jobs ORDER BY id LIMIT 1 FOR UPDATE)
ROLLBACK
BEGIN
DELETE FROM jobs WHERE id::numeric IN (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR SHARE)
ROLLBACK
BEGIN
UPDATE jobs SET taken = true FROM (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) q WHERE q.id = jobs.id
ROLLBACK
BEGIN
DELETE FROM jobs WHERE EXISTS (SELECT FROM (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE) q WHERE q.id = jobs.id)
ROLLBACK
CREATE SEQUENCE counter
SELECT id FROM jobs WHERE id IN (SELECT nextval('counter') FROM jobs LIMIT 1)
SELECT count(*) FROM jobs WHERE id IN (SELECT id FROM jobs ORDER BY nextval('counter') LIMIT 1)
SELECT nextval('counter')

-- These subqueries run once, or return the same rows each time.
BEGIN
UPDATE jobs SET taken = true WHERE id = (SELECT id FROM jobs WHERE NOT taken ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id
UPDATE jobs SET taken = true WHERE id = ANY (ARRAY(SELECT id FROM jobs WHERE NOT taken ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)) RETURNING id
WITH next AS (SELECT id FROM jobs WHERE NOT taken ORDER BY id LIMIT 1 FOR UPDATE) UPDATE jobs SET taken = true WHERE id IN (SELECT id FROM next) RETURNING id
DELETE FROM jobs WHERE id IN (SELECT id FROM jobs ORDER BY id LIMIT 1) RETURNING id
DELETE FROM jobs WHERE id < 0 OR id IN (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE) RETURNING id
ROLLBACK
ANALYZE
BEGIN
DELETE FROM jobs WHERE id IN (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE) RETURNING id
DELETE FROM jobs WHERE EXISTS (SELECT FROM (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE) q WHERE q.id = jobs.id) RETURNING id
ROLLBACK
ANALYZE missing

-- An outer condition runs below a subquery's row locks. Connection b lists the rows that are not locked.
CREATE TABLE tasks (id int PRIMARY KEY, rank int, key bigint)
INSERT INTO tasks VALUES (1, 3, 1), (2, 2, 2), (3, 1, 3)
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks FOR UPDATE) q WHERE id = 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT n FROM (SELECT m + 1 AS n FROM (SELECT rank AS m FROM tasks ORDER BY id FOR UPDATE) p) q WHERE n = 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks LIMIT 5 FOR UPDATE) q WHERE id = 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks LIMIT ALL FOR UPDATE) q WHERE id = 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks OFFSET 0 FOR UPDATE) q WHERE id = 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks FOR UPDATE) q WHERE id = (SELECT max(id) FROM tasks) -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks FOR UPDATE) q WHERE id NOT IN (SELECT max(id) FROM tasks) -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks FOR UPDATE) q WHERE id = 1 OR id = 3 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks FOR UPDATE) q WHERE false -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT q.id FROM (SELECT id FROM tasks FOR UPDATE) q JOIN tasks t ON t.id = q.id WHERE t.id = 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT q.id FROM tasks t LEFT JOIN (SELECT id FROM tasks FOR UPDATE) q ON t.id = q.id WHERE t.id = 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT q.id FROM tasks t LEFT JOIN (SELECT id, rank FROM tasks FOR UPDATE) q ON t.id = q.id WHERE q.rank = 1 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT t.id, q.id FROM tasks t LEFT JOIN (SELECT id, rank FROM tasks FOR UPDATE) q ON t.id = q.id AND q.rank > 1 WHERE q.id IS NULL -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT (SELECT rank FROM (SELECT id, rank FROM tasks FOR UPDATE) q WHERE q.id = t.id) FROM tasks t WHERE id < 3 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM tasks WHERE id = 2 AND id IN (SELECT id FROM tasks FOR UPDATE) -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
UPDATE tasks SET rank = 0 FROM (SELECT id FROM tasks FOR UPDATE) q WHERE q.id = tasks.id AND q.id > 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
WITH q AS (SELECT id FROM tasks FOR UPDATE) SELECT id FROM q WHERE id = 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
WITH q AS (SELECT id FROM tasks ORDER BY rank FOR UPDATE) SELECT id FROM q LIMIT 1 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
WITH q AS (SELECT id FROM tasks ORDER BY rank FOR UPDATE) DELETE FROM tasks WHERE id = (SELECT id FROM q LIMIT 1) RETURNING id -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
WITH q AS (SELECT id FROM tasks ORDER BY rank FOR UPDATE) SELECT EXISTS (SELECT FROM q) -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
WITH q AS (SELECT id FROM tasks ORDER BY rank FOR UPDATE) INSERT INTO jobs SELECT id + 10 FROM q LIMIT 2 -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a
BEGIN -- a
WITH q AS (SELECT id FROM tasks ORDER BY rank FOR UPDATE), head AS (SELECT id FROM q LIMIT 1) DELETE FROM tasks USING head WHERE head.id = tasks.id -- a
SELECT id FROM tasks ORDER BY id FOR UPDATE SKIP LOCKED -- b
ROLLBACK -- a

-- A volatile condition runs below a subquery's sort. Connection b lists the keys that are not locked.
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks ORDER BY rank) q WHERE pg_try_advisory_xact_lock(id) LIMIT 1 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks ORDER BY rank OFFSET 0) q WHERE pg_try_advisory_xact_lock(id) LIMIT 1 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks ORDER BY rank LIMIT 2) q WHERE pg_try_advisory_xact_lock(id) LIMIT 1 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
WITH q AS (SELECT id FROM tasks ORDER BY rank) SELECT id FROM q WHERE pg_try_advisory_xact_lock(id) LIMIT 1 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
WITH q AS MATERIALIZED (SELECT id FROM tasks ORDER BY rank) SELECT id FROM q WHERE pg_try_advisory_xact_lock(id) LIMIT 1 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT DISTINCT id, rank FROM tasks ORDER BY rank) q WHERE pg_try_advisory_xact_lock(id) LIMIT 1 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks GROUP BY id ORDER BY max(rank)) q WHERE pg_try_advisory_xact_lock(id) LIMIT 1 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id FROM tasks UNION ALL SELECT rank FROM tasks ORDER BY 1) q WHERE pg_try_advisory_xact_lock(id) LIMIT 1 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id, rank, pg_try_advisory_xact_lock(id) AS locked FROM tasks) q WHERE locked AND rank = 2 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM (SELECT id, rank FROM tasks WHERE pg_try_advisory_xact_lock(id)) q WHERE rank = 2 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM tasks WHERE pg_try_advisory_xact_lock(id) AND rank = 2 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM tasks WHERE pg_try_advisory_xact_lock(id) AND rank + 1 = 2 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM tasks WHERE rank = 2 AND pg_try_advisory_xact_lock(key) -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM tasks WHERE rank > 2 AND pg_try_advisory_xact_lock(key) -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM tasks WHERE pg_try_advisory_xact_lock(key) AND rank > 2 -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a
BEGIN -- a
SELECT id FROM tasks WHERE rank IN (1, 5, 6) AND pg_try_advisory_xact_lock(key) -- a
SELECT n FROM generate_series(1, 3) n WHERE pg_try_advisory_xact_lock(n) -- b
ROLLBACK -- a

-- Pushing a condition changes no result.
SELECT * FROM (SELECT count(*) AS n FROM tasks) q WHERE false
SELECT * FROM (SELECT rank % 2 AS parity, count(*) AS n FROM tasks GROUP BY 1) q WHERE parity = 1 AND n = 2
SELECT * FROM (SELECT DISTINCT ON (rank % 2) id FROM tasks ORDER BY rank % 2, id) q WHERE id > 1
SELECT * FROM (SELECT id, generate_series(1, id) AS n FROM tasks) q WHERE n = 2 AND id = 3
SELECT * FROM (SELECT id FROM tasks EXCEPT SELECT 2) q WHERE id > 1
SELECT * FROM (SELECT id FROM tasks INTERSECT SELECT 2) q WHERE id > 1
SELECT t.id, q.one FROM tasks t LEFT JOIN (SELECT id, 1 AS one FROM tasks WHERE id = 1) q USING (id) WHERE q.one IS NULL
SELECT t.id, q.id FROM tasks t FULL JOIN (SELECT id + 1 AS id FROM tasks) q ON t.id = q.id AND q.id > 2
SELECT * FROM (SELECT t.id, j.id AS other FROM tasks t LEFT JOIN jobs j ON j.id = t.id + 2) q WHERE other IS NULL
SELECT * FROM (SELECT id, 6 / (rank - 1) AS ratio FROM tasks) q WHERE id < 3
