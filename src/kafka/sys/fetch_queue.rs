//! A consumer's fetched messages, kept apart from its group events and taken in batches.
//!
//! With the two apart, polling the consumer proves liveness and serves rebalances without handing
//! out work. `pause` could do that too, but it throws away what was prefetched.

use std::ffi::CString;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

use super::message::Message;

/// The queue to which a consumer's partitions deliver their fetched messages.
pub struct FetchQueue<C: ConsumerContext> {
    consumer: Arc<BaseConsumer<C>>,
    topic: CString,
    queue: *mut c::rd_kafka_queue_t,
    taken: Vec<*mut c::rd_kafka_message_t>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl<C: ConsumerContext> Send for FetchQueue<C> {}

impl<C: ConsumerContext> FetchQueue<C> {
    /// The consumer is never destroyed, so that messages may outlive the queue.
    pub fn new(consumer: &Arc<BaseConsumer<C>>, topic: &str) -> FetchQueue<C> {
        std::mem::forget(Arc::clone(consumer));
        // SAFETY: the client lives for the rest of the process.
        let queue = unsafe { c::rd_kafka_queue_new(consumer.client().native_ptr()) };
        let topic = CString::new(topic).expect("lagbench's own names hold no NUL");
        FetchQueue { consumer: Arc::clone(consumer), topic, queue, taken: Vec::new() }
    }

    /// Routes a partition's messages here. Call it before the partition is assigned.
    pub fn attach(&self, partition: i32) {
        // SAFETY: the client and the queue are alive; the partition's handle is released here.
        unsafe {
            let client = self.consumer.client().native_ptr();
            let source = c::rd_kafka_queue_get_partition(client, self.topic.as_ptr(), partition);
            assert!(!source.is_null(), "a consumer has a queue for each partition");
            c::rd_kafka_queue_forward(source, self.queue);
            c::rd_kafka_queue_destroy(source);
        }
    }

    /// Takes up to `max` messages that are at hand, or waits up to `timeout` for one.
    pub fn take(&mut self, max: usize, timeout: Duration) -> impl Iterator<Item = Message> {
        self.taken.resize(max.max(1), ptr::null_mut());
        let (queue, slots) = (self.queue, self.taken.as_mut_ptr());
        // SAFETY: `room` never passes the length of `taken`.
        let fill = |millis: i32, room: usize| unsafe {
            c::rd_kafka_consume_batch_queue(queue, millis, slots, room).max(0) as usize
        };
        // The call waits for a full batch, so only a batch of one may wait.
        let mut count = if max > 1 { fill(0, max) } else { 0 };
        if count == 0 {
            // librdkafka waits whole milliseconds, and a caller that got none for less would spin.
            if timeout < Duration::from_millis(1) {
                std::thread::sleep(timeout);
            }
            count = fill(timeout.as_millis() as i32, 1);
        }
        let messages = self.taken[..count].iter().filter_map(|message| NonNull::new(*message));
        // SAFETY: librdkafka has just handed each message over, and the consumer is never destroyed.
        messages.map(|message| unsafe { Message::own(message) })
    }
}

/// The number of the rebalance that the consumer last took part in.
pub fn generation<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> i32 {
    // SAFETY: the metadata is checked, read and destroyed here.
    unsafe {
        let metadata = c::rd_kafka_consumer_group_metadata(consumer.client().native_ptr());
        if metadata.is_null() {
            return -1;
        }
        let generation = c::rd_kafka_consumer_group_metadata_generation_id(metadata);
        c::rd_kafka_consumer_group_metadata_destroy(metadata);
        generation
    }
}
