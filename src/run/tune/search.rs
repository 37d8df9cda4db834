//! Finds the lowest settings that hold. An axis is a list of values, and a place is an index into it. The search
//! knows nothing of trials, and does not assume that more is better.

use std::ops::Range;

use crate::analysis::SearchDirection;
use crate::scenario::AxisKind;

/// [`StepPattern::Dense`] tries every place up to this one, and then grows by a quarter at each step.
const MAX_DENSE_PLACE: usize = 24;

/// The result of trying one place. `Err` means that it does not hold, and says which way to search.
pub type ProbeResult<T> = Result<T, SearchDirection>;

/// A function that tries one place. Its own `Err` ends the search.
pub type ProbeFn<'a, P, T, E> = &'a mut dyn FnMut(P) -> Result<ProbeResult<T>, E>;

/// How a scan steps upward. The gap below the first place that holds, or is too much, is then bisected.
#[derive(Clone, Copy)]
pub enum StepPattern {
    Dense,
    Doubling,
}

impl StepPattern {
    fn places_in(self, places: Range<usize>) -> impl Iterator<Item = usize> {
        let last = places.len().saturating_sub(1);
        let next = move |place: &usize| {
            let next = match self {
                StepPattern::Dense if *place < MAX_DENSE_PLACE => place + 1,
                StepPattern::Dense => place + place / 4,
                StepPattern::Doubling => 2 * place + 1,
            };
            (*place < last).then_some(next.min(last))
        };
        std::iter::successors((!places.is_empty()).then_some(0), next).map(move |place| places.start + place)
    }
}

/// `axes` has each one's knob and length. An earlier axis is kept low at the cost of any later one.
pub fn lowest<E>(
    axes: &[(AxisKind, usize)],
    steps: StepPattern,
    probe: ProbeFn<'_, Vec<usize>, (), E>,
) -> Result<ProbeResult<Vec<usize>>, E> {
    let Some(((kind, length), later)) = axes.split_first() else {
        return Ok(probe(Vec::new())?.map(|()| Vec::new()));
    };
    scan(0..*length, *kind, steps, &mut |place| {
        let found = lowest(later, steps, &mut |rest| probe([vec![place], rest].concat()))?;
        Ok(found.map(|rest| [vec![place], rest].concat()))
    })
}

/// Scans upward, and returns the probe's result at the lowest place that holds.
pub fn scan<T, E>(
    places: Range<usize>,
    kind: AxisKind,
    steps: StepPattern,
    probe: ProbeFn<'_, usize, T, E>,
) -> Result<ProbeResult<T>, E> {
    let mut below = None;
    for place in steps.places_in(places) {
        match (probe(place)?, kind) {
            (Err(direction), _) if higher_may_hold(direction, kind) => below = Some((place, direction)),
            (answer @ (Ok(_) | Err(SearchDirection::TooMuch)), _) => {
                let Some((low, _)) = below else { return Ok(answer) };
                return Ok(bisect(low..place, answer.ok(), probe)?.ok_or(SearchDirection::TooLittle));
            }
            (Err(direction), _) => return Ok(Err(direction)),
        }
    }
    Ok(Err(below.map_or(SearchDirection::TooLittle, |(_, direction)| direction)))
}

/// Whether a higher place may hold.
pub fn higher_may_hold(direction: SearchDirection, kind: AxisKind) -> bool {
    match (direction, kind) {
        (SearchDirection::TooLittle, _) | (_, AxisKind::Other) => true,
        (SearchDirection::ThreadsIdle, kind) => kind != AxisKind::Concurrency,
        (SearchDirection::TooMuch | SearchDirection::Impossible(_), _) => false,
    }
}

/// The gap starts at a place that is too little, and ends at one that is too much or gave `found`.
fn bisect<T, E>(
    mut gap: Range<usize>,
    mut found: Option<T>,
    probe: ProbeFn<'_, usize, T, E>,
) -> Result<Option<T>, E> {
    while gap.len() > 1 {
        let middle = gap.start + gap.len() / 2;
        match probe(middle)? {
            Ok(lower) => {
                gap.end = middle;
                found = Some(lower);
            }
            // Below a place that holds, an answer of "too much" is noise.
            Err(SearchDirection::TooMuch) if found.is_none() => gap.end = middle,
            Err(_) => gap.start = middle,
        }
    }
    Ok(found)
}

/// Steps down from a place that holds, doubling the step. Returns a place that holds while the one below fails.
pub fn descend<E>(mut holds: usize, probe: ProbeFn<'_, usize, usize, E>) -> Result<usize, E> {
    let mut step = 1;
    while holds > 0 {
        let place = holds.saturating_sub(step);
        if probe(place)?.is_err() {
            return Ok(bisect(place..holds, Some(holds), probe)?.unwrap_or(holds));
        }
        holds = place;
        step *= 2;
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lowest places, and how many were asked about.
    fn search(
        axes: &[(AxisKind, usize)],
        steps: StepPattern,
        truth: impl Fn(&[usize]) -> ProbeResult<()>,
    ) -> (ProbeResult<Vec<usize>>, usize) {
        let mut asked = 0;
        let found = lowest::<()>(axes, steps, &mut |places| {
            asked += 1;
            Ok(truth(&places))
        });
        (found.unwrap(), asked)
    }

    fn window(holds: Range<usize>, at_once: usize) -> ProbeResult<()> {
        match at_once {
            count if count < holds.start => Err(SearchDirection::TooLittle),
            count if count < holds.end => Ok(()),
            _ => Err(SearchDirection::TooMuch),
        }
    }

    #[test]
    fn a_window_of_one_place_before_a_cliff_is_found_wherever_it_lies() {
        for steps in [StepPattern::Dense, StepPattern::Doubling] {
            for only in 0..300 {
                let (found, asked) =
                    search(&[(AxisKind::Concurrency, 300)], steps, |it| window(only..only + 1, it[0]));
                assert!(found == Ok(vec![only]) && asked < 45, "{only}");
            }
        }
    }

    #[test]
    fn fewer_processes_win_over_less_concurrency() {
        let axes = [(AxisKind::Processes, 64), (AxisKind::Concurrency, 10)];
        let (found, _) =
            search(&axes, StepPattern::Doubling, |it| window(47..999, (it[0] + 1) * (it[1] + 1)));
        assert_eq!(found, Ok(vec![4, 9]));
    }

    #[test]
    fn idle_threads_end_the_search_for_threads_but_not_for_instances() {
        let axes = [(AxisKind::Processes, 8), (AxisKind::Concurrency, 1000)];
        let (found, asked) = search(&axes, StepPattern::Dense, |it| {
            if it[0] < 5 { Err(SearchDirection::ThreadsIdle) } else { Ok(()) }
        });
        assert_eq!((found, asked), (Ok(vec![5, 0]), 6));
    }

    #[test]
    fn a_descent_ends_right_above_a_place_that_fails() {
        for lowest in 0..=40 {
            assert_eq!(
                descend::<()>(40, &mut |place| Ok(window(lowest..99, place).map(|()| place))),
                Ok(lowest)
            );
        }
    }
}
