//! A PostgreSQL URL as providers and frameworks write it, and the connections that it gives.

mod session;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use native_tls::{Certificate, Identity, TlsConnector};
use postgres_native_tls::MakeTlsConnector;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, SimpleQueryMessage};

use crate::base::text;
pub use session::{begin, execute};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum TlsVerification {
    #[default]
    Nothing,
    Authority,
    AuthorityAndHost,
}

/// The options of a URL that tokio-postgres does not know, or knows only in part.
#[derive(Debug, Default, PartialEq)]
struct UrlOptions {
    ssl_mode: Option<SslMode>,
    verify: TlsVerification,
    root_cert: Option<String>,
    client_cert: Option<String>,
    client_key: Option<String>,
    schema: Option<String>,
    pooler: bool,
}

impl UrlOptions {
    /// False if the option is for tokio-postgres.
    fn take(&mut self, key: &str, value: &str) -> Result<bool> {
        match key {
            "sslmode" => {
                let (mode, verify) = match value {
                    "disable" => (SslMode::Disable, TlsVerification::Nothing),
                    "allow" | "prefer" => (SslMode::Prefer, TlsVerification::Nothing),
                    "require" | "no-verify" => (SslMode::Require, TlsVerification::Nothing),
                    "verify-ca" => (SslMode::Require, TlsVerification::Authority),
                    "verify-full" => (SslMode::Require, TlsVerification::AuthorityAndHost),
                    _ => bail!("`sslmode` must be disable, allow, prefer, require, verify-ca or verify-full"),
                };
                self.ssl_mode = Some(mode);
                self.verify = verify;
            }
            "ssl" if value == "true" && self.ssl_mode.is_none() => {
                return self.take("sslmode", "verify-full");
            }
            "sslrootcert" => self.root_cert = Some(value.to_owned()),
            "sslcert" => self.client_cert = Some(value.to_owned()),
            "sslkey" => self.client_key = Some(value.to_owned()),
            "schema" | "currentSchema" => self.schema = Some(value.to_owned()),
            "pgbouncer" => self.pooler = value == "true",
            // These tune a framework's own client.
            "ssl" | "connection_limit" | "pool_timeout" | "statement_cache_size" | "gssencmode" | "supa" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// As in libpq, `prefer` and `require` encrypt but verify only if they are given a root.
    fn tls(&self) -> Result<TlsConnector> {
        let read = |path: &str| text::read(Path::new(path), 1 << 20);
        let mut tls = TlsConnector::builder();
        tls.danger_accept_invalid_certs(self.verify == TlsVerification::Nothing && self.root_cert.is_none());
        let system_roots = self.root_cert.as_deref() == Some("system");
        tls.danger_accept_invalid_hostnames(
            self.verify != TlsVerification::AuthorityAndHost && !system_roots,
        );
        if let Some(path) = self.root_cert.as_deref().filter(|_| !system_roots) {
            let roots = Certificate::stack_from_pem(read(path)?.as_bytes()).unwrap_or_default();
            ensure!(!roots.is_empty(), "`sslrootcert` names {path}, which holds no PEM certificate");
            tls.disable_built_in_roots(true);
            for root in roots {
                tls.add_root_certificate(root);
            }
        }
        match (&self.client_cert, &self.client_key) {
            (Some(cert), Some(key)) => {
                let identity = Identity::from_pkcs8(read(cert)?.as_bytes(), read(key)?.as_bytes());
                tls.identity(identity.context("`sslcert` must be PEM, and `sslkey` PEM in PKCS#8")?);
            }
            (None, None) => {}
            _ => bail!("`sslcert` and `sslkey` need each other"),
        }
        Ok(tls.build()?)
    }
}

/// Takes a URL, or libpq's `key=value` words. No error quotes it, because it may hold a password.
fn parse(written: &str) -> Result<(Config, UrlOptions)> {
    let written = written.trim().trim_start_matches("jdbc:");
    let mut options = UrlOptions::default();
    let mut kept = Vec::new();
    let rest = if written.starts_with("postgres://") || written.starts_with("postgresql://") {
        // A password may hold a question mark.
        let host = written.find('@').unwrap_or(0);
        let query = written[host..].find('?').map_or(written.len(), |at| host + at);
        for option in written[query..].trim_start_matches('?').split_terminator('&') {
            // A plus is itself here, and no space.
            let escaped = option.replace('+', "%2B");
            let (key, value) = url::form_urlencoded::parse(escaped.as_bytes()).next().unwrap_or_default();
            if !options.take(&key, &value)? {
                kept.push(option);
            }
        }
        format!("{}?{}", &written[..query], kept.join("&"))
    } else {
        let first_key = written.split_once('=').map_or("", |(key, _)| key.trim());
        ensure!(text::is_variable_name(first_key), "write it like postgres://USER:PASSWORD@HOST/DATABASE");
        for word in written.split(' ') {
            let (key, value) = word.split_once('=').unwrap_or_default();
            if !options.take(key, value.trim_matches('\''))? {
                kept.push(word);
            }
        }
        kept.join(" ")
    };
    let mut config: Config = rest.parse()?;
    if let Some(mode) = options.ssl_mode {
        config.ssl_mode(mode);
    }
    // Poolers refuse start-up options, so the usual schema is left unsaid.
    if let Some(schema) = options.schema.as_ref().filter(|schema| *schema != "public") {
        config.options(format!("{} -c search_path={schema}", config.get_options().unwrap_or_default()));
    }
    Ok((config, options))
}

/// A PostgreSQL server and how to log in to it. It may hold a password, so it has no `Debug`.
pub struct PostgresAddress {
    config: Config,
    tls: TlsConnector,
    says_pooler: bool,
    /// The scenario's key that names it.
    key: &'static str,
}

impl PostgresAddress {
    /// The URL in the environment variable that the scenario's `key` names.
    pub fn in_variable(name: &str, key: &'static str) -> Result<PostgresAddress> {
        PostgresAddress::parse(&text::environment(name, key)?, key)
            .with_context(|| format!("cannot use the URL in {name}"))
    }

    fn parse(url: &str, key: &'static str) -> Result<PostgresAddress> {
        let (config, options) = parse(url)?;
        Ok(PostgresAddress { config, tls: options.tls()?, says_pooler: options.pooler, key })
    }

    pub async fn connect(&self) -> Result<Client> {
        self.connect_with(&self.config).await
    }

    async fn connect_with(&self, config: &Config) -> Result<Client> {
        let attempt = config.connect(MakeTlsConnector::new(self.tls.clone()));
        let attempt = tokio::time::timeout(CONNECT_TIMEOUT, attempt).await;
        let connected =
            attempt.map_err(anyhow::Error::from).and_then(|outcome| outcome.map_err(without_detail));
        let (client, connection) = connected
            .with_context(|| format!("cannot use PostgreSQL: check the URL that `{}` names", self.key))?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// Whether a connection's transactions may each go to another session of the server. Without such
    /// a pooler, two connections have a session each and keep it.
    pub async fn has_pooler(&self) -> Result<bool> {
        if self.says_pooler {
            return Ok(true);
        }
        let one = self.connect().await?;
        let other = self.connect().await?;
        let mut sessions = Vec::new();
        for client in [&one, &other, &other, &one] {
            sessions.push(session_id(client).await);
        }
        Ok(sessions[0] == sessions[1] || sessions[0] != sessions[3] || sessions[1] != sessions[2])
    }
}

async fn session_id(client: &Client) -> Option<String> {
    let replies = client.simple_query("SELECT pg_backend_pid()").await.ok()?;
    replies.iter().find_map(|reply| match reply {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    })
}

/// The server's message without its detail, which may quote the user's data.
pub fn without_detail(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(error) => anyhow!("{}", error.message()),
        None => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_of_providers_and_frameworks_are_read() {
        for written in [
            "postgresql://u:a?b@db/app?sslmode=verify-full&sslrootcert=%2Fca.pem&pgbouncer=true&schema=public",
            "jdbc:postgresql://db/app?ssl=true&user=u&password=a?b&sslrootcert=/ca.pem&pgbouncer=true",
            "host=db user=u password=a?b dbname=app sslmode=verify-full sslrootcert='/ca.pem' pgbouncer=true",
        ] {
            let (config, options) = parse(written).unwrap();
            assert_eq!(config.get_password(), Some(&b"a?b"[..]));
            assert_eq!(config.get_dbname(), Some("app"));
            assert_eq!(config.get_ssl_mode(), SslMode::Require);
            assert_eq!(options.verify, TlsVerification::AuthorityAndHost);
            assert_eq!(options.root_cert.as_deref(), Some("/ca.pem"));
            assert!(options.pooler);
        }
    }

    #[test]
    fn a_refusal_names_the_option_and_not_the_password() {
        for (written, cause) in [
            ("postgres://u:hunter2@db/app?colour=red", "`colour`"),
            ("postgres://u:hunter2@db/app?sslmode=always", "verify-full"),
            ("postgres://u:hunter2@db/app?sslrootcert=/no/such.pem", "/no/such.pem"),
            ("mysql://u:hunter2@db/app?a=b", "write it like postgres://"),
        ] {
            let error = format!("{:#}", PostgresAddress::parse(written, "url_env").err().unwrap());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
