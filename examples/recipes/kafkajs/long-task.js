// The long task: a timer heartbeats during the work, because KafkaJS itself does so only between messages.
const { setTimeout: sleep } = require('node:timers/promises');
const { Kafka } = require('kafkajs');

/** @typedef {import('kafkajs').KafkaMessage} Message */
const { KAFKA_BROKERS = '', KAFKA_GROUP = '', KAFKA_TOPIC = '', API_URL = '', TIMEOUT_MS } = process.env;
const MAX_TASK_MS = 600_000;
const sessionTimeout = Number(TIMEOUT_MS ?? 30_000);
const heartbeatInterval = Math.min(sessionTimeout / 10, 3000);

const consumer = new Kafka({ brokers: KAFKA_BROKERS.split(',') }).consumer({
  groupId: KAFKA_GROUP,
  sessionTimeout,
  // A member rejoins only after its task. If the group waits less, two members can keep evicting each other.
  rebalanceTimeout: MAX_TASK_MS,
  heartbeatInterval,
  // An idle consumer heartbeats only between fetches.
  maxWaitTimeInMs: Math.min(heartbeatInterval, 500),
});
let stopping = false;
consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || process.exit(1));

/** Your handler goes here. @type {(message: Message) => Promise<void>} */
async function handle(message) {
  const body = String(message.value ?? '');
  const response = await fetch(API_URL, { method: 'POST', body, signal: AbortSignal.timeout(MAX_TASK_MS) });
  await response.arrayBuffer();
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
}

/** Throws if it gives up, so that the message is not committed. @type {import('kafkajs').EachMessageHandler} */
async function eachMessage({ message, heartbeat }) {
  // KafkaJS meets the same error at its next heartbeat, and then rejoins.
  const timer = setInterval(() => heartbeat().catch((error) => console.error(`heartbeat: ${error}`)), heartbeatInterval);
  try {
    while (!stopping) {
      try {
        return await handle(message);
      } catch (error) {
        console.error(`retrying offset ${message.offset}: ${error}`);
        await Promise.all([heartbeat(), sleep(500)]);
      }
    }
    throw new Error('stopping');
  } finally {
    clearInterval(timer);
  }
}

async function main() {
  process.on('SIGTERM', () => {
    stopping = true;
    consumer.disconnect().finally(() => process.exit(0));
  });
  await consumer.subscribe({ topics: [KAFKA_TOPIC], fromBeginning: true });
  await consumer.run({ autoCommitThreshold: 1, eachMessage });
}

main();
