// KafkaJS into npm BullMQ, with a worker process of concurrency 50 and a Redis of its own:
// node offload.js BROKER TOPIC COUNT prints messages a second.
const { fork, spawn } = require('node:child_process');
const { once } = require('node:events');
const net = require('node:net');
const { Queue, Worker } = require('bullmq');
const { Kafka, logLevel } = require('kafkajs');

const [broker, topic, count, workerPort] = process.argv.slice(2);
/** @type {(port: number) => { connection: { host: string, port: number } }} */
const on = (port) => ({ connection: { host: '127.0.0.1', port } });

/** @type {() => Promise<void>} */
async function work() {
  let done = 0;
  const finish = async () => void (++done === Number(count) && process.send?.('done'));
  await new Worker('jobs', finish, { ...on(Number(workerPort)), concurrency: 50 }).waitUntilReady();
  process.on('disconnect', () => process.exit(0)).send?.('ready');
}

/** @type {() => Promise<void>} */
async function consume() {
  const free = net.createServer().listen(0, '127.0.0.1');
  await once(free, 'listening');
  const { port } = /** @type {net.AddressInfo} */ (free.address());
  await once(free.close(), 'close');
  const redis = spawn('redis-server', ['--bind', '127.0.0.1', '--port', String(port), '--save', ''], { stdio: 'ignore' });
  process.on('exit', () => redis.kill('SIGKILL'));
  const worker = fork(__filename, [broker, topic, count, String(port)]);
  await once(worker, 'message');

  const queue = new Queue('jobs', on(port));
  const consumer = new Kafka({ brokers: [broker], logLevel: logLevel.NOTHING }).consumer({ groupId: topic });
  let start = 0;
  await consumer.subscribe({ topics: [topic], fromBeginning: true });
  await consumer.run({
    partitionsConsumedConcurrently: 8,
    async eachMessage({ message }) {
      start ||= performance.now();
      await queue.add('message', { key: String(message.key), payload: String(message.value) }, { removeOnComplete: true });
    },
  });
  await once(worker, 'message');
  console.log(Math.round((Number(count) * 1000) / (performance.now() - start)));
  process.exit(0);
}

(workerPort ? work : consume)();
