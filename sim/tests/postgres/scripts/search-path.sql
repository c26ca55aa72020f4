CREATE TYPE mood AS ENUM ('ok')
CREATE TABLE parents (id serial PRIMARY KEY, feels mood DEFAULT 'ok')
CREATE TABLE children (parent int REFERENCES parents ON DELETE CASCADE)
SET search_path = ''
SELECT * FROM parents
SELECT * FROM parents -- a
INSERT INTO parents DEFAULT VALUES
INSERT INTO public.parents DEFAULT VALUES RETURNING *
INSERT INTO public.children VALUES (1)
DELETE FROM public.parents
WITH parents AS (SELECT 1) SELECT * FROM parents
SELECT 'ok'::mood
SELECT 'ok'::public.mood
SELECT nextval('parents_id_seq')
SELECT nextval('public.parents_id_seq')
CREATE TABLE t (a int)
CREATE TABLE IF NOT EXISTS parents (a int)
CREATE TABLE public.t (a mood)
CREATE TABLE public.t (a int REFERENCES parents)
CREATE TABLE public.t (a int DEFAULT nextval('parents_id_seq'))
CREATE TABLE public.t (a serial PRIMARY KEY)
CREATE INDEX ON t (a)
CREATE INDEX t_a ON public.t (a)
CREATE TYPE colour AS ENUM ('red')
CREATE SEQUENCE ids
CREATE VIEW v AS SELECT 1
CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'
ALTER TABLE t ADD b int
ALTER TYPE mood ADD VALUE 'sad'
TRUNCATE t
DROP INDEX t_a
DROP TYPE mood
DROP TABLE t
DROP TABLE IF EXISTS t
SET search_path = "$user", public
SELECT * FROM t
SELECT pg_catalog.set_config('search_path', '', false)
SELECT * FROM t
RESET search_path
BEGIN
SET LOCAL search_path TO pg_catalog
SELECT * FROM t
ROLLBACK
BEGIN
SET search_path = ''
ROLLBACK
SELECT * FROM t
SET search_path = ''
RESET ALL
SELECT * FROM t
