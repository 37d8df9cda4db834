//! An admin request through librdkafka's C interface, for what the rdkafka crate lacks or drops.

use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::client::Client;

/// The timeout for a request to a group's coordinator, and the longest that librdkafka takes. It aborts the process
/// if such a request times out and the coordinator is then found, so the caller must be the one to give up.
pub const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(3600);

/// An admin request that has been sent, and the queue for its reply.
pub struct AdminRequest<'a> {
    queue: *mut c::rd_kafka_queue_t,
    client: PhantomData<&'a Client>,
}

impl<'a> AdminRequest<'a> {
    /// `send` is given the client, and the queue that the reply must go to.
    pub fn send(client: &'a Client, send: impl FnOnce(*mut c::rd_kafka_t, *mut c::rd_kafka_queue_t)) -> Self {
        // SAFETY: the client is borrowed until the queue has been destroyed.
        let queue = unsafe { c::rd_kafka_queue_new(client.native_ptr()) };
        send(client.native_ptr(), queue);
        AdminRequest { queue, client: PhantomData }
    }

    /// `send` is given the client, the options that the request must have, and the queue.
    pub fn to_coordinator(
        client: &'a Client,
        send: impl FnOnce(*mut c::rd_kafka_t, *const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
    ) -> Self {
        let millis = COORDINATOR_TIMEOUT.as_millis() as i32;
        // SAFETY: librdkafka copies the options before a request returns, and writes no error text where it is
        // given no room.
        AdminRequest::send(client, |client, queue| unsafe {
            let options = c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            c::rd_kafka_AdminOptions_set_request_timeout(options, millis, ptr::null_mut(), 0);
            send(client, options, queue);
            c::rd_kafka_AdminOptions_destroy(options);
        })
    }

    /// Hands the reply to `read`, if it comes within `timeout`. It is valid only during that call.
    pub fn reply<T>(&self, timeout: Duration, read: impl FnOnce(*mut c::rd_kafka_event_t) -> T) -> Option<T> {
        // SAFETY: the queue is alive, and the event is destroyed once, after it has been read.
        unsafe {
            let event = NonNull::new(c::rd_kafka_queue_poll(self.queue, timeout.as_millis() as i32))?;
            let answer = read(event.as_ptr());
            c::rd_kafka_event_destroy(event.as_ptr());
            Some(answer)
        }
    }
}

impl Drop for AdminRequest<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the only owner. librdkafka discards a reply that comes later.
        unsafe { c::rd_kafka_queue_destroy(self.queue) }
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text).expect("names and settings are checked for NUL")
}
