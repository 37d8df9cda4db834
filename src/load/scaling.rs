//! Scales a recording to more or fewer messages than it has records.
//!
//! Every record is sent the same whole number of times, and some are sent once more. To choose those, the records
//! are cut into equal runs and one is drawn from each run. Taking every nth record would line up with a round-robin
//! producer, and favour some partitions.

use crate::base::seed::{Purpose, Seed};

/// Maps the messages of a scaled replay to the records that they copy.
#[derive(Clone, Copy, Debug)]
pub struct ReplayScaling {
    records: u64,
    pub messages: u64,
}

/// Where a message comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MessageOrigin {
    pub record: usize,
    /// Which of the record's `copies` it is. Copy 0 is the record as it came.
    pub copy: u32,
    pub copies: u32,
}

impl ReplayScaling {
    pub fn new(records: usize, scale: f64) -> ReplayScaling {
        ReplayScaling { records: records as u64, messages: (records as f64 * scale).round() as u64 }
    }

    pub fn max_copies(self) -> u64 {
        self.messages.div_ceil(self.records)
    }

    /// Messages are counted from 0, and follow the order of their records.
    pub fn origin(self, message: u64) -> MessageOrigin {
        let whole = self.messages / self.records;
        let runs = self.messages % self.records;
        let origin = |record: u64, copy: u64, copies: u64| MessageOrigin {
            record: record as usize,
            copy: copy as u32,
            copies: copies as u32,
        };
        if runs == 0 {
            return origin(message / whole, message % whole, whole);
        }
        let first_record = |run: u64| run * self.records / runs;
        let first_message = |run: u64| whole * first_record(run) + run;
        let mut run = message * runs / self.messages;
        while first_message(run + 1) <= message {
            run += 1;
        }
        let first = first_record(run);
        // The same for every seed, so that `check` and the report describe exactly what is sent.
        let drawn = Seed::new(0, 0).word(Purpose::Arrival, run, 0) % (first_record(run + 1) - first);
        let place = message - first_message(run);
        match place.checked_sub(drawn * whole) {
            None => origin(first + place / whole, place % whole, whole),
            Some(copy) if copy <= whole => origin(first + drawn, copy, whole + 1),
            Some(_) => origin(first + (place - 1) / whole, (place - 1) % whole, whole),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origins(records: usize, scale: f64) -> Vec<MessageOrigin> {
        let scaling = ReplayScaling::new(records, scale);
        (0..scaling.messages).map(|message| scaling.origin(message)).collect()
    }

    #[test]
    fn every_record_gets_its_whole_copies_in_order_and_at_most_one_more() {
        for records in [1, 2, 7, 100, 101] {
            for scale in [0.5, 0.99, 1.0, 1.01, 1.5, 2.0, 3.3, 40.9] {
                let origins = origins(records, scale);
                assert_eq!(origins.len() as f64, (records as f64 * scale).round());
                assert!(origins.is_sorted_by_key(|origin| origin.record));
                for record in 0..records {
                    let own: Vec<_> = origins.iter().filter(|origin| origin.record == record).collect();
                    assert!(
                        (scale.floor()..=scale.ceil()).contains(&(own.len() as f64)),
                        "{records} {scale}"
                    );
                    let counted = |(copy, origin): (u32, &&MessageOrigin)| {
                        origin.copy == copy && origin.copies as usize == own.len()
                    };
                    assert!((0..).zip(&own).all(counted), "{records} {scale}");
                }
            }
        }
    }

    #[test]
    fn half_of_a_round_of_two_partitions_is_not_one_of_them() {
        let even = origins(20_000, 0.5).iter().filter(|origin| origin.record % 2 == 0).count();
        assert!((4800..5200).contains(&even), "{even}");
    }
}
