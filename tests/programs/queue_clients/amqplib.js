// A producer and a consumer on amqplib.

import { connect } from "amqplib";

const EXCHANGE = "shop";
const QUEUE = "orders";

/**
 * @param {unknown} error
 * @returns {never}
 */
function exitWithError(error) {
  console.error(error);
  process.exit(1);
}

/** @returns {Promise<import("amqplib").ChannelModel>} */
async function connectToBroker() {
  const connection = await connect(process.env.AMQP_URL ?? exitWithError("AMQP_URL is not set"));
  connection.on("error", exitWithError);
  return connection;
}

/**
 * @param {import("amqplib").Channel} channel
 * @returns {Promise<void>}
 */
async function declareTopology(channel) {
  await channel.assertExchange(EXCHANGE, "topic", { durable: true });
  await channel.assertQueue(QUEUE, { durable: true });
  await channel.bindQueue(QUEUE, EXCHANGE, "order.*");
}

/** @returns {Promise<void>} */
async function produceOrders() {
  const connection = await connectToBroker();
  const channel = await connection.createConfirmChannel();
  channel.on("error", exitWithError);
  channel.on("return", (message) => exitWithError(`the broker returned the message ${message.content}`));
  await declareTopology(channel);
  const options = { persistent: true, mandatory: true, contentType: "application/json" };
  for (const id of [1, 2, 3]) channel.publish(EXCHANGE, "order.created", Buffer.from(JSON.stringify({ id })), options);
  await channel.waitForConfirms();
  await connection.close();
}

/** @returns {Promise<void>} */
async function consumeOrders() {
  const connection = await connectToBroker();
  // A shutdown of the broker emits "close" without "error".
  connection.on("close", (error) => exitWithError(error ?? "the connection to the broker closed"));
  const channel = await connection.createChannel();
  channel.on("error", exitWithError);
  await declareTopology(channel);
  await channel.prefetch(1);
  await channel.consume(QUEUE, (message) => {
    if (message === null) exitWithError("the broker cancelled the consumer");
    console.log(`consumed ${JSON.parse(message.content.toString()).id}`);
    channel.ack(message);
  });
}

const command = process.argv.slice(2).join(" ");
if (command === "produce") {
  await produceOrders();
} else if (command === "consume") {
  await consumeOrders();
} else {
  console.error(`unsupported arguments: ${command}\nusage: amqplib.js produce | consume`);
  process.exit(2);
}
