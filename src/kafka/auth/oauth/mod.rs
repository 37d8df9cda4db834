//! OAUTHBEARER log-ins: where tokens come from, and how they reach every client on a machine.
//!
//! One process, the runner or the agent, fetches tokens and keeps the latest in a private file. All
//! others only read that file, so the issuer is asked once and no consumer is charged for the asking.
//! librdkafka's own flow needs curl, and the rdkafka crate's callback never runs for an admin client.

mod command;
mod issuer;
mod renewal;
mod token;
mod token_file;

pub use command::TokenCommand;
pub use issuer::{CLIENT_ID, CLIENT_SECRET, ENDPOINT, SCOPE, TokenIssuer};
pub use renewal::{TokenRenewal, TokenSource};
pub use token_file::{EXTENSIONS, TokenFile, extensions};
