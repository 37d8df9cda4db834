import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent's parallel-consumer by key: BROKER TOPIC COUNT MILLIS prints messages a second. */
public class Parallel {
  public static void main(String[] arguments) throws Exception {
    int count = Integer.parseInt(arguments[2]);
    long nanos = Long.parseLong(arguments[3]) * 1_000_000;
    Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0], "group.id", arguments[1],
        "auto.offset.reset", "earliest", "enable.auto.commit", "false");
    StringDeserializer text = new StringDeserializer();
    ParallelStreamProcessor<String, String> processor = ParallelStreamProcessor.createEosStreamProcessor(
        ParallelConsumerOptions.<String, String>builder().consumer(new KafkaConsumer<>(settings, text, text))
            .ordering(ParallelConsumerOptions.ProcessingOrder.KEY).maxConcurrency(100).build());
    AtomicLong start = new AtomicLong();
    CountDownLatch left = new CountDownLatch(count);
    processor.subscribe(List.of(arguments[1]));
    processor.poll(context -> {
      start.compareAndSet(0, System.nanoTime());
      for (long until = System.nanoTime() + nanos; System.nanoTime() < until; ) {
        LockSupport.parkNanos(until - System.nanoTime());
      }
      left.countDown();
    });
    left.await();
    System.out.println(count * 1_000_000_000L / (System.nanoTime() - start.get()));
    Runtime.getRuntime().halt(0);
  }
}
