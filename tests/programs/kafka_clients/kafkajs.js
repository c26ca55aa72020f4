// A producer, a consumer and a transactional processor on KafkaJS.

import { hostname } from "node:os";
import kafkajs from "kafkajs";

const { CompressionTypes, Kafka, Partitioners, logLevel } = kafkajs;

const USAGE = "usage: kafkajs.js produce plain|idempotent|transactional none|gzip | consume eager | transform";
const MODES = ["plain", "idempotent", "transactional"];
const CODECS = new Map([
  ["none", CompressionTypes.None],
  ["gzip", CompressionTypes.GZIP],
]);

// At the default level, the library logs to stdout.
const kafka = new Kafka({ brokers: [process.env.KAFKA ?? ""], logLevel: logLevel.WARN });

/**
 * @param {unknown} error
 * @returns {never}
 */
function exitWithError(error) {
  console.error(error);
  process.exit(1);
}

/**
 * @param {import("kafkajs").ProducerConfig} config
 * @returns {Promise<import("kafkajs").Producer>}
 */
async function connectProducer(config) {
  const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner, ...config });
  await producer.connect();
  return producer;
}

/**
 * @param {string} groupId
 * @returns {Promise<import("kafkajs").Consumer>}
 */
async function subscribeToOrders(groupId) {
  const consumer = kafka.consumer({ groupId, readUncommitted: false });
  consumer.on(consumer.events.CRASH, ({ payload }) => {
    if (!payload.restart) exitWithError(payload.error);
  });
  await consumer.connect();
  await consumer.subscribe({ topics: ["orders"], fromBeginning: true });
  return consumer;
}

/**
 * @param {string} offset
 * @returns {string}
 */
function getNextOffset(offset) {
  return String(BigInt(offset) + 1n);
}

/**
 * @param {string} mode
 * @param {string} codec
 * @returns {Promise<void>}
 */
async function produceOrders(mode, codec) {
  /** @type {(ids: number[]) => import("kafkajs").ProducerRecord} */
  const createBatch = (ids) => ({
    topic: "orders",
    compression: CODECS.get(codec),
    messages: ids.map((id) => ({
      key: String(id),
      value: JSON.stringify({ id, padding: "x".repeat(200) }),
      headers: { source: "test" },
      partition: id % 2,
    })),
  });
  const orders = createBatch([1, 2, 3, 4, 5, 6]);
  const producer = await connectProducer({
    ...(mode !== "plain" && { idempotent: true, maxInFlightRequests: 1 }),
    ...(mode === "transactional" && { transactionalId: "producer" }),
  });
  if (mode === "transactional") {
    const aborted = await producer.transaction();
    await aborted.send(createBatch([101, 102]));
    await aborted.abort();
    const committed = await producer.transaction();
    await committed.send(orders);
    await committed.commit();
  } else {
    await producer.send(orders);
  }
  await producer.disconnect();
}

/** @returns {Promise<void>} */
async function consumeOrders() {
  const consumer = await subscribeToOrders("billing");
  await consumer.run({
    autoCommit: false,
    eachMessage: async ({ topic, partition, message }) => {
      console.log(`consumed ${message.key}`);
      try {
        await consumer.commitOffsets([{ topic, partition, offset: getNextOffset(message.offset) }]);
      } catch (error) {
        console.error(`commit failed: ${error}`);
      }
    },
  });
}

/**
 * Copies each order to `invoices`, exactly once if there is a single replica. KafkaJS sends no group generation with
 * the offsets, so the broker cannot fence a replica that has lost its partitions.
 *
 * @returns {Promise<void>}
 */
async function transformOrders() {
  const producer = await connectProducer({
    transactionalId: `invoicer-${hostname()}`,
    idempotent: true,
    maxInFlightRequests: 1,
  });
  // The first call of transaction() sends InitProducerId, which ends the predecessor's transaction. That must precede
  // the consumer's read of the committed offsets.
  let transaction = await producer.transaction();
  const consumer = await subscribeToOrders("invoicing");
  await consumer.run({
    autoCommit: false,
    eachMessage: async ({ topic, partition, message }) => {
      try {
        await transaction.send({ topic: "invoices", messages: [{ key: message.key, value: message.value }] });
        await transaction.sendOffsets({
          consumerGroupId: "invoicing",
          topics: [{ topic, partitions: [{ partition, offset: getNextOffset(message.offset) }] }],
        });
        await transaction.commit();
        transaction = await producer.transaction();
      } catch (error) {
        // The library would redeliver the record, although the commit may have succeeded.
        exitWithError(error);
      }
    },
  });
}

const commandArguments = process.argv.slice(2);
const [command, mode, codec] = commandArguments;
if (commandArguments.length === 3 && command === "produce" && MODES.includes(mode) && CODECS.has(codec)) {
  await produceOrders(mode, codec);
} else if (commandArguments.join(" ") === "consume eager") {
  await consumeOrders();
} else if (commandArguments.join(" ") === "transform") {
  await transformOrders();
} else {
  console.error(`unsupported arguments: ${commandArguments.join(" ")}\n${USAGE}`);
  process.exit(2);
}
