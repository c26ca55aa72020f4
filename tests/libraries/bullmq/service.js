import { Queue, Worker } from "bullmq";

import { sendReceipt, serveOrders } from "../support/orders.js";

const connection = { host: "redis" };
const queue = new Queue("receipts", { connection });
const worker = new Worker("receipts", (job) => sendReceipt(job.data.order), { connection });
for (const emitter of [queue, worker]) emitter.on("error", console.error);
serveOrders((order) => queue.add("send", { order }, { attempts: 20, backoff: { type: "exponential", delay: 1000 } }));
