//! How to reach a cluster, and the settings that every client of it gets.

use rdkafka::ClientConfig;
use serde::{Deserialize, Serialize};

use super::settings::{Properties, is_credential, layered};

/// How to reach a cluster. It holds secrets, so it has no `Debug` and travels only through pipes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Connection {
    pub brokers: String,
    /// From the user's properties file, or what the embedded broker needs.
    pub properties: Properties,
}

impl Connection {
    pub fn to(brokers: &str) -> Connection {
        Connection { brokers: brokers.to_owned(), ..Connection::default() }
    }

    /// The settings of one client. Its own properties win over the connection's.
    pub fn client(&self, own: &Properties) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "lagbench");
        config.set("enable.metrics.push", "false").set("allow.auto.create.topics", "false");
        // A built-in OpenSSL looks for roots only under the prefix that it was built with. `probe`
        // finds the system's, but would override the variables by which a user names others.
        if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none()) {
            config.set("ssl.ca.location", "probe");
        }
        config.extend(layered([&self.properties, own]));
        config
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let secret = |key: &str| key.contains("password") || key.contains("secret") || key == "ssl.key.pem";
        self.properties.iter().filter(move |(key, _)| secret(key)).flat_map(|(_, value)| value.lines())
    }

    /// The properties that do not serve to connect or log in.
    pub fn tuning(&self) -> Properties {
        let tunes = |key: &str| !is_credential(key) && key != "security.protocol";
        self.properties.clone().into_iter().filter(|(key, _)| tunes(key)).collect()
    }

    /// What may be written down: all but credentials and the places they are kept.
    pub fn public_properties(&self) -> Properties {
        let shown = |key: &str| !is_credential(key) || key.starts_with("sasl.mechanism");
        self.properties.clone().into_iter().filter(|(key, _)| shown(key)).collect()
    }
}
