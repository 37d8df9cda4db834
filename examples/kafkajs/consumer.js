// A KafkaJS consumer for lagbench: node consumer.js DESIGN [LOG_EVERY]
const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const { Kafka, logLevel } = require('kafkajs');

const [design, logEvery] = process.argv.slice(2);
/** @type {(name: string) => string} */
const env = (name) => process.env[`LAGBENCH_${name}`] ?? '';
const file = fs.openSync(env('REPORT'), 'a');
/** @type {(event: string) => number} */
const report = (event) => fs.writeSync(file, `${Math.round((performance.timeOrigin + performance.now()) * 1000)} ${event}\n`);

/** @typedef {{ id: string, workMs: number, payload: string }} Job */
let finished = 0;

/** Your handler goes here. @type {(job: Job) => Promise<void>} */
async function work({ id, workMs, payload }) {
  JSON.parse(payload);
  if (workMs > 0) await sleep(workMs);
  if (logEvery && ++finished % Number(logEvery) === 0) {
    console.log(`${new Date().toISOString()} INFO processed message id=${id}`.padEnd(94, '.'));
  }
  report(`done ${id}`);
}

/** Starts a BullMQ worker, and returns what hands it a job. @type {() => (job: Job) => Promise<unknown>} */
function offload() {
  const { Queue, Worker } = require('bullmq');
  const options = { connection: { url: env('REDIS_URL') }, prefix: env('REDIS_PREFIX') };
  const queue = new Queue('jobs', options);
  new Worker('jobs', (job) => work(job.data), { ...options, concurrency: 1 });
  return (job) => queue.add('message', job, { removeOnComplete: true });
}

/** TLS and the log-in of --kafka-config, from librdkafka's names. @type {() => Partial<import('kafkajs').KafkaConfig>} */
function security() {
  /** @type {Record<string, string | undefined>} */
  const given = JSON.parse(env('KAFKA_PROPERTIES') || '{}');
  const protocol = given['security.protocol']?.toLowerCase() ?? 'plaintext';
  /** @type {(name: string) => string | undefined} */
  const pem = (name) => {
    const path = given[`ssl.${name}.location`];
    return given[`ssl.${name}.pem`] ?? (path && path !== 'probe' ? fs.readFileSync(path, 'utf8') : undefined);
  };
  const ssl = protocol.endsWith('ssl') && {
    ca: pem('ca'),
    cert: pem('certificate'),
    key: pem('key'),
    passphrase: given['ssl.key.password'],
    ...(given['ssl.endpoint.identification.algorithm'] === 'none' && { checkServerIdentity: () => undefined }),
  };
  if (!protocol.startsWith('sasl')) return { ssl };
  const mechanism = given['sasl.mechanism']?.toLowerCase();
  if (mechanism === 'oauthbearer') {
    const pairs = (given['sasl.oauthbearer.extensions'] ?? '').split(',').filter(Boolean);
    const extensions = Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/, 2).map((part) => part.trim())));
    const oauthBearerProvider = async () => ({ value: fs.readFileSync(env('KAFKA_TOKEN_FILE'), 'utf8'), extensions });
    return { ssl, sasl: { mechanism, oauthBearerProvider } };
  }
  const sasl = { mechanism, username: given['sasl.username'], password: given['sasl.password'] };
  return { ssl, sasl: /** @type {import('kafkajs').SASLOptions} */ (sasl) };
}

/** @type {() => Promise<void>} */
async function main() {
  const handle = design === 'offload' ? offload() : work;
  const manual = ['early-heartbeat', 'session-in-run', 'longer-session'].includes(design);
  const kafka = new Kafka({ brokers: env('BROKERS').split(','), logLevel: logLevel.NOTHING, ...security() });
  const consumer = kafka.consumer({
    groupId: env('GROUP'),
    sessionTimeout: design === 'longer-session' ? 30_000 : 6000,
    heartbeatInterval: 1000,
    maxWaitTimeInMs: 100,
  });
  let joins = 0;
  consumer.on(consumer.events.GROUP_JOIN, () => {
    // With one instance, any join after the first follows an eviction.
    if (joins > 0) report('evicted');
    report(`assigned ${++joins}`);
  });
  consumer.on(consumer.events.CRASH, ({ payload }) => {
    if (payload.restart) return;
    console.error(String(payload.error));
    process.exit(1);
  });
  process.on('SIGTERM', () => consumer.disconnect().finally(() => process.exit(0)));

  await consumer.subscribe({ topics: [env('TOPIC')] });
  await consumer.run({
    autoCommit: !manual,
    // A common mistake: run() has no such option, and ignores it.
    ...(design === 'session-in-run' && { sessionTimeout: 30_000 }),
    async eachMessage({ topic, partition, message, heartbeat }) {
      const { 'lagbench-id': id, 'lagbench-work-us': micros } = message.headers ?? {};
      if (manual) await heartbeat();
      const timer = design === 'timed-heartbeat' ? setInterval(() => heartbeat().catch(console.error), 1000) : undefined;
      try {
        await handle({ id: String(id), workMs: Number(String(micros)) / 1000, payload: String(message.value) });
      } finally {
        clearInterval(timer);
      }
      if (manual) await consumer.commitOffsets([{ topic, partition, offset: String(Number(message.offset) + 1) }]);
    },
  });
}

main();
