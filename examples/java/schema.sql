CREATE TABLE jobs (
    id bigint PRIMARY KEY,
    amount bigint NOT NULL,
    attempt integer NOT NULL DEFAULT 0,
    leased_until timestamptz,
    done boolean NOT NULL DEFAULT false
);

CREATE TABLE ledger (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job_id bigint NOT NULL,
    amount bigint NOT NULL
);
