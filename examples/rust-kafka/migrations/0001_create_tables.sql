CREATE TABLE payments (
    id bigint PRIMARY KEY,
    amount bigint NOT NULL
);

CREATE TABLE outbox (
    payment_id bigint PRIMARY KEY REFERENCES payments,
    amount bigint NOT NULL,
    published_at timestamptz
);

-- The remaining tables belong to the reporting service.
CREATE TABLE inbox (
    payment_id bigint PRIMARY KEY
);

CREATE TABLE revenue (
    payment_id bigint NOT NULL,
    amount bigint NOT NULL
);
