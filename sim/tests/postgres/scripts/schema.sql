SET client_min_messages = warning
SET statement_timeout = 0
CREATE EXTENSION IF NOT EXISTS pgcrypto
CREATE SCHEMA billing
CREATE SCHEMA IF NOT EXISTS billing
CREATE SCHEMA billing
CREATE TABLE nowhere.t (a int)
CREATE TYPE billing."State" AS ENUM ('new', 'paid')
DO $$ BEGIN CREATE TYPE billing."State" AS ENUM ('x'); EXCEPTION WHEN duplicate_object THEN null; END $$
CREATE TYPE billing."State" AS ENUM ('x')
CREATE TABLE billing."Invoice" ("Id" bigint GENERATED ALWAYS AS IDENTITY (START WITH 100 INCREMENT BY 5) PRIMARY KEY, state billing."State" NOT NULL DEFAULT 'new', total numeric(8, 2) CHECK (total >= 0), tax numeric GENERATED ALWAYS AS (total * 0.2) STORED, currency char(3) DEFAULT 'EU', ref varchar(4), at timestamp(3) with time zone DEFAULT CURRENT_TIMESTAMP) WITH (fillfactor = 70)
CREATE TABLE IF NOT EXISTS billing."Invoice" (other int)
CREATE TABLE billing."Invoice" (other int)
COMMENT ON TABLE billing."Invoice" IS 'what is owed; and when'
GRANT SELECT ON billing."Invoice" TO PUBLIC
ALTER TABLE billing."Invoice" OWNER TO crashpoint
INSERT INTO billing."Invoice" (total) VALUES (1.005), (DEFAULT) RETURNING "Id", state, total, tax, currency
INSERT INTO billing."Invoice" ("Id") VALUES (1)
INSERT INTO billing."Invoice" ("Id") OVERRIDING SYSTEM VALUE VALUES (1) RETURNING "Id"
INSERT INTO billing."Invoice" (tax) VALUES (1)
INSERT INTO billing."Invoice" (total) VALUES (-1)
INSERT INTO billing."Invoice" (total) VALUES (1000000)
INSERT INTO billing."Invoice" (state) VALUES (NULL)
INSERT INTO billing."Invoice" (state) VALUES ('lost')
INSERT INTO billing."Invoice" (ref) VALUES ('toolong')
INSERT INTO billing."Invoice" (ref, currency) VALUES ('ok      ', 'USD') RETURNING "Id", ref || '|', currency
INSERT INTO billing."Invoice" (total) VALUES (true)
INSERT INTO billing."Invoice" (nope) VALUES (1)
INSERT INTO billing."Invoice" (total, ref) VALUES (1)
INSERT INTO billing.invoice DEFAULT VALUES
UPDATE billing."Invoice" SET total = 10, state = 'paid' WHERE "Id" = 100 RETURNING tax
SELECT Id FROM billing."Invoice"
SELECT billing."Invoice"."Id" FROM billing."Invoice" WHERE currency = 'EU ' AND state > 'new'
ALTER TYPE billing."State" ADD VALUE 'sent' BEFORE 'paid'
ALTER TYPE billing."State" ADD VALUE IF NOT EXISTS 'sent'
ALTER TYPE billing."State" ADD VALUE 'void'
SELECT s::billing."State" FROM unnest(ARRAY['void', 'paid', 'sent', 'new']) s ORDER BY 1
SELECT max(state), min(state)::text FROM billing."Invoice"
DROP TYPE billing."State"

-- Sequences.
CREATE SEQUENCE s AS smallint INCREMENT BY 2 MINVALUE 1 MAXVALUE 5 START WITH 3 CACHE 1
SELECT nextval('s'), nextval('public.s'::regclass)
SELECT nextval('s')
ALTER SEQUENCE s CYCLE
SELECT nextval('s'), setval('s', 2), nextval('s'), setval('s', 2, false), nextval('s')
SELECT setval('s', 9)
ALTER SEQUENCE s RESTART
SELECT nextval('s')
CREATE SEQUENCE down INCREMENT -1
SELECT nextval('down'), nextval('down')
SELECT nextval('missing')
DROP SEQUENCE down

-- Unique keys and indexes.
CREATE TABLE t (id serial PRIMARY KEY, email text, live boolean DEFAULT true, a int, b int, UNIQUE (a, b), CONSTRAINT ordered CHECK (a <= b))
CREATE UNIQUE INDEX one_live ON t (lower(email)) WHERE live
CREATE INDEX CONCURRENTLY IF NOT EXISTS by_a ON t USING btree (a DESC NULLS LAST) INCLUDE (b)
CREATE INDEX by_a ON t (b)
CREATE INDEX ON t ((now()))
INSERT INTO t (email, a) VALUES ('A@x', 1), (NULL, 1), (NULL, 1)
INSERT INTO t (email) VALUES ('a@X')
INSERT INTO t (email, live) VALUES ('a@X', false) RETURNING id
UPDATE t SET live = true
UPDATE t SET b = 1
UPDATE t SET id = id + 1
SELECT id FROM t WHERE lower(email) = 'a@x' AND live
SELECT setval(pg_get_serial_sequence('t', 'id'), (SELECT max(id) + 10 FROM t))
CREATE TABLE n (a int, UNIQUE NULLS NOT DISTINCT (a))
INSERT INTO n VALUES (NULL), (NULL)

-- ALTER TABLE, with rows in it.
ALTER TABLE t ADD COLUMN n int NOT NULL
ALTER TABLE t ADD COLUMN n int NOT NULL DEFAULT 7, ADD COLUMN IF NOT EXISTS a int, ADD seq bigserial UNIQUE
ALTER TABLE t ADD CONSTRAINT small CHECK (n < 5)
ALTER TABLE t ADD CONSTRAINT small CHECK (n < 5) NOT VALID
INSERT INTO t DEFAULT VALUES
ALTER TABLE t VALIDATE CONSTRAINT small
ALTER TABLE t DROP CONSTRAINT small, DROP CONSTRAINT IF EXISTS nothing
ALTER TABLE t DROP CONSTRAINT nothing
ALTER TABLE t ADD UNIQUE (a)
ALTER TABLE t ALTER COLUMN email SET NOT NULL
ALTER TABLE t ALTER n TYPE text USING 'n' || n, ALTER n DROP NOT NULL
ALTER TABLE t ALTER n DROP DEFAULT
ALTER TABLE t ALTER n TYPE int
ALTER TABLE ONLY t ALTER COLUMN a SET DATA TYPE bigint, ALTER a SET DEFAULT 3000000000
ALTER TABLE t RENAME COLUMN n TO note
ALTER TABLE t DROP COLUMN email
ALTER TABLE t RENAME TO u
ALTER TABLE IF EXISTS t ADD x int
INSERT INTO u DEFAULT VALUES RETURNING *
INSERT INTO u VALUES (50, true, 2, 1)
SELECT * FROM u ORDER BY id
ALTER TABLE u DROP CONSTRAINT t_a_b_key, DROP CONSTRAINT t_seq_key
ALTER TABLE u RENAME CONSTRAINT t_pkey TO u_pkey
INSERT INTO u (id) VALUES (1) ON CONFLICT ON CONSTRAINT u_pkey DO NOTHING
DROP INDEX u_pkey
DROP INDEX IF EXISTS one_live
DROP INDEX by_a
ALTER TABLE n ADD CONSTRAINT to_u FOREIGN KEY (a) REFERENCES u
INSERT INTO n VALUES (4)
ALTER TABLE u ADD FOREIGN KEY (b) REFERENCES n (a), ADD FOREIGN KEY (id) REFERENCES n (a)

-- As pg_dump writes it.
CREATE TABLE public.dumped (id integer NOT NULL, other bigint NOT NULL, kind character varying(10) DEFAULT 'a'::character varying, tags text[] DEFAULT '{}'::text[], CONSTRAINT kinds CHECK (((kind)::text = ANY ((ARRAY['a'::character varying, 'b'::character varying])::text[]))))
CREATE SEQUENCE public.dumped_id_seq AS integer START WITH 1 INCREMENT BY 1 NO MINVALUE NO MAXVALUE CACHE 1
ALTER SEQUENCE public.dumped_id_seq OWNED BY public.dumped.id
ALTER TABLE ONLY public.dumped ALTER COLUMN id SET DEFAULT nextval('public.dumped_id_seq'::regclass)
ALTER TABLE public.dumped ALTER COLUMN other ADD GENERATED BY DEFAULT AS IDENTITY (SEQUENCE NAME public.dumped_other_seq START WITH 9 INCREMENT BY 1 NO MINVALUE NO MAXVALUE CACHE 1)
ALTER TABLE ONLY public.dumped ADD CONSTRAINT dumped_pkey PRIMARY KEY (id)
CREATE INDEX dumped_tags ON public.dumped USING gin (tags)
SELECT pg_catalog.setval('public.dumped_id_seq', 41, true)
INSERT INTO dumped DEFAULT VALUES RETURNING *
INSERT INTO dumped (kind) VALUES ('c')
TRUNCATE dumped RESTART IDENTITY
INSERT INTO dumped DEFAULT VALUES RETURNING id, other

-- A change to the schema is part of its transaction.
BEGIN
CREATE TABLE brief (a int)
INSERT INTO brief VALUES (1)
SAVEPOINT s
ALTER TABLE brief ADD b int DEFAULT 2
DROP TABLE dumped
SELECT * FROM brief
ROLLBACK TO s
SELECT * FROM brief, (SELECT count(*) FROM dumped) d
ROLLBACK
SELECT * FROM brief
DROP TABLE brief
DROP TABLE IF EXISTS brief, n, u
