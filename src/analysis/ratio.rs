//! One set of measurements over another, with a 95% confidence interval from the repeats.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// How many times larger one set of measurements is than another, with a 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio {
    /// The geometric mean.
    pub value: f64,
    /// `None` with a single repeat.
    pub interval: Option<(f64, f64)>,
}

impl Ratio {
    /// For trials that shared each repeat's traffic: a paired t interval on the logarithms.
    pub fn paired(pairs: &[(f64, f64)]) -> Option<Ratio> {
        let logs: Vec<f64> = pairs.iter().map(|(over, under)| (over / under).ln()).collect();
        let count = logs.len() as f64;
        Ratio::new((&logs).mean(), (&logs).variance() / count, count - 1.0)
    }

    /// For separate runs: Welch's interval on the logarithms.
    pub fn independent(over: &[f64], under: &[f64]) -> Option<Ratio> {
        let [(mean_a, a, count_a), (mean_b, b, count_b)] = [over, under].map(|values| {
            let (logs, count) = (values.iter().map(|value| value.ln()), values.len() as f64);
            (logs.clone().mean(), logs.variance() / count, count)
        });
        let freedom = (a + b).powi(2) / (a * a / (count_a - 1.0) + b * b / (count_b - 1.0));
        Ratio::new(mean_a - mean_b, a + b, if a + b == 0.0 { 1.0 } else { freedom })
    }

    fn new(mean: f64, variance: f64, freedom: f64) -> Option<Ratio> {
        let margin = StudentsT::new(0.0, 1.0, freedom).ok().map(|t| t.inverse_cdf(0.975) * variance.sqrt());
        let interval = margin
            .filter(|margin| margin.is_finite())
            .map(|margin| ((mean - margin).exp(), (mean + margin).exp()));
        mean.is_finite().then(|| Ratio { value: mean.exp(), interval })
    }

    pub fn inverse(self) -> Ratio {
        Ratio {
            value: self.value.recip(),
            interval: self.interval.map(|(low, high)| (high.recip(), low.recip())),
        }
    }

    /// Whether the interval leaves out 1 and the difference is more than the share `matters`.
    /// Without an interval, the difference must be more than the share `noise`.
    pub fn is_clear(self, matters: f64, noise: f64) -> bool {
        let difference = self.value.max(self.value.recip()) - 1.0;
        match self.interval {
            Some((low, high)) => (low > 1.0 || high < 1.0) && difference > matters,
            None => difference > noise,
        }
    }
}

impl std::fmt::Display for Ratio {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use crate::base::units::figure;
        write!(f, "{}×", figure(self.value))?;
        self.interval.map_or(Ok(()), |(low, high)| write!(f, " ({} to {})", figure(low), figure(high)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand_distr::{Distribution, LogNormal};

    fn clear_in_1000(factor: f64) -> usize {
        let mut random = crate::base::seed::Seed::new(1, 1).generator(crate::base::seed::Purpose::Wait, 0, 0);
        let mut draw = || LogNormal::new(0.0, 0.04).unwrap().sample(&mut random);
        let mut clear =
            || Ratio::paired(&[(); 5].map(|()| (factor * draw(), draw()))).unwrap().is_clear(0.02, 0.1);
        (0..1000).filter(|_| clear()).count()
    }

    #[test]
    fn noise_is_rarely_called_a_difference_and_a_fifth_nearly_always_is() {
        assert!(clear_in_1000(1.0) < 70);
        assert!(clear_in_1000(1.2) > 980);
    }

    #[test]
    fn the_interval_is_students() {
        let e = std::f64::consts::E;
        let (low, high) = Ratio::paired(&[(1.0, 1.0), (e, 1.0), (e * e, 1.0)]).unwrap().interval.unwrap();
        assert!((low.ln() + 1.484).abs() < 0.001 && (high.ln() - 3.484).abs() < 0.001);
    }

    #[test]
    fn one_repeat_has_no_interval_and_zero_has_no_ratio() {
        assert_eq!(Ratio::paired(&[(2.0, 1.0)]).unwrap().interval, None);
        assert_eq!(Ratio::independent(&[2.0], &[1.0, 1.1]).unwrap().interval, None);
        assert_eq!(Ratio::paired(&[(2.0, 0.0)]), None);
    }
}
