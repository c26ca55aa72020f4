CREATE TABLE orders (
    id bigint PRIMARY KEY,
    email text NOT NULL
);

CREATE TABLE outbox (
    order_id bigint PRIMARY KEY REFERENCES orders,
    email text NOT NULL,
    sent_at timestamptz
);
