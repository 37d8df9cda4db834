//! The request that creates a topic. The rdkafka crate's own drops the broker's reason for a refusal.

use std::ptr;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::client::Client;

use super::admin_request::{AdminRequest, AdminResult, c_string, outcome};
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

/// A CreateTopics request for one topic, which has been sent.
pub struct CreateTopicRequest<'a>(AdminRequest<'a>);

impl<'a> CreateTopicRequest<'a> {
    /// The broker, and then librdkafka, give up after `limit`.
    pub fn send(client: &'a Client, topic: &NewTopic, limit: Duration) -> CreateTopicRequest<'a> {
        let name = c_string(&topic.name);
        let replication = topic.replication.map_or(-1, |copies| copies as i32);
        // SAFETY: librdkafka copies the strings and the topic before the calls return, and writes no error text
        // where it is given no room.
        CreateTopicRequest(AdminRequest::send(client, limit, |client, options, queue| unsafe {
            let partitions = topic.partitions as i32;
            let mut new =
                c::rd_kafka_NewTopic_new(name.as_ptr(), partitions, replication, ptr::null_mut(), 0);
            assert!(!new.is_null(), "a scenario's counts are within librdkafka's limits");
            for (key, value) in &topic.settings {
                c::rd_kafka_NewTopic_set_config(new, c_string(key).as_ptr(), c_string(value).as_ptr());
            }
            c::rd_kafka_CreateTopics(client, &mut new, 1, options, queue);
            c::rd_kafka_NewTopic_destroy(new);
        }))
    }

    pub fn outcome(&self, timeout: Duration) -> Option<AdminResult<()>> {
        // SAFETY: the event is this request's reply and owns all that is reached from it. Without
        // an error of its own, it has a result for the one topic.
        let read = |event| unsafe {
            let mut count = 0;
            let results = c::rd_kafka_CreateTopics_result_topics(event, &mut count);
            assert_eq!(count, 1, "a result for each topic");
            outcome(c::rd_kafka_topic_result_error(*results), c::rd_kafka_topic_result_error_string(*results))
        };
        self.0.reply(timeout, read).map(Result::flatten)
    }
}
