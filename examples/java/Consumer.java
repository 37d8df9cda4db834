import java.io.FileReader;
import java.io.FileWriter;
import java.io.Writer;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A Java consumer for lagbench. The client commits a poll's records at the next poll. */
public class Consumer {
  static volatile boolean stopping;

  static long header(ConsumerRecord<String, String> record, String name) {
    return Long.parseLong(new String(record.headers().lastHeader(name).value()));
  }

  /** Your handler goes here. */
  static void work(ConsumerRecord<String, String> record) throws InterruptedException {
    TimeUnit.MICROSECONDS.sleep(header(record, "lagbench-work-us"));
  }

  public static void main(String[] arguments) throws Exception {
    Properties settings = new Properties();
    if (System.getenv("LAGBENCH_KAFKA_CONFIG") != null) {
      settings.load(new FileReader(System.getenv("LAGBENCH_KAFKA_CONFIG")));
    }
    settings.put("bootstrap.servers", System.getenv("LAGBENCH_BROKERS"));
    settings.put("group.id", System.getenv("LAGBENCH_GROUP"));
    settings.put("auto.commit.interval.ms", "1000");
    settings.put("max.poll.records", "100");

    Thread main = Thread.currentThread();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      stopping = true;
      try {
        main.join(4000);
      } catch (InterruptedException interrupted) {
        Thread.currentThread().interrupt();
      }
    }));
    StringDeserializer text = new StringDeserializer();
    KafkaConsumer<String, String> consumer = new KafkaConsumer<>(settings, text, text);
    try (Writer report = new FileWriter(System.getenv("LAGBENCH_REPORT"), true)) {
      consumer.subscribe(List.of(System.getenv("LAGBENCH_TOPIC")));
      while (!stopping) {
        for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(100))) {
          work(record);
          long micros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
          report.write(micros + " done " + header(record, "lagbench-id") + "\n");
          report.flush();
        }
      }
    }
    // Not after an exception: closing commits the whole poll, including its unfinished records.
    consumer.close();
  }
}
