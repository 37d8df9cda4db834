//! Real work: a PostgreSQL statement for each message, through a pool.

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::BytesMut;
use crossbeam_channel::{Receiver, Sender};
use futures_util::{FutureExt, TryFutureExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Statement};

use super::{Failure, Job};
use crate::sync::pipeline;
use crate::text;
use crate::units::{Count, Problems};

const PARAMS: [&str; 8] = ["id", "key", "payload", "partition", "offset", "attempt", "trial", "response"];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    /// The environment variable that holds the connection URL.
    url_env: String,
    /// With $1, $2 and so on for `params`.
    statement: String,
    /// id, key, payload, payload.FIELD, partition, offset, attempt, trial or response.
    #[serde(default)]
    params: Vec<String>,
    /// Connections of each process. Unset, one for each thread, and at most 10.
    pool: Option<Count<1, 1000>>,
    /// Statements to run before each trial.
    #[serde(default)]
    setup: Vec<String>,
}

impl Sql {
    pub fn check(&self, has_response: bool, problems: &mut Problems) {
        let named = text::is_variable_name(&self.url_env);
        problems.add_if(
            !named,
            "work.sql.url_env",
            "takes the name of an environment variable, such as DATABASE_URL",
        );
        for param in self.params.iter().filter(|param| !param.starts_with("payload.")) {
            let text = format!("cannot have `{param}`: use {} or payload.FIELD", PARAMS.join(", "));
            problems.add_if(!PARAMS.contains(&param.as_str()), "work.sql.params", text);
            problems.add_if(
                param == "response" && !has_response,
                "work.sql.params",
                "has `response`, which needs `work.http`",
            );
        }
    }

    /// Checks that the server lets us in. With `set_up`, also runs the set-up statements and checks
    /// the statement against what they made.
    pub fn reach(&self, set_up: bool) -> Result<()> {
        let config = self.config()?;
        runtime()?.block_on(async {
            let client = connect(&config).await?;
            if set_up {
                for statement in &self.setup {
                    client
                        .batch_execute(statement)
                        .await
                        .map_err(told)
                        .context("a statement of `work.sql.setup` failed")?;
                }
                self.prepare(&client).await?;
            }
            Ok(())
        })
    }

    fn config(&self) -> Result<Config> {
        let url = text::environment(&self.url_env, "work.sql.url_env")?;
        let config: Option<Config> = url.parse().ok();
        config.with_context(|| {
            format!("{} must be a URL like postgres://USER:PASSWORD@HOST/DATABASE", self.url_env)
        })
    }

    async fn prepare(&self, client: &Client) -> Result<Statement> {
        let statement = client
            .prepare(&self.statement)
            .await
            .map_err(told)
            .context("PostgreSQL refuses `work.sql.statement`")?;
        let (needed, given) = (statement.params().len(), self.params.len());
        ensure!(
            needed == given,
            "`work.sql.statement` takes {needed} parameter(s), but `params` lists {given}"
        );
        Ok(statement)
    }
}

fn runtime() -> std::io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
}

/// The server's message without its detail, which may quote the user's data.
fn told(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(error) => anyhow!("{}", error.message()),
        None => error.into(),
    }
}

async fn connect(config: &Config) -> Result<Client> {
    // As in libpq, `prefer` and `require` encrypt but do not verify.
    let tls = native_tls::TlsConnector::builder().danger_accept_invalid_certs(true).build()?;
    let attempt = tokio::time::timeout(
        Duration::from_secs(8),
        config.connect(postgres_native_tls::MakeTlsConnector::new(tls)),
    );
    let connected = attempt.await.map_err(anyhow::Error::from).and_then(|outcome| outcome.map_err(told));
    let (client, connection) =
        connected.context("cannot use PostgreSQL: check the URL that `work.sql.url_env` names")?;
    tokio::spawn(connection);
    Ok(client)
}

type Session = (Client, Statement);

pub struct Pool {
    sql: &'static Sql,
    config: Config,
    trial: &'static str,
    runtime: Runtime,
    free: (Sender<Session>, Receiver<Session>),
}

impl Pool {
    pub fn open(sql: &'static Sql, threads: usize, trial: &'static str) -> Result<Pool> {
        let pool = Pool {
            sql,
            config: sql.config()?,
            trial,
            runtime: runtime()?,
            free: crossbeam_channel::unbounded(),
        };
        for _ in 0..sql.pool.map_or(threads.min(10), Count::get) {
            pool.free.0.send(pool.runtime.block_on(pool.session())?).expect("the pool has both ends");
        }
        Ok(pool)
    }

    async fn session(&self) -> Result<Session> {
        let client = connect(&self.config).await?;
        let statement = self.sql.prepare(&client).await?;
        Ok((client, statement))
    }

    /// Waits for a free connection.
    pub fn lease(&self) -> Lease<'_> {
        Lease { pool: self, session: self.free.1.recv().expect("the pool has both ends") }
    }

    fn values(&self, job: &Job<'_>, response: Option<&str>) -> Vec<Text> {
        let parsed =
            std::cell::LazyCell::new(|| serde_json::from_slice::<Value>(job.payload).unwrap_or_default());
        let lossy = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let value = |param: &String| match param.as_str() {
            "id" => Some(job.id.to_string()),
            "key" => job.key.map(lossy),
            "payload" => (!job.is_tombstone()).then(|| lossy(job.payload)),
            "partition" => Some(job.partition.to_string()),
            "offset" => Some(job.offset.to_string()),
            "attempt" => Some(job.attempt.to_string()),
            "trial" => Some(self.trial.to_owned()),
            "response" => response.map(str::to_owned),
            field => text::field(&parsed, field.strip_prefix("payload.")?).flatten(),
        };
        self.sql.params.iter().map(value).map(Text).collect()
    }
}

pub struct Lease<'a> {
    pool: &'a Pool,
    session: Session,
}

impl Lease<'_> {
    /// Several jobs share one transaction, and are sent together without waiting for replies.
    pub fn execute(mut self, jobs: &[Job<'_>], response: Option<&str>) -> Result<(), Failure> {
        let pool = self.pool;
        let outcome: Result<()> = pool.runtime.block_on(async {
            if self.session.0.is_closed() {
                self.session = pool.session().await?;
            }
            let (client, statement) = &self.session;
            let row = |job| client.execute_raw(statement, pool.values(job, response)).map_ok(drop);
            if let [job] = jobs {
                return row(job).await.map_err(told);
            }
            let mut requests = vec![client.batch_execute("BEGIN").boxed_local()];
            requests.extend(jobs.iter().map(|job| row(job).boxed_local()));
            requests.push(client.batch_execute("COMMIT").boxed_local());
            pipeline(requests).await.into_iter().try_for_each(|reply| reply.map_err(told))
        });
        pool.free.0.send(self.session).expect("the pool has both ends");
        outcome.map_err(|error| Failure::new(format!("SQL: {error:#}")))
    }
}

/// A parameter in PostgreSQL's text form, which the server reads as whatever type it needs.
#[derive(Debug)]
struct Text(Option<String>);

impl ToSql for Text {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_deref().unwrap_or_default().as_bytes());
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
