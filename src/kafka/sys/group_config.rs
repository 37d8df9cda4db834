//! The request that changes a group's own settings, which only librdkafka's C interface offers.

use std::ptr;

use rdkafka::bindings as c;
use rdkafka::client::Client;

use super::admin_request::{AdminRequest, c_string, outcome};
use crate::base::text;
use crate::kafka::timeouts::REQUEST_TIMEOUT;

/// Sets a group's own setting, or resets it if there is no value. An error is the broker's reason.
pub fn configure(client: &Client, group: &str, name: &str, value: Option<&str>) -> Result<(), String> {
    use c::rd_kafka_AlterConfigOpType_t::{
        RD_KAFKA_ALTER_CONFIG_OP_TYPE_DELETE, RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET,
    };
    let (group, name, value) = (c_string(group), c_string(name), value.map(c_string));
    let (change, value) = match &value {
        Some(value) => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET, value.as_ptr()),
        None => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_DELETE, ptr::null()),
    };
    // SAFETY: librdkafka copies the strings and the resource before the calls return.
    let send = |client, options, queue| unsafe {
        let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_GROUP;
        let mut resource = c::rd_kafka_ConfigResource_new(kind, group.as_ptr());
        let error = c::rd_kafka_ConfigResource_add_incremental_config(resource, name.as_ptr(), change, value);
        c::rd_kafka_error_destroy(error);
        c::rd_kafka_IncrementalAlterConfigs(client, &mut resource, 1, options, queue);
        c::rd_kafka_ConfigResource_destroy(resource);
    };
    // SAFETY: the event is this request's reply, and owns the `count` resources that it lists.
    let read = |event| unsafe {
        let mut count = 0;
        let resources = c::rd_kafka_IncrementalAlterConfigs_result_resources(event, &mut count);
        let resource = (count == 1).then(|| *resources)?;
        let reason = c::rd_kafka_ConfigResource_error_string(resource);
        Some(outcome(c::rd_kafka_ConfigResource_error(resource), reason))
    };
    match AdminRequest::send(client, REQUEST_TIMEOUT, send).reply(REQUEST_TIMEOUT, read) {
        Some(Ok(Some(result))) => result.map_err(|(_, reason)| text::printable(reason.trim_end_matches('.'))),
        _ => Err("it did not answer the request".to_owned()),
    }
}
