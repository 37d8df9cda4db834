//! Where a run takes place.

use std::path::PathBuf;

use super::Error;
use crate::kafka::{Connection, PropertiesFile};
use crate::servers::RedisAddress;

/// The servers of a run. Each field but the first is the flag of `lagbench run` with that name.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The `lagbench` binary, which plays the producers and consumers.
    pub binary: PathBuf,
    /// `embedded`, `local` or `HOST:PORT,..`. Unset, the scenario decides.
    pub kafka: Option<String>,
    pub kafka_config: Option<PathBuf>,
    pub redis: Option<String>,
    pub redis_ca: Option<PathBuf>,
    /// 0 runs everything on this machine.
    pub agents: usize,
    pub pool: String,
}

pub enum Broker {
    Embedded,
    Local,
    Own(Connection),
}

impl Options {
    /// Options that let lagbench start its own servers.
    pub fn new(binary: impl Into<PathBuf>) -> Options {
        let (binary, pool) = (binary.into(), "default".to_owned());
        Options { binary, kafka: None, kafka_config: None, redis: None, redis_ca: None, agents: 0, pool }
    }

    /// The broker that was asked for, if any. `say` hears what became of the properties file.
    pub(super) fn broker(&self, say: &dyn Fn(&str)) -> Result<Option<Broker>, Error> {
        let file = self.kafka_config.as_deref().map(PropertiesFile::read).transpose().map_err(bad)?;
        let named = self.kafka.as_ref().or(file.as_ref().and_then(|file| file.brokers.as_ref()));
        let named = named.map(|text| text.split_whitespace().collect::<String>().to_lowercase());
        Ok(match (named.as_deref(), file) {
            (None, None) => None,
            (Some("embedded"), None) => Some(Broker::Embedded),
            (Some("local"), None) => Some(Broker::Local),
            (None | Some("embedded" | "local"), Some(_)) => {
                return Err(bad(
                    "--kafka-config is for your own cluster: add --kafka HOST:PORT, or bootstrap.servers to the file",
                ));
            }
            (Some(brokers), file) => {
                let is_address = |one: &str| {
                    one.rsplit_once(':').is_some_and(|(host, port)| {
                        !host.is_empty() && !host.contains('@') && port.parse::<u16>().is_ok()
                    })
                };
                if !brokers.trim_end_matches(',').split(',').all(is_address) {
                    return Err(bad("--kafka takes embedded, local, or brokers as HOST:PORT,HOST:PORT"));
                }
                let file = file.unwrap_or_default();
                file.notes.iter().for_each(|note| say(&format!("--kafka-config: {note}")));
                Some(Broker::Own(Connection { brokers: brokers.to_owned(), properties: file.properties }))
            }
        })
    }

    pub(super) fn own_redis(&self) -> Result<Option<RedisAddress>, Error> {
        if self.redis_ca.is_some()
            && !self.redis.as_ref().is_some_and(|url| url.trim().starts_with("rediss:"))
        {
            return Err(bad("--redis-ca needs --redis rediss://HOST:PORT"));
        }
        self.redis
            .as_ref()
            .map(|url| RedisAddress::parse(url, self.redis_ca.as_deref()))
            .transpose()
            .map_err(bad)
    }
}

pub fn bad(error: impl std::fmt::Display) -> Error {
    Error::BadInput(format!("{error:#}"))
}
