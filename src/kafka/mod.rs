//! Everything that talks to Kafka: connection settings, log-ins, administration and special-purpose clients.
//!
//! All calls into librdkafka's C interface, and so all `unsafe` code for Kafka, are in `sys`.

mod admin;
mod auth;
mod client_properties;
mod clients;
mod config_file;
mod connection;
mod name_prefix;
mod related_properties;
mod sys;
mod timeouts;

pub use admin::{Admin, CleanupFailure, Cluster};
pub use auth::{TokenCommand, TokenOrigin};
pub use client_properties::{
    ClientKind, Properties, allows_idempotence, check_properties, is_foreign_to_share_groups, layered,
    properties,
};
pub use clients::{
    ChannelReader, ChannelWriter, EndOffsetReader, EndOffsets, GroupOffsets, GroupPositions, IsolationLevel,
    PartitionOffsets, ShareBacklog, TopicReader, TopicTailer, message_ends, read_back,
};
pub use config_file::PropertiesFile;
pub use connection::Connection;
pub use name_prefix::{NamePrefix, TOPIC_NAME_RULE, is_legal_name, is_topic_name};
pub use related_properties::{client_error, combined};
#[cfg(test)]
pub use sys::murmur2_partition;
pub use sys::{
    Ack, BatchProducer, BorrowedRecord, DeliveryReport, FetchQueue, Fetched, GroupCommits, GroupMember,
    Message, MockBroker, NewTopic, OutgoingRecord, PartitionReader, Poll, ShareConsumer, ShareError, explain,
    generation, headers,
};
pub use timeouts::add_quick_failover;

pub const SHARE_GROUPS_ARE_OFF: &str = "the cluster has share groups turned off. Turn them on with \
    `kafka-features.sh upgrade --feature share.version=1`, or use --kafka local";
