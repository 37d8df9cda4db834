//! What lagbench itself does during a trial: it sends, samples, scales, and hits instances.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::rc::Rc;

use super::arrivals::Arrivals;
use super::group::Group;
use crate::analysis::{ScalingStep, ServerSample};
use crate::base::autoscale::{Autoscale, Autoscaler};
use crate::base::clock::{MILLISECOND, Nanos, TrialTime};

const SAMPLE_EVERY: Nanos = 250 * MILLISECOND;
/// An instance that never ends its call gives no signal by which it would be found silent.
const SAMPLES_BETWEEN_SILENCE_CHECKS: usize = 40;

/// A fault of the scenario that changes the group.
#[derive(Clone, Copy)]
pub struct GroupFault {
    /// From the start of the clock.
    pub at: Nanos,
    pub change: Change,
    /// Which instance, from 0. Unset, the one with most partitions.
    pub instance: Option<usize>,
    pub restart_after: Option<Nanos>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Add,
    Stop,
    Kill,
}

pub struct Conductor {
    pub group: Rc<Group>,
    all_sent: Cell<bool>,
    pub sent: Cell<u64>,
    pub samples: RefCell<Vec<ServerSample>>,
    pub steps: RefCell<Vec<ScalingStep>>,
    /// Instances that were decided on, and are yet to start.
    starting: RefCell<Vec<Rc<Cell<bool>>>>,
}

impl Conductor {
    pub fn new(group: Rc<Group>) -> Conductor {
        Conductor {
            group,
            all_sent: false.into(),
            sent: Cell::default(),
            samples: RefCell::default(),
            steps: RefCell::default(),
            starting: RefCell::default(),
        }
    }

    pub async fn send(self: Rc<Self>, arrivals: Rc<Arrivals>) {
        let world = &self.group.world;
        let mut all = arrivals.all(&world.traffic).peekable();
        while let Some(waiting) = all.next_if(|arrival| arrival.arrives == world.start) {
            world.topic.borrow_mut().append(waiting);
            self.sent.set(waiting.id + 1);
        }
        self.group.assign();
        for arrival in all {
            world.clock.sleep(arrival.arrives - world.clock.now()).await;
            world.topic.borrow_mut().append(arrival);
            self.group.deliver(arrival.partition);
            self.sent.set(arrival.id + 1);
        }
        self.all_sent.set(true);
    }

    /// Stops the clock once nothing is left, or at the deadline.
    pub async fn watch(self: Rc<Self>, load_end: TrialTime, deadline: TrialTime) {
        let group = &self.group;
        let world = &group.world;
        for count in 1.. {
            let now = world.clock.now();
            let queue_depth = group.queues.as_ref().map(|queues| queues.depth());
            let lag = Some(world.topic.borrow().lag());
            self.samples.borrow_mut().push(ServerSample { at: now, lag, queue_depth, committed: Vec::new() });
            let nothing_left =
                || world.owed.get() == 0 && !group.is_rebalancing() && world.topic.borrow().is_finished();
            let is_over = self.all_sent.get() && (now >= deadline || now >= load_end && nothing_left());
            if is_over || count % SAMPLES_BETWEEN_SILENCE_CHECKS == 0 {
                group.live().iter().for_each(|member| member.check_silence());
            }
            if is_over {
                return world.clock.stop();
            }
            let next = now + SAMPLE_EVERY;
            world.clock.sleep_until(if now < deadline { next.min(deadline) } else { next }).await;
        }
    }

    pub async fn scale(self: Rc<Self>, settings: Autoscale) {
        let world = &self.group.world;
        let mut instances = world.design().instances.0;
        let mut rule = Autoscaler::new(settings, world.setup.partitions as u64, world.start, instances);
        loop {
            world.clock.sleep(settings.every.nanos()).await;
            let at = world.clock.now();
            let lag = world.topic.borrow().lag();
            let to = rule.decide(at, lag, instances);
            for _ in instances..to {
                self.start_later(settings.start_up.nanos());
            }
            for _ in to..instances {
                self.remove_newest();
            }
            self.steps.borrow_mut().extend((to != instances).then_some(ScalingStep {
                at,
                lag,
                from: instances,
                to,
            }));
            instances = to;
        }
    }

    fn start_later(&self, start_up: Nanos) {
        let is_awaited = Rc::new(Cell::new(true));
        self.starting.borrow_mut().push(Rc::clone(&is_awaited));
        let group = Rc::clone(&self.group);
        self.group.world.clock.spawn(None, async move {
            group.world.clock.sleep(start_up).await;
            if is_awaited.replace(false) {
                group.add();
            }
        });
    }

    fn remove_newest(&self) {
        let newest = self.starting.borrow_mut().pop();
        let was_starting = newest.is_some_and(|is_awaited| is_awaited.replace(false));
        if let ([_, .., newest], false) = (&self.group.live()[..], was_starting) {
            self.group.stop(newest);
        }
    }

    pub async fn hit(self: Rc<Self>, fault: GroupFault) {
        let group = &self.group;
        group.world.clock.sleep(fault.at).await;
        if fault.change == Change::Add {
            return group.add();
        }
        let live = group.live();
        let victim = match fault.instance {
            Some(place) => live.get(place),
            None => live.iter().min_by_key(|member| Reverse(member.partition_count())),
        };
        let Some(victim) = victim else { return };
        match fault.change {
            Change::Kill => group.kill(Rc::clone(victim)),
            Change::Stop | Change::Add => group.stop(victim),
        }
        if let Some(away) = fault.restart_after {
            group.world.clock.sleep(away).await;
            group.add();
        }
    }
}
