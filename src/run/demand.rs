//! Works out from the scenario what a paced load asks of a built-in consumer in the long run.

use super::workload::Workload;
use crate::analysis::{Demand, LatentStall, LoadPart, MessageCost, Trial};
use crate::base::clock::{Nanos, SECOND, TrialTime, seconds};
use crate::base::scheduling::{Concurrency, Liveness, OnFailure};
use crate::base::seed::{Purpose, Seed};
use crate::base::units::{Share, Span};
use crate::consumer::{CallGuards, Design, Poison};
use crate::load::{Schedule, partition_of};

/// Further keys are each so rare that they spread evenly over the partitions.
const MAX_PLACED_KEYS: u32 = 100_000;
/// A message that is retried this often is as good as stuck.
const MAX_ATTEMPTS: u32 = 10_000;
/// librdkafka checks `max.poll.interval.ms` this often, so a smaller overrun may pass.
const POLL_CHECK_INTERVAL: Nanos = SECOND / 2;
/// Attempts that fewer of the messages reach add nothing to the mean.
const NEGLIGIBLE: f64 = 1e-9;
/// Attempts that fewer of the calls reach are left out of the longest time.
const RARE: f64 = 1e-4;
/// This many draws give a mean to within about 1%.
const SAMPLED_CALLS: u64 = 10_000;
/// Longer draws are cut, so that their sum cannot overflow.
const MAX_SAMPLED_CALL: Nanos = 86_400 * SECOND;

/// `None` for a load without a pace or with awkward input, and for the user's own program.
pub fn of(workload: &Workload<'_>, trial: &Trial, is_predicted: bool) -> Option<Demand> {
    let case = workload.case;
    let design = &workload.setup.design;
    let schedule = Schedule::of(&case.load).filter(|schedule| schedule.length() > 0)?;
    design.scheduling().filter(|_| workload.traffic.awkward.are_zero())?;
    let redis_round_trip = case.network.redis.map_or(0, Span::nanos);
    let between_calls = design.kind().time_between_calls(redis_round_trip, is_predicted);
    let cost_with = |poisoned| message_cost(workload, poisoned, between_calls);

    let spread = generated_spread(workload).unwrap_or_else(|| measured_spread(trial));
    let poisoned_by_id = match design.work.poison {
        Some(Poison::Share(share)) => share.0,
        Some(Poison::Keys(_)) | None => 0.0,
    };
    let poisoned_by_key: f64 = spread.partitions.iter().map(|partition| partition.poisoned).sum();
    let cost = cost_with(poisoned_by_id + poisoned_by_key);
    let weigh = |part: &MessageShare| {
        let own = if poisoned_by_key > 0.0 { cost_with(part.poisoned / part.all) } else { cost };
        let relative_cost = if cost.thread_s > 0.0 { own.thread_s / cost.thread_s } else { 1.0 };
        LoadPart { share: part.all, relative_cost }
    };
    let busiest = |parts: &[MessageShare]| {
        let parts = parts.iter().filter(|part| part.all > 0.0).map(weigh);
        parts.max_by(|a, b| a.share_of_work().total_cmp(&b.share_of_work()))
    };

    let at_the_end = trial.timeline.last().and_then(|interval| interval.instances);
    let instances = if design.autoscale.is_some() { trial.summary.peak_instances } else { at_the_end };
    let instances = instances?.max(1) as usize;
    let busiest_partition = busiest(&spread.partitions)?;
    let busiest_instance = if design.has_range_assignor() {
        busiest(&in_ranges(&spread.partitions, instances))?
    } else {
        // The best that any assignor can do.
        LoadPart::of_share(busiest_partition.share.max(1.0 / instances as f64))
    };
    let expiry = design.expiry.as_ref().filter(|_| design.kind().expiry_bounds_backlog(design));
    Some(Demand {
        per_s: schedule.mean_rate(),
        instances: instances as u64,
        latent_stall: latent_stall(workload),
        busiest_key: busiest(spread.first_key.as_slice()),
        busiest_partition,
        busiest_instance,
        cost,
        between_calls_s: seconds(between_calls),
        max_rate_wait_s: max_rate_wait_s(workload),
        expiry_s: expiry.map(|expiry| seconds(expiry.after.nanos())),
    })
}

/// A poll loop that waits for `max_rate` after a short call cannot make up for that after a long one. So calls of
/// uneven length reach neither the rate that `max_rate` allows nor the rate that their mean time allows.
fn max_rate_wait_s(workload: &Workload<'_>) -> Option<f64> {
    let setup = workload.setup;
    let (design, work) = (&setup.design, &setup.design.work);
    let has_other_waits =
        work.http.is_some() || work.sql.is_some() || work.stall.is_some() || design.attempts() > 1;
    if has_other_waits || design.scheduling()?.concurrency != Concurrency::PollLoop {
        return None;
    }
    let mut guards = CallGuards::new(design.max_rate, None, None)?;
    let called = workload.called_dependency();
    let batch_size = design.batching().map_or(1, |batch| batch.size as i64);
    let seed = Seed::new(0, 0);
    let (mut now, mut waited) = (TrialTime::ORIGIN, 0);
    for id in 0..SAMPLED_CALLS {
        while let Err(wait) = guards.begin(now) {
            waited += wait.until - now;
            now = wait.until;
        }
        let call = work.wait.as_ref().map_or(0, |it| it.draw(&setup.samples, seed, Purpose::Wait, id, 0))
            + called.map_or(0, |it| it.time.draw(&it.samples, seed, Purpose::Dependency, id, 0))
            + batch_size * work.time_each();
        now = now + call.min(MAX_SAMPLED_CALL);
    }
    Some(seconds(waited) / SAMPLED_CALLS as f64)
}

/// A share of all messages, and the part of that share whose keys are poisoned.
#[derive(Clone, Copy, Default)]
struct MessageShare {
    all: f64,
    poisoned: f64,
}

/// How a load's messages divide among the partitions, and what its most common key gets.
struct LoadSpread {
    first_key: Option<MessageShare>,
    partitions: Vec<MessageShare>,
}

/// `None` if the keys or partitions come from a file.
fn generated_spread(workload: &Workload<'_>) -> Option<LoadSpread> {
    let case = workload.case;
    let count = case.partitions();
    if case.load.replay.is_some() {
        return None;
    }
    let Some((keys, skew)) = case.load.key_spread() else {
        let even = MessageShare { all: 1.0 / count as f64, poisoned: 0.0 };
        return (case.key_count() == 0)
            .then(|| LoadSpread { first_key: None, partitions: vec![even; count] });
    };
    let placed = keys.min(MAX_PLACED_KEYS);
    let weight = |key: u32| f64::from(key + 1).powf(-skew);
    let total: f64 = if skew == 0.0 { f64::from(keys) } else { (0..keys).map(weight).sum() };
    let poisoned_keys = workload.setup.design.work.poisoned_keys();
    let share_of = |key: u32| {
        let all = weight(key) / total;
        MessageShare { all, poisoned: if key < poisoned_keys { all } else { 0.0 } }
    };

    let mut partitions = vec![MessageShare::default(); count];
    let mut unplaced = 1.0;
    let mut text = Vec::new();
    for key in 0..placed {
        text.clear();
        workload.traffic.write_key(key, &mut text);
        let share = share_of(key);
        let partition = &mut partitions[partition_of(&text, count)];
        partition.all += share.all;
        partition.poisoned += share.poisoned;
        unplaced -= share.all;
    }
    if keys > placed {
        partitions.iter_mut().for_each(|partition| partition.all += unplaced / count as f64);
    }
    Some(LoadSpread { first_key: Some(share_of(0)), partitions })
}

fn measured_spread(trial: &Trial) -> LoadSpread {
    let share = |all| MessageShare { all, poisoned: 0.0 };
    let sent = trial.summary.sent.max(1) as f64;
    LoadSpread {
        first_key: trial.evidence.load.hottest_key_share.map(share),
        partitions: trial.partitions.iter().map(|partition| share(partition.sent as f64 / sent)).collect(),
    }
}

/// What each instance gets from the range assignor, which gives the first instances one more partition.
fn in_ranges(mut partitions: &[MessageShare], instances: usize) -> Vec<MessageShare> {
    let mut shares = Vec::new();
    for left in (1..=instances.min(partitions.len())).rev() {
        let (own, rest) = partitions.split_at(partitions.len().div_ceil(left));
        shares.push(MessageShare {
            all: own.iter().map(|partition| partition.all).sum(),
            poisoned: own.iter().map(|partition| partition.poisoned).sum(),
        });
        partitions = rest;
    }
    shares
}

fn has_poison(design: &Design) -> bool {
    design.work.poison.is_some_and(|poison| !matches!(poison, Poison::Share(Share(0.0))))
}

fn retries_poison_for_ever(design: &Design) -> bool {
    has_poison(design) && design.attempts() >= MAX_ATTEMPTS && design.expiry.is_none()
}

fn latent_stall(workload: &Workload<'_>) -> Option<LatentStall> {
    let design = &workload.setup.design;
    if retries_poison_for_ever(design) {
        return Some(LatentStall::EndlessRetries);
    }
    let scheduling = design.scheduling()?;
    // An expired message is dropped when it is delivered again.
    let can_be_evicted = scheduling.concurrency == Concurrency::PollLoop
        && scheduling.liveness != Liveness::Throughout
        && design.expiry.is_none();
    let stall = design.work.stall.filter(|stall| stall.share.0 > 0.0).map_or(0, |stall| stall.lasts.nanos());
    let retry = design.retry.as_ref().filter(|_| has_poison(design) && design.retry_topics() == 0);
    let backoffs = retry.map_or(0, |retry| {
        let pauses = (1..design.attempts().min(MAX_ATTEMPTS)).map(|failures| retry.mean_pause(failures));
        pauses.fold(0, Nanos::saturating_add)
    });
    let held = stall.max(backoffs);
    let is_certain = held > design.group_timeouts().poll_interval + POLL_CHECK_INTERVAL;
    (can_be_evicted && is_certain).then(|| LatentStall::Eviction { seconds: seconds(held) })
}

/// The mean cost of a message, among messages of which the share `poisoned` always fails.
fn message_cost(workload: &Workload<'_>, poisoned: f64, between_calls: Nanos) -> MessageCost {
    let setup = workload.setup;
    let design = &setup.design;
    let work = &design.work;
    // Endless retries have no mean cost. `latent_stall` reports them.
    let poisoned = if retries_poison_for_ever(design) { 0.0 } else { poisoned };
    let batch_size = design.batching().map_or(1.0, |batch| batch.size as f64);
    let any_of_batch = |chance: f64| 1.0 - (1.0 - chance).powf(batch_size);

    let called = workload.called_dependency();
    let call_s = seconds(work.wait.as_ref().map_or(0, |wait| wait.mean(&setup.samples)))
        + seconds(called.map_or(0, |dependency| dependency.time.mean(&dependency.samples)))
        + seconds(between_calls)
        + work.stall.map_or(0.0, |stall| any_of_batch(stall.share.0) * seconds(stall.lasts.nanos()));
    let each_s = seconds(work.time_each());
    let longest_call_s = seconds(
        design.longest_call(&setup.samples)
            + called.map_or(0, |dependency| dependency.time.longest(&dependency.samples)),
    );

    // Where a failure takes other messages with it, only the first attempt is counted.
    let fails_alone = design.batching().is_none_or(|batch| batch.on_failure == OnFailure::Message);
    let attempts = if fails_alone { design.attempts().min(MAX_ATTEMPTS) } else { 1 };
    let fail = work.fail.map_or(0.0, |share| share.0);
    let max_age_s = design.expiry.as_ref().map_or(f64::INFINITY, |expiry| seconds(expiry.after.nanos()));

    let mut cost = MessageCost::default();
    let mut age_s = 0.0;
    for failures in 0..attempts {
        let messages_left = poisoned + (1.0 - poisoned) * fail.powf(f64::from(failures));
        let batches_left = any_of_batch(messages_left);
        let retry = design.retry.as_ref().filter(|_| failures > 0);
        let pause_s = retry.map_or(0.0, |retry| seconds(retry.mean_pause(failures)));
        if messages_left < NEGLIGIBLE || age_s > max_age_s {
            break;
        }
        age_s += pause_s + call_s;
        cost.retries += if failures > 0 { messages_left } else { 0.0 };
        if failures > 0 && design.retry_topics() > 0 {
            cost.calls += messages_left;
            if failures == 1 {
                cost.retry_reader_s = messages_left * (call_s + each_s);
            }
            continue;
        }
        let held_s = if design.kind().backoff_holds_thread() { pause_s } else { 0.0 };
        cost.thread_s += batches_left * (call_s + held_s) / batch_size + messages_left * each_s;
        cost.thread_calls += batches_left / batch_size;
        cost.calls += batches_left / batch_size;
        cost.cpu_s += messages_left * seconds(work.cpu.map_or(0, Span::nanos));
        if batches_left > RARE {
            cost.longest_s += longest_call_s + pause_s;
        }
    }
    let is_skipped_by_chance = fail > 0.0 && fails_alone && !design.dead_letters();
    cost.skipped_share = is_skipped_by_chance.then(|| fail.powf(f64::from(design.attempts())));
    cost
}
