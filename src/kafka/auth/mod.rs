//! Logging in to a cluster: SASL settings, OAuth tokens, and TLS trust and key stores.

pub mod key_stores;
pub mod oauth;
pub mod sasl;

pub use oauth::TokenCommand;
pub use sasl::TokenOrigin;
