//! Kafka clients: their settings, administration, and the calls that the rdkafka crate lacks.

mod admin;
mod channel;
mod connection;
mod frameworks;
mod groups;
mod inbox;
mod login;
mod oauth;
mod offsets;
mod outbox;
mod prefix;
mod properties;
mod settings;
mod stores;

use std::sync::Mutex;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

pub use admin::Admin;
pub use channel::{ChannelReader, ChannelWriter};
pub use connection::Connection;
pub use inbox::{Inbox, Message, generation};
pub use login::Tokens;
pub use oauth::TokenCommand;
pub use offsets::{Offsets, Positions, read_back};
pub use outbox::{Outbox, Receipt, Record, headers};
pub use prefix::Prefix;
pub use properties::PropertiesFile;
pub use settings::{
    ClientKind, Properties, allows_idempotence, check_properties, client_error, layered, properties,
};

/// How long one request to a healthy broker may take.
const PATIENCE: Duration = Duration::from_secs(8);

/// How long a healthy broker may take to set up or remove this many partitions. Each is a folder of
/// files on every replica, which a busy broker makes at a few dozen a second.
fn patience_for(partitions: usize) -> Duration {
    PATIENCE + Duration::from_millis(60) * partitions as u32
}

/// Keeps the most telling of a client's connection errors, which it reports only in passing.
#[derive(Default)]
struct ConnectionErrors(Mutex<Option<(RDKafkaErrorCode, String)>>);

impl ConnectionErrors {
    fn seen(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.0.lock().ok()?.clone()
    }
}

impl ClientContext for ConnectionErrors {
    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code().filter(|code| *code != RDKafkaErrorCode::AllBrokersDown);
        if let (Some(code), Ok(mut seen)) = (code, self.0.lock())
            && !matches!(*seen, Some((RDKafkaErrorCode::Authentication, _)))
        {
            *seen = Some((code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for ConnectionErrors {}
