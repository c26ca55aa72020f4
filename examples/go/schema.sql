-- Each table belongs to one service.
CREATE TABLE orders (
    id bigint PRIMARY KEY,
    item text NOT NULL,
    amount bigint NOT NULL,
    state text NOT NULL DEFAULT 'pending'
        CHECK (state IN ('pending', 'confirmed', 'cancelling', 'cancelled'))
);

-- A row with released_at and no reserved_at is a tombstone.
CREATE TABLE reservations (
    order_id bigint PRIMARY KEY,
    item text,
    reserved_at timestamptz,
    released_at timestamptz
);

-- A row with refunded_at and no charged_at is a tombstone.
CREATE TABLE charges (
    order_id bigint PRIMARY KEY,
    amount bigint,
    charged_at timestamptz,
    refunded_at timestamptz
);
