CREATE TABLE inbox (order_id bigint PRIMARY KEY);

CREATE TABLE sales (order_id bigint NOT NULL, cents bigint NOT NULL);
