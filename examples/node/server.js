// An order API, and a worker that charges the card of each order.

import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { createServer, request as createRequest } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";

import { runTaskList } from "graphile-worker";
import pg from "pg";

/** @typedef {{ id: number, amount: number }} Order */

const IS_FIXED = process.env.FIXED === "1";
const CHARGES_URL = new URL(process.env.CHARGES_URL ?? "");
const CONNECT_RETRY_MS = 5_000;
const CHARGE_TIMEOUT_MS = 30_000;
// NOTIFY wakes the worker for a new job, so only retries depend on polling.
const POLL_INTERVAL_MS = 30_000;

// max_attempts is a smallint, and this is its maximum.
const INSERT_ORDER = `
  WITH created AS (
    INSERT INTO orders (id, amount) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id, amount
  )
  SELECT graphile_worker.add_job('charge', to_json(created), max_attempts => 32767) FROM created`;

// The worker reserves one of the connections for LISTEN.
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, max: 2, idleTimeoutMillis: 0 });
pool.on("error", logError);
pool.on("connect", (client) => client.on("error", logError));

/** @param {unknown} error */
function logError(error) {
  console.error(String(error));
}

/**
 * Writes an order and its job atomically. A repeated order id changes nothing.
 * @param {import("node:http").IncomingMessage} request
 * @returns {Promise<number>} The status of the response.
 */
async function createOrder(request) {
  if (request.method !== "POST" || request.url !== "/orders") return 404;
  const order = /** @type {Order | null} */ (await json(request).catch(() => null));
  if (!order || !Number.isSafeInteger(order.id) || !Number.isSafeInteger(order.amount)) return 400;
  await pool.query(INSERT_ORDER, [order.id, order.amount]);
  return 201;
}

/**
 * Charges the card for the order in `payload`. A rejection makes graphile-worker retry the job.
 * @param {unknown} payload
 * @returns {Promise<void>}
 */
function chargeCard(payload) {
  const order = /** @type {Order} */ (payload);
  // BUG: with a random key, the API cannot recognize a retry of a charge that succeeded.
  const key = IS_FIXED ? `charge-${order.id}` : randomUUID();
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  return new Promise((resolve, reject) => {
    const request = createRequest(CHARGES_URL, { method: "POST", headers, timeout: CHARGE_TIMEOUT_MS }, (response) => {
      const status = response.resume().statusCode ?? 0;
      if (status >= 200 && status < 300) resolve();
      else reject(new Error(`status ${status} for the charge of order ${order.id}`));
    });
    request.on("timeout", () => request.destroy(new Error(`timeout for the charge of order ${order.id}`)));
    request.on("error", reject);
    request.end(JSON.stringify({ order: order.id, amount: order.amount }));
  });
}

/** Resolves once the database accepts a connection, so that an outage does not cause a restart loop. */
async function waitForDatabase() {
  for (;;) {
    try {
      return (await pool.connect()).release();
    } catch (error) {
      logError(error);
      await setTimeout(CONNECT_RETRY_MS);
    }
  }
}

/** Starts the worker, and exits the process for a restart if the worker cannot continue. */
function startWorker() {
  /** @type {import("graphile-worker").WorkerEvents} */
  const events = new EventEmitter();
  // graphile-worker 0.16 does not replace a worker that failed to release a job.
  events.on("worker:fatalError", ({ error }) => exitWithError(error));
  // It also caches a failed lookup of the task identifiers, and rethrows that error at each poll.
  /** @type {unknown} */
  let previousError;
  events.on("worker:getJob:error", ({ error }) => {
    if (error === previousError) exitWithError(error);
    previousError = error;
  });
  runTaskList({ concurrency: 1, pollInterval: POLL_INTERVAL_MS, events }, { charge: chargeCard }, pool);
}

/** @param {unknown} error */
function exitWithError(error) {
  logError(error);
  process.exit(1);
}

await waitForDatabase();
startWorker();
createServer(async (request, response) => {
  try {
    response.statusCode = await createOrder(request);
  } catch (error) {
    logError(error);
    response.statusCode = 503;
  }
  response.end();
}).listen(Number(process.env.PORT), "127.0.0.1");
