CREATE TABLE orders (
    id bigint PRIMARY KEY,
    cents bigint NOT NULL CHECK (cents > 0),
    placed_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE outbox (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key text NOT NULL,
    payload text NOT NULL
);
