// A producer and a consumer of a Redis stream on ioredis.

import { hostname } from "node:os";
import { Redis } from "ioredis";

const STREAM = "orders";
const GROUP = "billing";
const BLOCK_TIMEOUT_MS = 5000;

/** @typedef {[id: string, fields: string[]]} StreamEntry */

/**
 * @param {unknown} error
 * @returns {never}
 */
function exitWithError(error) {
  console.error(error);
  process.exit(1);
}

/** @returns {Redis} */
function connectToRedis() {
  return new Redis(process.env.REDIS_URL ?? exitWithError("REDIS_URL is not set"));
}

/** @returns {Promise<void>} */
async function produceOrders() {
  const redis = connectToRedis();
  // The library reconnects and resends the unanswered commands, so an entry may be added twice.
  redis.on("error", (error) => console.error(`connection error: ${error}`));
  for (const id of [1, 2, 3]) await redis.xadd(STREAM, "*", "body", JSON.stringify({ id }));
  redis.disconnect();
}

/**
 * @param {Redis} redis
 * @returns {Promise<void>}
 */
async function createGroup(redis) {
  try {
    await redis.xgroup("CREATE", STREAM, GROUP, "0", "MKSTREAM");
  } catch (error) {
    if (!(error instanceof Error && error.message.startsWith("BUSYGROUP"))) throw error;
  }
}

/**
 * Reads, prints and acknowledges at most one entry.
 *
 * @param {Redis} redis
 * @param {"0" | ">"} startId "0" reads this consumer's pending entries, and ">" blocks for a new one.
 * @returns {Promise<number>} The number of entries.
 */
async function consumeEntries(redis, startId) {
  const reply = /** @type {[stream: string, entries: StreamEntry[]][] | null} */ (
    await redis.xreadgroup("GROUP", GROUP, hostname(), "COUNT", 1, "BLOCK", BLOCK_TIMEOUT_MS, "STREAMS", STREAM, startId)
  );
  const entries = reply?.[0][1] ?? [];
  for (const [entryId, [, body]] of entries) {
    console.log(`consumed ${JSON.parse(body).id}`);
    await redis.xack(STREAM, GROUP, entryId);
  }
  return entries.length;
}

/** @returns {Promise<never>} */
async function consumeOrders() {
  const redis = connectToRedis();
  // A transparent reconnection would leave an entry pending if its reply was lost. A restart reads it again.
  redis.on("error", exitWithError);
  redis.on("close", () => exitWithError("the connection to Redis closed"));
  await createGroup(redis);
  while ((await consumeEntries(redis, "0")) > 0);
  for (;;) await consumeEntries(redis, ">");
}

const command = process.argv.slice(2).join(" ");
if (command === "produce") {
  await produceOrders();
} else if (command === "consume") {
  await consumeOrders();
} else {
  console.error(`unsupported arguments: ${command}\nusage: ioredis.js produce | consume`);
  process.exit(2);
}
