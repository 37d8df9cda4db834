//! An admin request through librdkafka's C interface, for what the rdkafka crate lacks or drops.

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

/// The timeout for a request to a group's coordinator, and the longest that librdkafka takes. It aborts the process
/// if such a request times out and the coordinator is then found, so the caller must be the one to give up.
pub const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(3600);

/// A failure's code, and its reason in the broker's words.
pub type AdminResult<T> = Result<T, (Code, String)>;

/// An admin request that has been sent, and the queue for its reply.
pub struct AdminRequest<'a> {
    queue: *mut c::rd_kafka_queue_t,
    client: PhantomData<&'a Client>,
}

impl<'a> AdminRequest<'a> {
    /// `send` is given the client, the options that the request must have, and the queue that the reply must go to.
    /// The broker, and then librdkafka, give up after `limit`.
    pub fn send(
        client: &'a Client,
        limit: Duration,
        send: impl FnOnce(*mut c::rd_kafka_t, *const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
    ) -> Self {
        let (client, millis) = (client.native_ptr(), limit.as_millis() as i32);
        // SAFETY: the client is borrowed until the queue has been destroyed. librdkafka copies the options before a
        // request returns, and writes no error text where it is given no room.
        unsafe {
            let queue = c::rd_kafka_queue_new(client);
            let options = c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
            c::rd_kafka_AdminOptions_set_request_timeout(options, millis, ptr::null_mut(), 0);
            c::rd_kafka_AdminOptions_set_operation_timeout(options, millis, ptr::null_mut(), 0);
            send(client, options, queue);
            c::rd_kafka_AdminOptions_destroy(options);
            AdminRequest { queue, client: PhantomData }
        }
    }

    /// `None` if no reply comes within `timeout`. A reply without an error of its own is handed to `read`, and is
    /// valid only during that call.
    pub fn reply<T>(
        &self,
        timeout: Duration,
        read: impl FnOnce(*const c::rd_kafka_event_t) -> T,
    ) -> Option<AdminResult<T>> {
        // SAFETY: the queue is alive, and the event is destroyed once, after it has been read.
        unsafe {
            let event =
                NonNull::new(c::rd_kafka_queue_poll(self.queue, timeout.as_millis() as i32))?.as_ptr();
            let status = outcome(c::rd_kafka_event_error(event), c::rd_kafka_event_error_string(event));
            let answer = status.map(|()| read(event));
            c::rd_kafka_event_destroy(event);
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

/// # Safety
/// `reason` is null or a C string.
pub unsafe fn outcome(code: c::rd_kafka_resp_err_t, reason: *const c_char) -> AdminResult<()> {
    match Code::from(code) {
        Code::NoError => Ok(()),
        code if reason.is_null() => Err((code, code.to_string())),
        // SAFETY: the caller's promise.
        code => Err((code, unsafe { CStr::from_ptr(reason) }.to_string_lossy().into_owned())),
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text).expect("names and settings are checked for NUL")
}
