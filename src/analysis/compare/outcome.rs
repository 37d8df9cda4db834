//! Whether one figure got better or worse between two runs.

use crate::analysis::ratio::Ratio;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Same,
    Better,
    /// The evidence allows both no change and a regression.
    Inconclusive,
    Worse,
}

/// How far a figure must move, as a share of itself.
#[derive(Clone, Copy)]
pub struct Margins {
    /// A smaller change does not matter.
    pub matters: f64,
    /// With one repeat, a smaller change may be noise.
    pub noise: f64,
}

impl Outcome {
    /// For a kind of result whose later values are worse.
    pub fn of_order<T: Ord>(before: T, after: T) -> Outcome {
        match after.cmp(&before) {
            std::cmp::Ordering::Less => Outcome::Better,
            std::cmp::Ordering::Equal => Outcome::Same,
            std::cmp::Ordering::Greater => Outcome::Worse,
        }
    }

    /// `worsening` is above 1 for a change for the worse.
    pub fn of_ratio(worsening: Ratio, Margins { matters, noise }: Margins) -> Outcome {
        let most_likely = worsening.value;
        if worsening.is_clear(matters, noise) {
            return if most_likely > 1.0 { Outcome::Worse } else { Outcome::Better };
        }
        let at_worst = worsening.interval.map_or(most_likely, |(_, high)| high);
        if at_worst <= 1.0 + matters { Outcome::Same } else { Outcome::Inconclusive }
    }
}
