//! Where a run takes place.

use std::path::PathBuf;

use super::Error;
use crate::kafka::{Connection, NamePrefix, PropertiesFile, TokenCommand, TokenOrigin};
use crate::servers::RedisAddress;

/// The servers of a run. Each field but the first is the flag of `lagbench run` with that name.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The `lagbench` binary, which is started for the producers and consumers.
    pub binary: PathBuf,
    /// `embedded`, `local` or `HOST:PORT,..`. Unset, the scenario decides.
    pub kafka: Option<String>,
    pub kafka_config: Option<PathBuf>,
    pub kafka_token_command: Option<String>,
    pub prefix: String,
    pub redis: Option<String>,
    pub redis_ca: Option<PathBuf>,
    /// 0 runs everything on this machine.
    pub agents: usize,
    pub pool: String,
}

/// The broker that a run uses: librdkafka's mock, a local Kafka, or the user's own cluster.
pub enum BrokerChoice {
    Embedded,
    Local,
    Own(Connection),
}

impl Options {
    /// Options that let lagbench start its own servers.
    pub fn new(binary: impl Into<PathBuf>) -> Options {
        Options {
            binary: binary.into(),
            kafka: None,
            kafka_config: None,
            kafka_token_command: None,
            prefix: String::new(),
            redis: None,
            redis_ca: None,
            agents: 0,
            pool: "default".to_owned(),
        }
    }

    /// The broker that was asked for, if any, already logged in if it uses OAuth. `say` receives
    /// notes on how the properties file was read.
    pub(crate) fn broker(&self, say: &dyn Fn(&str)) -> Result<Option<BrokerChoice>, Error> {
        let command =
            self.kafka_token_command.as_deref().map(TokenCommand::parse).transpose().map_err(bad_input)?;
        let tokens = if command.is_some() { TokenOrigin::FromCommand } else { TokenOrigin::FromIssuer };
        let file = match &self.kafka_config {
            Some(path) => PropertiesFile::read(path, tokens),
            None => PropertiesFile::absent(tokens),
        };
        let file = file.map_err(bad_input)?;
        for note in &file.notes {
            say(&format!("--kafka-config: {note}"));
        }
        let named = self.kafka.as_ref().or(file.brokers.as_ref());
        let named = named.map(|text| text.split_whitespace().collect::<String>().to_lowercase());
        let started = match named.as_deref() {
            None => None,
            Some("embedded") => Some(BrokerChoice::Embedded),
            Some("local") => Some(BrokerChoice::Local),
            Some(brokers) if brokers.trim_end_matches(',').split(',').all(is_address) => {
                let mut connection = Connection::new(brokers, file.properties);
                connection.prefix = self.prefix()?;
                connection.log_in(command)?;
                return Ok(Some(BrokerChoice::Own(connection)));
            }
            Some(_) if self.kafka.is_none() => {
                return Err(bad_input(
                    "--kafka-config: write bootstrap.servers as HOST:PORT,HOST:PORT, without quotes",
                ));
            }
            Some(_) => {
                return Err(bad_input("--kafka takes embedded, local, or brokers as HOST:PORT,HOST:PORT"));
            }
        };
        if self.kafka_config.is_some() {
            return Err(bad_input(
                "--kafka-config is for your own cluster: add --kafka HOST:PORT, or bootstrap.servers to the file",
            ));
        }
        if command.is_some() {
            return Err(bad_input("--kafka-token-command is for your own cluster: add --kafka HOST:PORT"));
        }
        Ok(started)
    }

    pub(super) fn prefix(&self) -> Result<NamePrefix, Error> {
        NamePrefix::new(&self.prefix).map_err(bad_input)
    }

    pub(super) fn own_redis(&self) -> Result<Option<RedisAddress>, Error> {
        if self.redis_ca.is_some()
            && !self.redis.as_ref().is_some_and(|url| url.trim().starts_with("rediss:"))
        {
            return Err(bad_input("--redis-ca needs --redis rediss://HOST:PORT"));
        }
        self.redis
            .as_ref()
            .map(|url| RedisAddress::parse(url, self.redis_ca.as_deref()))
            .transpose()
            .map_err(bad_input)
    }
}

fn is_address(text: &str) -> bool {
    text.rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && !host.contains('@') && port.parse::<u16>().is_ok())
}

pub fn bad_input(error: impl std::fmt::Display) -> Error {
    Error::BadInput(format!("{error:#}"))
}
