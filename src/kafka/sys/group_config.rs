//! Two admin requests about consumer groups, which only librdkafka's C interface offers.

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings as c;
use rdkafka::client::Client;

use super::admin_request::{AdminRequest, c_string};
use crate::base::text;
use crate::kafka::timeouts::REQUEST_TIMEOUT;

/// Hands a successful reply to `read`.
fn answer<T>(
    request: AdminRequest<'_>,
    read: impl FnOnce(*mut c::rd_kafka_event_t) -> Option<T>,
) -> Option<T> {
    request.reply(REQUEST_TIMEOUT, |event| {
        // SAFETY: the event is valid during this call.
        let failed = unsafe { c::rd_kafka_event_error(event) } as i32 != 0;
        if failed { None } else { read(event) }
    })?
}

pub fn configure(client: &Client, group: &str, settings: &[(&str, Option<String>)]) -> Result<(), String> {
    use c::rd_kafka_AlterConfigOpType_t::{
        RD_KAFKA_ALTER_CONFIG_OP_TYPE_DELETE, RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET,
    };
    let group = c_string(group);
    // SAFETY: librdkafka copies the strings and the resource before the calls return.
    let send = |client, queue| unsafe {
        let kind = c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_GROUP;
        let mut resource = c::rd_kafka_ConfigResource_new(kind, group.as_ptr());
        for (name, value) in settings {
            let (name, value) = (c_string(name), value.as_deref().map(c_string));
            let (change, value) = match &value {
                Some(value) => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET, value.as_ptr()),
                None => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_DELETE, ptr::null()),
            };
            let error =
                c::rd_kafka_ConfigResource_add_incremental_config(resource, name.as_ptr(), change, value);
            c::rd_kafka_error_destroy(error);
        }
        c::rd_kafka_IncrementalAlterConfigs(client, &mut resource, 1, ptr::null(), queue);
        c::rd_kafka_ConfigResource_destroy(resource);
    };
    // SAFETY: the event is this request's reply, and owns the `count` resources that it lists.
    let read = |event: *mut c::rd_kafka_event_t| unsafe {
        let mut count = 0;
        let resources = c::rd_kafka_IncrementalAlterConfigs_result_resources(event, &mut count);
        let resource = (count == 1).then(|| *resources)?;
        let code = c::rd_kafka_ConfigResource_error(resource);
        let given = c::rd_kafka_ConfigResource_error_string(resource);
        let reason = if given.is_null() { c::rd_kafka_err2str(code) } else { given };
        let reason = text::printable(CStr::from_ptr(reason).to_string_lossy().trim_end_matches('.'));
        Some(if code as i32 == 0 { Ok(()) } else { Err(reason) })
    };
    answer(AdminRequest::send(client, send), read)
        .unwrap_or_else(|| Err("it did not answer the request".to_owned()))
}

pub fn partitions_per_member(client: &Client, group: &str) -> Option<Vec<usize>> {
    let group = c_string(group);
    // SAFETY: librdkafka copies the name before the call returns.
    let send = |client, options, queue| unsafe {
        c::rd_kafka_DescribeConsumerGroups(client, &mut group.as_ptr(), 1, options, queue);
    };
    // SAFETY: the event is this request's reply, and owns all that is reached from it.
    let read = |event: *mut c::rd_kafka_event_t| unsafe {
        let mut count = 0;
        let groups = c::rd_kafka_DescribeConsumerGroups_result_groups(event, &mut count);
        let group = (count > 0).then(|| slice::from_raw_parts(groups, count)[0])?;
        let stable = c::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_STABLE;
        (c::rd_kafka_ConsumerGroupDescription_state(group) == stable).then(|| {
            (0..c::rd_kafka_ConsumerGroupDescription_member_count(group))
                .map(|index| {
                    let member = c::rd_kafka_ConsumerGroupDescription_member(group, index);
                    let held = c::rd_kafka_MemberAssignment_partitions(
                        c::rd_kafka_MemberDescription_assignment(member),
                    );
                    held.as_ref().map_or(0, |held| held.cnt as usize)
                })
                .collect()
        })
    };
    answer(AdminRequest::to_coordinator(client, send), read)
}
