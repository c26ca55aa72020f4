import { setTimeout as sleep } from "node:timers/promises";

import RedisSMQ from "rsmq";

import { sendReceipt, serveOrders } from "../support/orders.js";

const qname = "receipts";
const queues = new RedisSMQ({ host: "redis" });
await queues.createQueueAsync({ qname }).catch((error) => {
  if (error.name !== "queueExists") throw error;
});

if (process.argv[2] === "api") {
  serveOrders((order) => queues.sendMessageAsync({ qname, message: String(order) }));
} else {
  for (;;) {
    const { id, message } = await queues.receiveMessageAsync({ qname });
    if (id) {
      await sendReceipt(Number(message));
      await queues.deleteMessageAsync({ qname, id });
    } else {
      await sleep(1000);
    }
  }
}
