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

use super::recorder::Recorder;
use super::source::Source;
use crate::analysis::{EffectPlace, EffectView, OrderView};
use crate::base::clock::{self, Epoch};
use crate::base::sync::locked;
use crate::consumer::Output;
use crate::servers::postgres::{Address, told};
use plan::Plan;
use query::Query;

/// For set-up, and for one reading of all rows. Only a lock that somebody holds takes longer.
const PATIENCE: Duration = Duration::from_secs(120);
/// Between two looks passes this, or that many times as long as a look takes.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
const PAUSE_OVER_LOOK: i64 = 3;

pub struct Table {
    reader: Arc<Reader>,
    /// The thread looks again and again for as long as the sender lives.
    looking: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Reader {
    address: Address,
    query: String,
    epoch: Epoch,
    recorder: Arc<Mutex<Recorder>>,
}

fn address(output: &Output) -> Result<Address> {
    Address::in_variable(output.url_env.as_deref().unwrap_or_default(), "output.url_env")
}

pub fn reach(output: &Output) -> Result<()> {
    connected(&address(output)?, async |_| Ok(()))
}

pub fn start(output: &Output, epoch: Epoch, recorder: Arc<Mutex<Recorder>>) -> Result<Table> {
    let address = address(output)?;
    connected(&address, async |client| {
        for statement in &output.setup {
            client
                .batch_execute(statement)
                .await
                .map_err(told)
                .context("a statement of `output.setup` failed")?;
        }
        Ok(())
    })?;
    let query = output.query.clone().unwrap_or_default();
    Ok(Table { reader: Arc::new(Reader { address, query, epoch, recorder }), looking: None })
}

impl Source for Table {
    fn check(&mut self) -> Result<()> {
        self.reader.with_query(async |_, _| Ok(()))
    }

    fn look(&mut self) {
        self.looking.get_or_insert_with(|| {
            let (looking, dropped) = crossbeam_channel::bounded(0);
            let reader = Arc::clone(&self.reader);
            let thread = std::thread::spawn(move || {
                loop {
                    let began = clock::now();
                    // A look that fails only lets the trial run to its deadline. The last reading names the cause.
                    reader.glimpse().ok();
                    let pause = LEAST_PAUSE.max(clock::duration(PAUSE_OVER_LOOK * (clock::now() - began)));
                    if dropped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                        return;
                    }
                }
            });
            (looking, thread)
        });
    }

    fn finish(self: Box<Self>) -> Result<EffectView> {
        if let Some((looking, thread)) = self.looking {
            drop(looking);
            thread.join().expect("a look does not panic");
        }
        let Reader { recorder, .. } = &*self.reader;
        self.reader.with_query(async |transaction, query| {
            query.each_row(transaction, |own_id, at| locked(recorder).record(own_id, at)).await?;
            let plan = Plan::of(transaction, &query.text).await?;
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

impl Reader {
    fn glimpse(&self) -> Result<()> {
        let mut count = 0;
        self.with_query(async |transaction, query| {
            query
                .each_row(transaction, |own_id, at| {
                    count += u64::from(locked(&self.recorder).glimpse(own_id, at))
                })
                .await
        })?;
        locked(&self.recorder).set_count(count);
        Ok(())
    }

    /// One transaction also keeps one session of the server, behind a pooler.
    fn with_query<T>(&self, read: impl AsyncFnOnce(&Transaction<'_>, &Query) -> Result<T>) -> Result<T> {
        connected(&self.address, async |client| {
            let transaction = client.build_transaction().read_only(true).start().await.map_err(told)?;
            let query = Query::prepare(&transaction, &self.query, self.epoch).await?;
            let outcome = read(&transaction, &query).await;
            transaction.rollback().await.ok();
            outcome.context("`output.query` could not be read")
        })
    }
}

/// A connection of its own for each use, so that none has been dropped for being idle.
fn connected<T>(address: &Address, act: impl AsyncFnOnce(&mut Client) -> Result<T>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut client = address.connect().await?;
        tokio::time::timeout(PATIENCE, act(&mut client)).await.ok().with_context(|| {
            format!(
                "PostgreSQL did not answer `output.setup` or `output.query` in {} s: see who holds a lock on the table",
                PATIENCE.as_secs()
            )
        })?
    })
}
