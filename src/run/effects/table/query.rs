//! The user's `output.query`: its two columns, and the clock that its times are on.

use std::pin::pin;

use anyhow::{Context, Result, bail};
use futures_util::TryStreamExt;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::base::clock::{self, Epoch, MICROSECOND, MILLISECOND, Nanos, SECOND, TrialTime, UnixTime};
use crate::base::text;
use crate::servers::postgres::without_detail;

/// The quickest of this many exchanges gives the server's clock.
const CLOCK_SAMPLES: usize = 5;

/// The user's `output.query`, once its columns have been checked.
pub struct EffectQuery {
    pub text: String,
    pub clock: RowClock,
    pub id_column: String,
    /// Gives the column `at` as a number.
    since_1970: &'static str,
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
        let (since_1970, clock) = match *time.type_() {
            Type::TIMESTAMPTZ | Type::TIMESTAMP | Type::TEXT | Type::VARCHAR => {
                ("extract(epoch FROM at::timestamptz)", RowClock::of_server(client, epoch).await?)
            }
            // A number comes from the service, which runs here.
            Type::INT8 | Type::FLOAT8 | Type::NUMERIC => ("at", RowClock { epoch, ahead: 0, uncertainty: 0 }),
            _ => bail!(
                "the second column of `output.query`, `{}`, is of type {}: it must be the effect's time, as a \
                 timestamp or as a bigint or double since 1970",
                text::excerpt(time.name()),
                time.type_()
            ),
        };
        Ok(EffectQuery { text, clock, id_column: id.name().to_owned(), since_1970 })
    }

    /// Visits the id and the time of each row, oldest first. Rows of one time come in the order that their
    /// messages were sent, so that a tie never looks like a reordering.
    pub async fn each_row(
        &self,
        client: &Client,
        mut visit: impl FnMut(Option<&str>, Option<TrialTime>),
    ) -> Result<()> {
        let EffectQuery { text, since_1970, .. } = self;
        // The line end closes a comment at the end of the user's text.
        let sorted = format!(
            "SELECT id::text, ({since_1970})::float8 FROM ({text}\n) AS effects (id, at) ORDER BY 2, 1"
        );
        let mut rows = pin!(client.query_raw(&sorted, [""; 0]).await.map_err(without_detail)?);
        while let Some(row) = rows.try_next().await.map_err(without_detail)? {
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
            let told_time = unix_time(rows.first().context("PostgreSQL does not tell its time")?.try_get(0)?);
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
}

/// A time since 1970 in seconds, or in thousandths of them down to nanoseconds. Its size tells which.
fn unix_time(number: f64) -> UnixTime {
    /// In seconds this is the year 5138, and in milliseconds 1973.
    const MAX_UNIX_SECONDS: f64 = 1e11;
    let fits = |unit: &Nanos| number.abs() * (*unit as f64) < MAX_UNIX_SECONDS * SECOND as f64;
    let unit = [SECOND, MILLISECOND, MICROSECOND].into_iter().find(fits).unwrap_or(1);
    UnixTime((number * unit as f64) as Nanos)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_of_a_number_is_told_by_its_size() {
        for number in [1_800_000_000.25, 1_800_000_000_250.0, 1.800_000_000_25e15, 1.800_000_000_25e18] {
            assert!((unix_time(number) - UnixTime::from_millis(1_800_000_000_250)).abs() < MICROSECOND);
        }
    }

    #[test]
    fn a_server_clock_that_is_ahead_adds_nothing_to_a_latency() {
        let epoch = Epoch::now();
        let clock = RowClock { epoch, ahead: 3 * SECOND, uncertainty: 0 };
        assert_eq!(clock.to_trial(epoch.to_unix(TrialTime(8 * SECOND))), TrialTime(5 * SECOND));
    }
}
