import Queue from "bee-queue";

import { sendReceipt, serveOrders } from "../support/orders.js";

const queue = new Queue("receipts", { redis: { host: "redis" }, activateDelayedJobs: true });
queue.on("error", console.error);
// If its first connection fails, a queue never connects again, and its worker is a busy loop.
await queue.ready();
queue.process((job) => sendReceipt(job.data.order));
queue.checkStalledJobs(5000, (error) => error && console.error(error));
serveOrders((order) => queue.createJob({ order }).retries(20).backoff("fixed", 600_000).save());
