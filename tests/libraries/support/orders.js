// What every Node.js service has: an order API, and a call to the mail API.
import { once } from "node:events";
import { createServer, request } from "node:http";

/** Rejects unless the mail API responds with 2xx. */
export async function sendReceipt(order) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": String(order) };
  const call = request("http://mail/receipts", { method: "POST", headers, agent: false, timeout: 10_000 });
  call.on("timeout", () => call.destroy(new Error("timeout")));
  const [response] = await once(call.end(JSON.stringify({ order })), "response");
  response.resume();
  if (response.statusCode >= 300) throw new Error(`status ${response.statusCode}`);
}

/** Responds to `POST /orders/ID` with 201 once `enqueue(ID)` has resolved. */
export function serveOrders(enqueue) {
  createServer((incoming, response) => {
    enqueue(Number(incoming.url.split("/").pop())).then(
      () => response.writeHead(201).end(),
      () => response.writeHead(500).end(),
    );
  }).listen(8000, "127.0.0.1");
}
