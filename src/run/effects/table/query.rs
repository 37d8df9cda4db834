//! The user's `output.query`: its two columns, and the clock that its times are on.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::time_column::{TimeColumn, unix_time};
use crate::base::clock::{self, Epoch, Nanos, TrialTime, UnixTime};
use crate::base::text;
use crate::servers::postgres::{self, without_detail};

/// The quickest of this many exchanges gives the server's clock.
const CLOCK_SAMPLES: usize = 5;

/// The user's `output.query`, once its columns have been checked.
pub struct EffectQuery {
    pub text: String,
    pub clock: RowClock,
    pub id_column: String,
    time_column: TimeColumn,
}

/// The offset from this machine's clock to the clock that wrote the rows' times.
#[derive(Clone, Copy)]
pub struct RowClock {
    epoch: Epoch,
    pub ahead: Nanos,
    pub uncertainty: Nanos,
}

impl EffectQuery {
    pub async fn prepare(client: &Client, written: &str, epoch: Epoch) -> Result<EffectQuery> {
        let text = written.trim().trim_end_matches(|c: char| c == ';' || c.is_whitespace()).to_owned();
        let statement = client
            .prepare(&text)
            .await
            .map_err(without_detail)
            .context("PostgreSQL refuses `output.query`")?;
        let ([id, time], []) = (statement.columns(), statement.params()) else {
            bail!(
                "`output.query` must take no parameter and give two columns, an id and a time, but it gives {}",
                statement.columns().len()
            );
        };
        let time_column = TimeColumn::of(time.type_()).with_context(|| {
            format!(
                "the second column of `output.query`, `{}`, is of type {}: it must be the effect's time, as a \
                 timestamp or as a bigint or double since 1970",
                text::excerpt(time.name()),
                time.type_()
            )
        })?;
        let clock = match time_column {
            TimeColumn::Timestamp | TimeColumn::Text => RowClock::of_server(client, epoch).await?,
            // A number comes from the service, which runs here.
            TimeColumn::Number => RowClock { epoch, ahead: 0, uncertainty: 0 },
        };
        Ok(EffectQuery { text, clock, id_column: id.name().to_owned(), time_column })
    }

    /// Visits the id and the time of each row from `start` on, oldest first.
    pub async fn each_row(
        &self,
        client: &Client,
        start: TrialTime,
        visit: impl FnMut(Option<&str>, Option<TrialTime>),
    ) -> Result<()> {
        let is_recent = self.time_column.is_recent(self.clock.to_rows(start));
        self.each_row_where(client, &is_recent, visit).await.map_err(without_detail)
    }

    /// Visits the rows that `each_row` leaves out, if their id has these `digits`. No index serves that, so it
    /// gives up after `timeout`. The transaction may then be aborted.
    pub async fn each_older_row(
        &self,
        client: &Client,
        start: TrialTime,
        digits: &str,
        timeout: Duration,
        visit: impl FnMut(Option<&str>, Option<TrialTime>),
    ) -> Result<()> {
        postgres::execute(client, &format!("SET LOCAL statement_timeout = {}", timeout.as_millis())).await?;
        let is_recent = self.time_column.is_recent(self.clock.to_rows(start));
        let condition = format!("strpos(id::text, '{digits}') > 0 AND NOT {is_recent}");
        match self.each_row_where(client, &condition, visit).await {
            Err(error) if error.code() == Some(&SqlState::QUERY_CANCELED) => Ok(()),
            outcome => outcome.map_err(without_detail),
        }
    }

    /// Rows of one time come in the order that their messages were sent, so that a tie never looks like a reordering.
    async fn each_row_where(
        &self,
        client: &Client,
        condition: &str,
        mut visit: impl FnMut(Option<&str>, Option<TrialTime>),
    ) -> Result<(), tokio_postgres::Error> {
        let (text, since_1970) = (&self.text, self.time_column.since_1970());
        // The line end closes a comment at the end of the user's text.
        let sorted = format!(
            "SELECT id::text, {since_1970} FROM ({text}\n) AS effects (id, at) WHERE {condition} ORDER BY 2, 1"
        );
        let mut rows = pin!(client.query_raw(&sorted, [""; 0]).await?);
        while let Some(row) = rows.try_next().await? {
            let at = row.try_get::<_, Option<f64>>(1)?.map(|number| self.clock.to_trial(unix_time(number)));
            visit(row.try_get(0)?, at);
        }
        Ok(())
    }
}

impl RowClock {
    async fn of_server(client: &Client, epoch: Epoch) -> Result<RowClock> {
        const NOW: &str = "SELECT extract(epoch FROM clock_timestamp())::float8";
        let mut best = RowClock { epoch, ahead: 0, uncertainty: Nanos::MAX };
        for _ in 0..CLOCK_SAMPLES {
            let asked = clock::now();
            let rows = client.query_typed(NOW, &[]).await.map_err(without_detail)?;
            let uncertainty = (clock::now() - asked) / 2;
            let told_time =
                unix_time(rows.first().context("PostgreSQL does not report its time")?.try_get(0)?);
            if uncertainty < best.uncertainty {
                best = RowClock { epoch, ahead: told_time - epoch.to_unix(asked + uncertainty), uncertainty };
            }
        }
        // A difference that the round trip explains is no reason to move any time.
        Ok(if best.ahead.abs() > best.uncertainty { best } else { RowClock { ahead: 0, ..best } })
    }

    fn to_trial(self, time: UnixTime) -> TrialTime {
        self.epoch.to_trial(time + -self.ahead)
    }

    fn to_rows(self, time: TrialTime) -> UnixTime {
        self.epoch.to_unix(time) + self.ahead
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::clock::SECOND;

    #[test]
    fn a_server_clock_that_is_ahead_adds_nothing_to_a_latency() {
        let epoch = Epoch::now();
        let clock = RowClock { epoch, ahead: 3 * SECOND, uncertainty: 0 };
        assert_eq!(clock.to_trial(epoch.to_unix(TrialTime(8 * SECOND))), TrialTime(5 * SECOND));
        assert_eq!(clock.to_trial(clock.to_rows(TrialTime(5 * SECOND))), TrialTime(5 * SECOND));
    }
}
