CREATE TABLE accounts (id int PRIMARY KEY, name text, region text)
CREATE TABLE entries (id serial PRIMARY KEY, account int, amount numeric(10, 2), tag text, seq int)
CREATE INDEX ON entries (account, seq)
CREATE INDEX ON entries (id) WHERE tag IS NULL
INSERT INTO accounts VALUES (1, 'cash', 'eu'), (2, 'bank', 'eu'), (3, 'fees', NULL), (4, 'void', 'us')
INSERT INTO entries (account, amount, tag, seq) VALUES (1, 10, 'a', 1), (1, -2.5, NULL, 2), (2, 7, 'a', 1), (2, 7, 'b', NULL), (9, 1, NULL, 1), (NULL, NULL, 'b', 3)

-- Joins.
SELECT a.name, e.amount FROM accounts a JOIN entries e ON e.account = a.id ORDER BY e.id
SELECT a.id, e.id FROM accounts a LEFT JOIN entries e ON e.account = a.id AND e.tag = 'a' ORDER BY 1, 2
SELECT a.id FROM accounts a LEFT OUTER JOIN entries e ON e.account = a.id WHERE e.id IS NULL ORDER BY 1
SELECT a.id, e.id FROM accounts a RIGHT JOIN entries e ON e.account = a.id ORDER BY 2
SELECT a.id, e.id FROM accounts a FULL JOIN entries e ON e.account = a.id WHERE a.id IS NULL OR e.id IS NULL ORDER BY 1, 2
SELECT * FROM accounts JOIN entries USING (id) ORDER BY id LIMIT 2
SELECT id, accounts.id FROM accounts FULL JOIN entries USING (id) ORDER BY 1
SELECT count(*) FROM accounts CROSS JOIN entries, accounts b WHERE b.id < accounts.id
SELECT a.id, e.id, b.id FROM accounts a LEFT JOIN (entries e JOIN accounts b ON b.id = e.seq + 2) ON e.account = a.id ORDER BY 1, 2
SELECT a.id, x.amount FROM accounts a, LATERAL (SELECT amount FROM entries WHERE account = a.id ORDER BY id DESC LIMIT 1) x ORDER BY 1
SELECT a.id, x.one FROM accounts a LEFT JOIN LATERAL (SELECT 1 AS one FROM entries WHERE account = a.id LIMIT 1) x ON true ORDER BY 1
SELECT id FROM accounts, entries
SELECT z.id FROM accounts
SELECT 1 FROM accounts a, accounts a
SELECT 1 FROM accounts a, (SELECT a.id) x

-- Subqueries, and null.
SELECT id, (SELECT sum(amount) FROM entries WHERE account = accounts.id) FROM accounts ORDER BY id
SELECT (SELECT id FROM accounts)
SELECT (SELECT id, name FROM accounts)
SELECT id FROM accounts a WHERE EXISTS (SELECT 1 FROM entries e WHERE e.account = a.id AND NOT EXISTS (SELECT * FROM entries f WHERE f.account = a.id AND f.amount < 0))
SELECT id, id IN (SELECT account FROM entries), id NOT IN (SELECT account FROM entries), id NOT IN (SELECT account FROM entries WHERE false) FROM accounts ORDER BY id
SELECT NULL::int IN (SELECT 1 WHERE false), 1 IN (1, NULL), 2 IN (1, NULL), 2 NOT IN (1, NULL), 1.0 IN (1, 2), 'a' IN ('a', 'b')
SELECT 2 = ANY (ARRAY[1, 2]), 2 = ANY ('{1,NULL}'), 2 <> ALL ('{}'), 2 > ALL (SELECT id FROM accounts), 2 > SOME (SELECT id FROM accounts), 1 = ANY (NULL::int[])
SELECT id FROM entries WHERE account = ANY (ARRAY[2, 1, 2]) AND seq IN (1, 2) ORDER BY id
SELECT id FROM entries WHERE (account, seq) IN (SELECT account, max(seq) FROM entries GROUP BY account) ORDER BY id
SELECT id FROM entries WHERE (account, seq) NOT IN (SELECT 2, 1) ORDER BY id
SELECT id FROM entries WHERE (account, tag) IN ((1, 'a'), (2, 'b')) ORDER BY id
SELECT id FROM entries WHERE (account, seq) > (1, 1) ORDER BY account, seq
SELECT (1, NULL) = (1, 2), (1, NULL) = (2, 2), (1, NULL) < (2, 0), (1, NULL) <> (1, 2), ROW(1, 2) <= ROW(1, 2), (1, NULL) IS DISTINCT FROM (1, NULL)
SELECT ARRAY(SELECT name FROM accounts ORDER BY name DESC)

-- Reading through indexes.
SELECT id FROM entries WHERE account = 1 ORDER BY seq DESC LIMIT 1
SELECT id FROM entries WHERE account = 2 ORDER BY seq DESC
SELECT id FROM entries WHERE account = 2 ORDER BY seq DESC NULLS LAST
SELECT id FROM entries WHERE account = 2 AND seq IS NULL
SELECT id FROM entries WHERE account IS NULL
SELECT id FROM entries WHERE account > 1.5 ORDER BY id
SELECT id FROM entries WHERE 2 >= account AND account >= 2 AND seq < 5
SELECT id FROM entries WHERE account BETWEEN 3 AND 1
SELECT id FROM entries WHERE account = NULL OR id = (SELECT max(id) FROM entries)
SELECT id FROM entries WHERE tag IS NULL AND id > 2 ORDER BY id

-- Aggregates and groups.
SELECT count(*), count(amount), count(DISTINCT amount), sum(amount), avg(amount), min(tag), max(amount), sum(seq), avg(seq), sum(id::bigint) FROM entries
SELECT count(*), sum(amount), max(id), array_agg(id), bool_and(true), coalesce(sum(id), 0) FROM entries WHERE false
SELECT account, sum(amount) AS total FROM entries GROUP BY account HAVING count(*) > 1 ORDER BY total DESC
SELECT tag, count(*) FILTER (WHERE amount > 5), bool_or(seq = 1), every(seq = 1) FROM entries GROUP BY 1 ORDER BY tag NULLS FIRST
SELECT seq % 2 AS parity, count(*) FROM entries GROUP BY parity ORDER BY count(*) DESC, 1
SELECT a.name, count(e.id) FROM accounts a LEFT JOIN entries e ON e.account = a.id GROUP BY a.id ORDER BY a.name
SELECT string_agg(tag, '+' ORDER BY id DESC), array_agg(DISTINCT tag), array_agg(seq ORDER BY seq DESC, id), json_agg(seq ORDER BY id), jsonb_agg(tag ORDER BY id) FROM entries
SELECT jsonb_object_agg(name, id), json_object_agg(id, region ORDER BY id), json_agg(a ORDER BY id) FROM accounts a WHERE id > 2
SELECT 1 FROM entries HAVING count(*) > 100
SELECT name, count(*) FROM accounts GROUP BY region
SELECT id FROM accounts WHERE count(*) > 1
SELECT sum(count(*)) FROM accounts
SELECT sum(name) FROM accounts
SELECT region, (SELECT count(*) FROM entries WHERE account = accounts.id) FROM accounts GROUP BY region

-- DISTINCT, set operations, order and limits.
SELECT DISTINCT account, amount FROM entries ORDER BY account DESC, amount
SELECT DISTINCT ON (account) account, id FROM entries ORDER BY account, id DESC
SELECT DISTINCT account FROM entries ORDER BY id
SELECT DISTINCT ON (account) id FROM entries ORDER BY id
SELECT id FROM accounts UNION SELECT account FROM entries ORDER BY 1 DESC LIMIT 4
SELECT 1 AS n UNION ALL SELECT 1.5 UNION ALL SELECT NULL UNION ALL SELECT 1 ORDER BY n
SELECT account FROM entries INTERSECT SELECT id FROM accounts
SELECT account FROM entries EXCEPT ALL SELECT id FROM accounts
SELECT account FROM entries EXCEPT SELECT id FROM accounts
(SELECT id FROM accounts ORDER BY id LIMIT 1) UNION ALL (SELECT id FROM accounts ORDER BY id DESC LIMIT 1)
SELECT 1 UNION SELECT 1, 2
SELECT 1 UNION SELECT true
SELECT id FROM accounts ORDER BY region DESC, id OFFSET 1 FETCH FIRST 2 ROWS ONLY
SELECT id AS name FROM accounts ORDER BY name LIMIT ALL OFFSET 3
SELECT id FROM accounts ORDER BY length(name), -id LIMIT NULL
SELECT id FROM accounts LIMIT -1
SELECT id FROM accounts ORDER BY 2
VALUES (1, 'a'), (2.5, NULL) ORDER BY 1 DESC
SELECT * FROM unnest(ARRAY[1, 2], ARRAY['a']) WITH ORDINALITY AS x(n, s, place) ORDER BY place
SELECT unnest(ARRAY[1, 2, 3]), generate_series(10, 0, -7), 'x'
SELECT g, g + 1 FROM generate_series(1, 2) g
SELECT to_jsonb(a), row_to_json(a), a FROM accounts a WHERE id = 3
SELECT e.id, to_jsonb(a.*) FROM entries e LEFT JOIN accounts a ON a.id = e.account WHERE e.id = 5
WITH x AS (SELECT id FROM accounts WHERE id < 3), y(n) AS MATERIALIZED (SELECT id * 2 FROM x) SELECT * FROM x, y WHERE n > id ORDER BY 1, 2
WITH accounts AS (SELECT 1 AS id) SELECT (SELECT count(*) FROM accounts), (SELECT count(*) FROM public.accounts)

-- Writes.
UPDATE entries e SET amount = amount + a.id, tag = a.name FROM accounts a WHERE a.id = e.account AND a.region = 'eu' RETURNING e.id, amount, tag, a.region
UPDATE accounts SET name = name || '!' FROM entries WHERE account = accounts.id
UPDATE accounts SET (name, region) = (region, name) WHERE id = 1 RETURNING *
UPDATE accounts SET region = DEFAULT, region = 'x'
UPDATE accounts SET id = 3000000000 WHERE false
UPDATE accounts AS a SET name = v.name FROM (VALUES (2, 'two'), (7, 'seven')) AS v(id, name) WHERE v.id = a.id RETURNING a.name
DELETE FROM entries e USING accounts a WHERE a.id = e.account AND a.name = 'two' RETURNING e.id
INSERT INTO accounts SELECT id + 10, name, 'copy' FROM accounts WHERE id > 2 RETURNING id
INSERT INTO accounts (id, name) SELECT '20', 20 RETURNING *
INSERT INTO accounts VALUES (1, 'x'), (30, 'y'), (30, 'z') ON CONFLICT DO NOTHING RETURNING name
INSERT INTO accounts VALUES (31, 'y'), (31, 'z') ON CONFLICT (id) DO UPDATE SET name = excluded.name
INSERT INTO accounts AS a VALUES (1, 'new'), (3, 'new'), (32, 'new') ON CONFLICT (id) DO UPDATE SET name = a.name || excluded.name WHERE a.region IS NULL RETURNING *
INSERT INTO accounts VALUES (1) ON CONFLICT (name) DO NOTHING
INSERT INTO accounts VALUES (1) ON CONFLICT (id) DO UPDATE SET name = name
CREATE UNIQUE INDEX ON entries (tag) WHERE seq = 3
INSERT INTO entries (tag, seq) VALUES ('b', 3) ON CONFLICT (tag) DO NOTHING
INSERT INTO entries (tag, seq) VALUES ('b', 3) ON CONFLICT (tag) WHERE seq = 3 DO UPDATE SET amount = 1 RETURNING id
INSERT INTO entries (id, tag, seq) VALUES (99, 'b', 3) ON CONFLICT (id) DO NOTHING

-- A WITH query that writes runs whole, and nothing else in its statement sees what it wrote.
WITH gone AS (DELETE FROM accounts WHERE id > 10 RETURNING id) SELECT (SELECT count(*) FROM accounts), (SELECT count(*) FROM gone)
WITH made AS (INSERT INTO accounts VALUES (40), (41) RETURNING id) SELECT 1
WITH made AS (INSERT INTO accounts VALUES (42) RETURNING id), noted AS (INSERT INTO entries (account) SELECT id FROM made RETURNING id) UPDATE accounts SET name = 'seen' WHERE id >= 40 RETURNING id, (SELECT id FROM noted)
WITH next AS (SELECT id FROM accounts WHERE name = 'seen' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) DELETE FROM accounts USING next WHERE accounts.id = next.id RETURNING accounts.id
WITH gone AS (DELETE FROM accounts) SELECT * FROM gone
SELECT id, name FROM accounts ORDER BY id

-- A SELECT with no FROM, directly before a clause of its INSERT.
CREATE TABLE singles (a int PRIMARY KEY DEFAULT 0, b bool)
INSERT INTO singles SELECT 7 ON CONFLICT DO NOTHING
INSERT INTO singles SELECT 7 ON CONFLICT DO NOTHING RETURNING a
INSERT INTO singles SELECT 7 AS a ON CONFLICT (a) DO UPDATE SET b = true RETURNING *
INSERT INTO singles SELECT 8 RETURNING a
INSERT INTO singles SELECT 9, 1 IS DISTINCT FROM 2 ON CONFLICT ON CONSTRAINT singles_pkey DO NOTHING RETURNING *
INSERT INTO singles SELECT a FROM singles UNION SELECT 10 ON CONFLICT DO NOTHING RETURNING a
INSERT INTO singles SELECT 10 UNION VALUES (11) ON CONFLICT DO NOTHING RETURNING a
INSERT INTO singles SELECT (SELECT max(a) + 1 FROM singles) ON CONFLICT DO NOTHING RETURNING a
INSERT INTO singles SELECT 13 WHERE false ON CONFLICT DO NOTHING
INSERT INTO singles SELECT 14 LIMIT 1 ON CONFLICT DO NOTHING
INSERT INTO singles SELECT count(*) AS from ON CONFLICT DO NOTHING RETURNING a
INSERT INTO singles SELECT RETURNING a
WITH added AS (INSERT INTO singles SELECT 15 ON CONFLICT DO NOTHING RETURNING a) SELECT a AS returning FROM added
