//! Chooses the part of a recording that is replayed.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::base::units::Span;

/// Which part of a recording is replayed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplayWindow {
    Busiest(Span),
    /// `from` counts from the first record. Without a `duration` it goes on to the last.
    Part {
        from: Span,
        duration: Option<Span>,
    },
}

impl ReplayWindow {
    /// The window's milliseconds, within the `recorded` ones. `counts` are messages by millisecond, in order.
    pub fn choose(
        self,
        recorded: Range<i64>,
        counts: impl Iterator<Item = (i64, u64)> + Clone,
    ) -> Result<Range<i64>> {
        let (start, length) = match self {
            ReplayWindow::Busiest(length) => {
                (busiest(counts, millis(length)).max(recorded.start), Some(length))
            }
            ReplayWindow::Part { from, duration } => (recorded.start + millis(from), duration),
        };
        ensure!(
            start < recorded.end,
            "`from` is past its end, as it lasts {}",
            Span::millis((recorded.end - recorded.start) as u64)
        );
        Ok(start..length.map_or(recorded.end, |length| recorded.end.min(start + millis(length))))
    }
}

/// Timestamps have no finer unit.
fn millis(span: Span) -> i64 {
    span.0.as_nanos().div_ceil(1_000_000) as i64
}

/// Where the window with most messages starts. Of equal ones the last wins, which holds most of what
/// followed a burst.
fn busiest(counts: impl Iterator<Item = (i64, u64)> + Clone, length: i64) -> i64 {
    let mut ahead = counts.clone().peekable();
    let mut inside = 0_u128;
    let mut best = (0, i64::MIN);
    for (start, count) in counts {
        while let Some((_, more)) = ahead.next_if(|(ms, _)| *ms < start + length) {
            inside += u128::from(more);
        }
        best = best.max((inside, start));
        inside -= u128::from(count);
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One message a second for a minute, and 30 more in the 21st.
    fn chosen(window: ReplayWindow) -> Result<Range<i64>> {
        let counts = (0..60).map(|second| (5000 + second * 1000, if second == 20 { 31 } else { 1 }));
        window.choose(5000..64_001, counts)
    }

    #[test]
    fn the_busiest_window_opens_with_the_burst() {
        assert_eq!(chosen(ReplayWindow::Busiest(Span::secs(10))).unwrap(), 25_000..35_000);
        assert_eq!(chosen(ReplayWindow::Busiest(Span::secs(3600))).unwrap(), 5000..64_001);
    }

    #[test]
    fn a_part_counts_from_the_first_record_and_ends_with_the_last() {
        let part = |from, duration: Option<u64>| {
            chosen(ReplayWindow::Part { from: Span::secs(from), duration: duration.map(Span::secs) })
        };
        assert_eq!(part(10, Some(5)).unwrap(), 15_000..20_000);
        assert_eq!(part(50, Some(600)).unwrap(), 55_000..64_001);
        assert_eq!(part(0, None).unwrap(), 5000..64_001);
        assert!(part(60, None).unwrap_err().to_string().contains("past its end"));
    }
}
