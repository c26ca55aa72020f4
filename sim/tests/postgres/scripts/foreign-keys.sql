CREATE TABLE parent (id int PRIMARY KEY, code text UNIQUE, note text)
CREATE TABLE plain (id int, p int REFERENCES parent)
CREATE TABLE follower (id int PRIMARY KEY, code text, FOREIGN KEY (code) REFERENCES parent (code) ON DELETE CASCADE ON UPDATE CASCADE)
CREATE TABLE grandchild (f int DEFAULT 2 REFERENCES follower ON DELETE SET NULL ON UPDATE SET DEFAULT)
CREATE TABLE bad (p text REFERENCES parent (note))
CREATE TABLE bad (p text REFERENCES parent)
INSERT INTO parent VALUES (1, 'a'), (2, 'b'), (3, 'c')
INSERT INTO plain VALUES (1, 1), (2, NULL)
INSERT INTO plain VALUES (3, 9)
UPDATE plain SET p = 9
DELETE FROM parent WHERE id = 1
UPDATE parent SET id = 7 WHERE id = 1
INSERT INTO follower VALUES (1, 'b'), (2, 'c'), (3, 'c')
INSERT INTO grandchild VALUES (1), (3)
UPDATE parent SET code = 'bb' WHERE id = 2
UPDATE follower SET id = 4 WHERE id = 3
SELECT * FROM follower ORDER BY id
DELETE FROM parent WHERE id = 2
SELECT * FROM grandchild ORDER BY f

-- The check comes at the end of the statement.
CREATE TABLE tree (id int PRIMARY KEY, up int REFERENCES tree ON DELETE CASCADE)
INSERT INTO tree VALUES (1, 2), (2, 3), (3, NULL), (4, 4)
DELETE FROM tree WHERE id = 3
SELECT * FROM tree
WITH child AS (INSERT INTO plain VALUES (5, 5)) INSERT INTO parent VALUES (5)

-- Two columns, and nulls.
CREATE TABLE pair (a int, b int, PRIMARY KEY (a, b))
CREATE TABLE loose (a bigint, b int, FOREIGN KEY (b, a) REFERENCES pair (b, a))
CREATE TABLE tight (a int, b int, FOREIGN KEY (a, b) REFERENCES pair MATCH FULL)
INSERT INTO pair VALUES (1, 2)
INSERT INTO loose VALUES (1, 2), (7, NULL)
INSERT INTO loose VALUES (2, 1)
INSERT INTO loose VALUES (9000000000, 2)
INSERT INTO tight VALUES (NULL, NULL), (1, 2)
INSERT INTO tight VALUES (7, NULL)

-- A child's insert holds its parent's key, and nothing else of it.
BEGIN -- a
INSERT INTO plain VALUES (6, 3) -- a
UPDATE parent SET note = 'free' WHERE id = 3 -- b
DELETE FROM parent WHERE id = 3 -- b
COMMIT -- a
BEGIN -- a
INSERT INTO parent VALUES (8) -- a
INSERT INTO plain VALUES (8, 8) -- b
COMMIT -- a
BEGIN -- a
DELETE FROM parent WHERE id = 8 -- a
INSERT INTO plain VALUES (8, 8) -- b
COMMIT -- a

-- A child that the snapshot cannot see.
INSERT INTO parent VALUES (9, 'i'), (10, 'j')
BEGIN ISOLATION LEVEL REPEATABLE READ -- a
SAVEPOINT s -- a
SELECT 1 -- a
INSERT INTO plain VALUES (9, 9)
INSERT INTO follower VALUES (10, 'j')
DELETE FROM parent WHERE id = 9 -- a
ROLLBACK TO s -- a
DELETE FROM parent WHERE id = 10 -- a
ROLLBACK -- a

-- Deferred.
CREATE TABLE later (p int REFERENCES parent DEFERRABLE INITIALLY DEFERRED)
BEGIN
INSERT INTO later VALUES (20)
INSERT INTO parent VALUES (20)
DELETE FROM parent WHERE id = 20
INSERT INTO parent VALUES (20)
COMMIT
BEGIN
INSERT INTO later VALUES (21)
COMMIT
INSERT INTO later VALUES (21)
SELECT * FROM later
DROP TABLE parent
TRUNCATE parent
TRUNCATE parent CASCADE
SELECT count(*) FROM plain
DROP TABLE parent CASCADE
INSERT INTO plain VALUES (1, 99)
