//! A consumer's fetched messages, kept apart from its group events and taken in batches.
//!
//! With the two apart, polling the consumer proves liveness and serves rebalances without handing
//! out work. `pause` could do that too, but it throws away what was prefetched.

use std::ffi::{CStr, CString};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

pub struct FetchQueue<C: ConsumerContext> {
    consumer: Arc<BaseConsumer<C>>,
    topic: CString,
    queue: *mut c::rd_kafka_queue_t,
    taken: Vec<*mut c::rd_kafka_message_t>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl<C: ConsumerContext> Send for FetchQueue<C> {}

impl<C: ConsumerContext> FetchQueue<C> {
    /// The consumer is never destroyed, so that messages may outlive the inbox.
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

    /// Takes up to `most` messages that are at hand, or waits up to `patience` for one.
    pub fn take(&mut self, most: usize, patience: Duration) -> impl Iterator<Item = Message> {
        self.taken.resize(most.max(1), ptr::null_mut());
        let (queue, slots) = (self.queue, self.taken.as_mut_ptr());
        // SAFETY: `skip + room` never passes the length of `taken`.
        let fill = |millis: i32, skip: usize, room: usize| unsafe {
            c::rd_kafka_consume_batch_queue(queue, millis, slots.add(skip), room).max(0) as usize
        };
        // The call waits for a full batch, so only a batch of one may wait.
        let mut count = if most > 1 { fill(0, 0, most) } else { 0 };
        if count == 0 {
            // librdkafka waits whole milliseconds, and a caller that got none for less would spin.
            if patience < Duration::from_millis(1) {
                std::thread::sleep(patience);
            }
            count = fill(patience.as_millis() as i32, 0, 1);
        }
        self.taken[..count].iter().filter_map(|message| NonNull::new(*message).map(Message))
    }
}

/// A fetched record, or a fetch error.
pub struct Message(NonNull<c::rd_kafka_message_t>);

// SAFETY: a message is never changed, and librdkafka lets any thread destroy it.
unsafe impl Send for Message {}
// SAFETY: all shared access reads, except for the headers, which only the thread that took it asks for.
unsafe impl Sync for Message {}

impl Message {
    /// # Safety
    /// Nothing else owns `message`, and the result is dropped before the client that fetched it.
    pub(super) unsafe fn own(message: NonNull<c::rd_kafka_message_t>) -> Message {
        Message(message)
    }

    pub(super) fn as_ptr(&self) -> *mut c::rd_kafka_message_t {
        self.0.as_ptr()
    }

    fn fields(&self) -> &c::rd_kafka_message_t {
        // SAFETY: valid until `drop`.
        unsafe { self.0.as_ref() }
    }

    fn bytes(&self, start: *const std::ffi::c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: callers pass a buffer that this message owns.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
    }

    pub fn error(&self) -> Option<rdkafka::error::RDKafkaErrorCode> {
        (self.fields().err as i32 != 0).then(|| self.fields().err.into())
    }

    pub fn partition(&self) -> i32 {
        self.fields().partition
    }

    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.bytes(self.fields().key, self.fields().key_len)
    }

    pub fn payload(&self) -> &[u8] {
        self.value().unwrap_or_default()
    }

    /// None for a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        self.bytes(self.fields().payload, self.fields().len)
    }

    /// The record's timestamp, in milliseconds since 1970.
    pub fn timestamp(&self) -> i64 {
        // SAFETY: the message is valid, and the type may be left out.
        unsafe { c::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) }
    }

    /// Lets the next commit pass it. By the message this needs no look-up of its topic and partition, which would
    /// cost more than all else in handling it. It does nothing once the partition has gone.
    pub fn store_offset(&self) {
        // SAFETY: the message is valid, and an error is ours to destroy, which takes null.
        unsafe { c::rd_kafka_error_destroy(c::rd_kafka_offset_store_message(self.0.as_ptr())) }
    }

    /// In a share group, from 1.
    pub fn delivery_count(&self) -> u32 {
        // SAFETY: the message is valid.
        unsafe { c::rd_kafka_message_delivery_count(self.0.as_ptr()) }.max(1) as u32
    }

    /// Needs `&mut` because librdkafka parses the headers on first use.
    pub fn header(&mut self, name: &CStr) -> Option<&[u8]> {
        let (mut headers, mut value, mut length) = (ptr::null_mut(), ptr::null(), 0);
        // SAFETY: the headers belong to the message, and are read only if the first call gave them.
        let found = unsafe {
            c::rd_kafka_message_headers(self.0.as_ptr(), &mut headers) as i32 == 0
                && c::rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut length) as i32 == 0
        };
        self.bytes(value, length).filter(|_| found)
    }

    /// All names and values, in order.
    pub fn headers(&mut self) -> Vec<(String, Option<&[u8]>)> {
        let (mut headers, mut name, mut value, mut length) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        let mut all = Vec::new();
        // SAFETY: as in `header`. A name is a C string.
        unsafe {
            if c::rd_kafka_message_headers(self.0.as_ptr(), &mut headers) as i32 == 0 {
                while c::rd_kafka_header_get_all(headers, all.len(), &mut name, &mut value, &mut length)
                    as i32
                    == 0
                {
                    all.push((
                        CStr::from_ptr(name).to_string_lossy().into_owned(),
                        self.bytes(value, length),
                    ));
                }
            }
        }
        all
    }

    /// A header that holds decimal text.
    pub fn number<T: std::str::FromStr>(&mut self, name: &CStr) -> Option<T> {
        str::from_utf8(self.header(name)?).ok()?.parse().ok()
    }
}

impl Drop for Message {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { c::rd_kafka_message_destroy(self.0.as_ptr()) }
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
