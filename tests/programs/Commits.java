import java.io.FileWriter;
import java.io.Writer;
import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** What docs/clients.md says of Java: java Commits.java (each | keep-alive) (safe | default). */
public class Commits {
  static Writer report;

  static void work(ConsumerRecord<String, String> record) throws Exception {
    Thread.sleep(20);
    String id = new String(record.headers().lastHeader("lagbench-id").value());
    report.write(System.currentTimeMillis() * 1000 + " done " + id + "\n");
    report.flush();
  }

  static void commitEach(KafkaConsumer<String, String> consumer, ConsumerRecords<String, String> records, boolean safe)
      throws Exception {
    for (ConsumerRecord<String, String> record : records) {
      work(record);
      if (safe) {
        TopicPartition partition = new TopicPartition(record.topic(), record.partition());
        consumer.commitSync(Map.of(partition, new OffsetAndMetadata(record.offset() + 1)));
      } else {
        consumer.commitSync();
      }
    }
  }

  static void keepAlive(KafkaConsumer<String, String> consumer, ConsumerRecords<String, String> records, ExecutorService worker)
      throws Exception {
    consumer.pause(consumer.assignment());
    Future<?> finished = worker.submit(() -> {
      for (ConsumerRecord<String, String> record : records) {
        work(record);
      }
      return null;
    });
    while (!finished.isDone()) {
      consumer.poll(Duration.ofMillis(50));
    }
    finished.get();
    consumer.commitSync(records.nextOffsets());
    consumer.resume(consumer.assignment());
  }

  public static void main(String[] arguments) throws Exception {
    boolean each = arguments[0].equals("each");
    boolean safe = arguments[1].equals("safe");
    Properties settings = new Properties();
    settings.put("bootstrap.servers", System.getenv("LAGBENCH_BROKERS"));
    settings.put("group.id", System.getenv("LAGBENCH_GROUP"));
    settings.put("session.timeout.ms", "3000");
    settings.put("heartbeat.interval.ms", "300");
    settings.put("auto.commit.interval.ms", "100");
    settings.put("enable.auto.commit", String.valueOf(!each && !safe));
    report = new FileWriter(System.getenv("LAGBENCH_REPORT"), true);
    ExecutorService worker = Executors.newSingleThreadExecutor();
    KafkaConsumer<String, String> consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(java.util.List.of(System.getenv("LAGBENCH_TOPIC")));
    while (true) {
      ConsumerRecords<String, String> records = consumer.poll(Duration.ofMillis(100));
      if (each) {
        commitEach(consumer, records, safe);
      } else if (!records.isEmpty()) {
        keepAlive(consumer, records, worker);
      }
    }
  }
}
