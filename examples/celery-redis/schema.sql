CREATE TABLE orders (
    id bigint PRIMARY KEY,
    email text NOT NULL,
    receipt_sent_at timestamptz
);
