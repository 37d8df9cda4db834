//! The request that creates a topic. The rdkafka crate's own drops the broker's reason for a refusal.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::admin_request::{AdminRequest, c_string};
use crate::kafka::Properties;

/// The name and settings of a topic to create.
pub struct NewTopic {
    pub name: String,
    pub partitions: usize,
    /// Unset, the cluster's default.
    pub replication: Option<usize>,
    pub settings: Properties,
}

impl NewTopic {
    /// With the cluster's defaults for all else.
    pub fn plain(name: &str, partitions: usize) -> NewTopic {
        NewTopic { name: name.to_owned(), partitions, replication: None, settings: Properties::new() }
    }
}

/// A failure's code, and its reason in the broker's words.
pub type CreateTopicResult = Result<(), (Code, String)>;

/// A CreateTopics request for one topic, which has been sent.
pub struct CreateTopicRequest<'a>(AdminRequest<'a>);

impl<'a> CreateTopicRequest<'a> {
    /// The broker, and then librdkafka, give up after `limit`.
    pub fn send(client: &'a Client, topic: &NewTopic, limit: Duration) -> CreateTopicRequest<'a> {
        let name = c_string(&topic.name);
        let replication = topic.replication.map_or(-1, |copies| copies as i32);
        let millis = limit.as_millis() as i32;
        // SAFETY: librdkafka copies the strings, the topic and the options before the calls return,
        // and writes no error text where it is given no room.
        CreateTopicRequest(AdminRequest::send(client, |client, queue| unsafe {
            let mut new = c::rd_kafka_NewTopic_new(
                name.as_ptr(),
                topic.partitions as i32,
                replication,
                ptr::null_mut(),
                0,
            );
            assert!(!new.is_null(), "a scenario's counts are within librdkafka's limits");
            for (key, value) in &topic.settings {
                c::rd_kafka_NewTopic_set_config(new, c_string(key).as_ptr(), c_string(value).as_ptr());
            }
            let options =
                c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_CREATETOPICS);
            c::rd_kafka_AdminOptions_set_request_timeout(options, millis, ptr::null_mut(), 0);
            c::rd_kafka_AdminOptions_set_operation_timeout(options, millis, ptr::null_mut(), 0);
            c::rd_kafka_CreateTopics(client, &mut new, 1, options, queue);
            c::rd_kafka_AdminOptions_destroy(options);
            c::rd_kafka_NewTopic_destroy(new);
        }))
    }

    pub fn outcome(&self, timeout: Duration) -> Option<CreateTopicResult> {
        // SAFETY: the event is this request's reply and owns all that is reached from it. Without
        // an error of its own, it has a result for the one topic.
        self.0.reply(timeout, |event| unsafe {
            outcome(c::rd_kafka_event_error(event), c::rd_kafka_event_error_string(event))?;
            let mut count = 0;
            let results = c::rd_kafka_CreateTopics_result_topics(event, &mut count);
            assert_eq!(count, 1, "a result for each topic");
            outcome(c::rd_kafka_topic_result_error(*results), c::rd_kafka_topic_result_error_string(*results))
        })
    }
}

/// # Safety
/// `reason` is null or a C string.
unsafe fn outcome(code: c::rd_kafka_resp_err_t, reason: *const c_char) -> CreateTopicResult {
    let code = Code::from(code);
    match code {
        Code::NoError => Ok(()),
        _ if reason.is_null() => Err((code, code.to_string())),
        // SAFETY: the caller's promise.
        _ => Err((code, unsafe { CStr::from_ptr(reason) }.to_string_lossy().into_owned())),
    }
}
