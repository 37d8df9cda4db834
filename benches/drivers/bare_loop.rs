//! The rdkafka crate with no audit: `BROKER TOPIC COUNT [SIZE]` produces if there is a size, or else
//! drains, and prints messages a second.
#![expect(clippy::print_stdout, reason = "the rate is its output")]

use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (topic, count): (&str, usize) = (&arguments[1], arguments[2].parse()?);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &arguments[0]);
    let elapsed = if let Some(size) = arguments.get(3) {
        let (producer, payload): (BaseProducer, _) = (config.create()?, vec![b'.'; size.parse()?]);
        producer.client().fetch_metadata(Some(topic), Duration::from_secs(5))?;
        let start = Instant::now();
        for index in 0..count {
            while producer.send(BaseRecord::<(), _>::to(topic).payload(&payload)).is_err() {
                producer.poll(Duration::from_millis(1));
            }
            if index % 1000 == 0 {
                producer.poll(Duration::ZERO);
            }
        }
        while producer.in_flight_count() > 0 {
            producer.poll(Duration::from_millis(1));
        }
        start.elapsed()
    } else {
        config
            .set("group.id", topic)
            .set("auto.offset.reset", "earliest")
            .set("fetch.queue.backoff.ms", "10");
        let consumer: BaseConsumer = config.create()?;
        consumer.subscribe(&[topic])?;
        let mut messages = consumer.iter().flatten();
        messages.next();
        let start = Instant::now();
        messages.take(count - 1).for_each(drop);
        start.elapsed()
    };
    println!("{}", count as f64 / elapsed.as_secs_f64());
    Ok(())
}
