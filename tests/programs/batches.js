// What docs/clients.md says of KafkaJS's eachBatch: node batches.js (safe | default)
// It returns after the first chunk of each batch, as a handler does that is cut short.
const fs = require('node:fs');
const { Kafka, logLevel } = require('kafkajs');

async function main() {
  const kafka = new Kafka({ brokers: process.env.LAGBENCH_BROKERS.split(','), logLevel: logLevel.NOTHING });
  const consumer = kafka.consumer({ groupId: process.env.LAGBENCH_GROUP, maxWaitTimeInMs: 100 });
  process.on('SIGTERM', () => consumer.disconnect().finally(() => process.exit(0)));
  await consumer.subscribe({ topics: [process.env.LAGBENCH_TOPIC] });
  await consumer.run({
    ...(process.argv[2] === 'safe' && { eachBatchAutoResolve: false }),
    async eachBatch({ batch, resolveOffset, heartbeat }) {
      const chunk = batch.messages.slice(0, 20);
      const lines = chunk.map((message) => `${Date.now() * 1000} done ${message.headers['lagbench-id']}\n`);
      fs.appendFileSync(process.env.LAGBENCH_REPORT, lines.join(''));
      resolveOffset(chunk.at(-1).offset);
      await heartbeat();
    },
  });
}

main();
