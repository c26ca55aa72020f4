// Installs graphile-worker's schema and the orders table in the database at DATABASE_URL.

import { runMigrations } from "graphile-worker";
import pg from "pg";

const connectionString = process.env.DATABASE_URL;
await runMigrations({ connectionString });

const client = new pg.Client({ connectionString });
await client.connect();
await client.query("CREATE TABLE IF NOT EXISTS orders (id bigint PRIMARY KEY, amount bigint NOT NULL)");
await client.end();
