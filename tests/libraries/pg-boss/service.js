import PgBoss from "pg-boss";

import { sendReceipt, serveOrders } from "../support/orders.js";

const boss = new PgBoss(process.env.DATABASE_URL);
boss.on("error", console.error);
await boss.start();
await boss.createQueue("receipts");
if (process.argv[2] === "setup") {
  await boss.stop();
} else {
  await boss.work("receipts", ([job]) => sendReceipt(job.data.order));
  serveOrders((order) => boss.send("receipts", { order }, { retryLimit: 20, retryDelay: 600 }));
}
