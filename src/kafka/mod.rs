//! Kafka clients: their settings, administration, and the calls that the rdkafka crate lacks.

mod admin;
mod channel;
mod cluster;
mod connection;
mod follower;
mod frameworks;
mod group_state;
mod groups;
mod inbox;
mod login;
mod oauth;
mod offsets;
mod outbox;
mod prefix;
mod probe;
mod properties;
mod reader;
mod request;
mod settings;
mod share;
mod share_rest;
mod stores;
mod topics;
mod version;

use std::time::Duration;

pub use admin::Admin;
pub use channel::{ChannelReader, ChannelWriter};
pub use cluster::{Cluster, Obstacle};
pub use connection::Connection;
pub use follower::{Follower, Isolation};
pub use group_state::GroupMember;
pub use inbox::{FetchQueue, Message, generation};
pub use login::Tokens;
pub use oauth::TokenCommand;
pub use offsets::{Offsets, Positions, read_back};
pub use outbox::{BatchProducer, Receipt, Record, explain, headers};
pub use prefix::Prefix;
pub use properties::PropertiesFile;
pub use reader::{Fetched, PartitionOffsets, PartitionReader, TopicReader};
pub use settings::{
    ClientKind, Properties, allows_idempotence, check_properties, client_error, is_foreign_to_share_groups,
    layered, properties,
};
pub use share::{Ack, Poll, ShareConsumer, ShareError};
pub use share_rest::ShareRest;
pub use topics::NewTopic;

pub const SHARE_GROUPS_ARE_OFF: &str = "the cluster has share groups turned off. Turn them on with \
    `kafka-features.sh upgrade --feature share.version=1`, or use --kafka local";

/// How long one request to a healthy broker may take.
const PATIENCE: Duration = Duration::from_secs(8);
/// A broker answers for metadata from memory, however busy its disks are.
const SIGN_OF_LIFE: Duration = Duration::from_secs(3);

/// How long a healthy broker may take to set up or remove this many partitions. Each is a folder of
/// files on every replica, which a busy broker makes at a few dozen a second.
fn patience_for(partitions: usize) -> Duration {
    PATIENCE + Duration::from_millis(60) * partitions as u32
}
