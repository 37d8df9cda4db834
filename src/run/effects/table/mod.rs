//! Effects in PostgreSQL: a row for each message, with the time that the row itself gives.
//!
//! The query runs only once the service has committed all that was sent, so it takes nothing from a service
//! that is under load. It runs in a read-only transaction.

mod plan;
mod query;

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{RecvTimeoutError, Sender};
use tokio_postgres::{Client, Transaction};

use super::recorder::EffectRecorder;
use super::source::EffectSource;
use crate::analysis::{EffectPlace, EffectView, OrderView};
use crate::base::clock::{self, Epoch};
use crate::base::sync::locked;
use crate::consumer::Output;
use crate::servers::postgres::{PostgresAddress, without_detail};
use plan::QueryPlan;
use query::EffectQuery;

/// For set-up, and for one reading of all rows. Only a lock that somebody holds takes longer.
const SQL_TIMEOUT: Duration = Duration::from_secs(120);
/// Between two looks passes this, or that many times as long as a look takes.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(200);
const POLL_INTERVAL_FACTOR: i64 = 3;

pub struct TableSource {
    reader: Arc<TableReader>,
    /// The thread looks again and again for as long as the sender lives.
    polling: Option<(Sender<()>, JoinHandle<()>)>,
}

struct TableReader {
    address: PostgresAddress,
    query: String,
    epoch: Epoch,
    recorder: Arc<Mutex<EffectRecorder>>,
}

fn address(output: &Output) -> Result<PostgresAddress> {
    PostgresAddress::in_variable(output.url_env.as_deref().unwrap_or_default(), "output.url_env")
}

pub fn reach(output: &Output) -> Result<()> {
    connected(&address(output)?, async |_| Ok(()))
}

pub fn start(output: &Output, epoch: Epoch, recorder: Arc<Mutex<EffectRecorder>>) -> Result<TableSource> {
    let address = address(output)?;
    connected(&address, async |client| {
        for statement in &output.setup {
            client
                .batch_execute(statement)
                .await
                .map_err(without_detail)
                .context("a statement of `output.setup` failed")?;
        }
        Ok(())
    })?;
    let query = output.query.clone().unwrap_or_default();
    Ok(TableSource { reader: Arc::new(TableReader { address, query, epoch, recorder }), polling: None })
}

impl EffectSource for TableSource {
    fn check(&mut self) -> Result<()> {
        self.reader.with_query(async |_, _| Ok(()))
    }

    fn start_polling(&mut self) {
        self.polling.get_or_insert_with(|| {
            let (polling, dropped) = crossbeam_channel::bounded(0);
            let reader = Arc::clone(&self.reader);
            let thread = std::thread::spawn(move || {
                loop {
                    let began = clock::now();
                    // A look that fails only lets the trial run to its deadline. The last reading names the cause.
                    reader.preview().ok();
                    let pause =
                        MIN_POLL_INTERVAL.max(clock::duration(POLL_INTERVAL_FACTOR * (clock::now() - began)));
                    if dropped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                        return;
                    }
                }
            });
            (polling, thread)
        });
    }

    fn finish(self: Box<Self>) -> Result<EffectView> {
        if let Some((polling, thread)) = self.polling {
            drop(polling);
            thread.join().expect("a look does not panic");
        }
        let TableReader { recorder, .. } = &*self.reader;
        self.reader.with_query(async |transaction, query| {
            query.each_row(transaction, |own_id, at| locked(recorder).record(own_id, at)).await?;
            let plan = QueryPlan::of(transaction, &query.text).await?;
            Ok(EffectView {
                place: EffectPlace::Table,
                id_field: query.id_column.clone(),
                id_found_in: None,
                order: OrderView::ByTime,
                hides_duplicates: plan.hides_duplicates(),
                dated_at_transaction_start: plan.is_dated_at_transaction_start(),
                clock_ahead_ms: query.clock.ahead_ms(),
                clock_uncertainty: query.clock.uncertainty,
            })
        })
    }
}

impl TableReader {
    fn preview(&self) -> Result<()> {
        let mut count = 0;
        self.with_query(async |transaction, query| {
            query
                .each_row(transaction, |own_id, at| {
                    count += u64::from(locked(&self.recorder).preview(own_id, at))
                })
                .await
        })?;
        locked(&self.recorder).set_count(count);
        Ok(())
    }

    /// One transaction also keeps one session of the server, behind a pooler.
    fn with_query<T>(
        &self,
        read: impl AsyncFnOnce(&Transaction<'_>, &EffectQuery) -> Result<T>,
    ) -> Result<T> {
        connected(&self.address, async |client| {
            let transaction =
                client.build_transaction().read_only(true).start().await.map_err(without_detail)?;
            let query = EffectQuery::prepare(&transaction, &self.query, self.epoch).await?;
            let outcome = read(&transaction, &query).await;
            transaction.rollback().await.ok();
            outcome.context("`output.query` could not be read")
        })
    }
}

/// A connection of its own for each use, so that none has been dropped for being idle.
fn connected<T>(address: &PostgresAddress, act: impl AsyncFnOnce(&mut Client) -> Result<T>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut client = address.connect().await?;
        tokio::time::timeout(SQL_TIMEOUT, act(&mut client)).await.ok().with_context(|| {
            format!(
                "PostgreSQL did not answer `output.setup` or `output.query` in {} s: see who holds a lock on the table",
                SQL_TIMEOUT.as_secs()
            )
        })?
    })
}
