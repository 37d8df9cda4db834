//! Measures what a trial uses of its machine, and whether lagbench itself kept running.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use sysinfo::System;

use super::processes::ProcessSet;
use super::resources::TrialResources;
use crate::base::clock::{self, MILLISECOND, Nanos, SECOND, TrialTime};
use crate::run::machine::{ResourceUsage, UsageMeter};

const WAKE_INTERVAL: Nanos = 20 * MILLISECOND;

/// Measures a trial's peak memory, Redis's CPU time, the host's load and lagbench's own longest pause.
pub struct Meters {
    started: TrialTime,
    pub redis: UsageMeter,
    host: System,
    pub peak_memory_bytes: u64,
    pauses: Arc<PauseDetector>,
}

/// The wake-up times of a thread that only sleeps. It wakes late only if the whole process was paused.
struct PauseDetector {
    last: AtomicI64,
    longest_gap: AtomicI64,
}

impl Meters {
    pub fn start(resources: &TrialResources<'_>) -> Meters {
        let mut redis = UsageMeter::default();
        redis.read(redis_id(resources));
        redis.start();
        let mut host = System::new();
        host.refresh_cpu_usage();
        let pauses = Arc::new(PauseDetector { last: clock::now().0.into(), longest_gap: 0.into() });
        let weak_pauses = Arc::downgrade(&pauses);
        std::thread::spawn(move || {
            while let Some(pauses) = weak_pauses.upgrade() {
                let now = clock::now().0;
                pauses.longest_gap.fetch_max(now - pauses.last.load(Relaxed), Relaxed);
                pauses.last.store(now, Relaxed);
                std::thread::sleep(clock::duration(WAKE_INTERVAL));
            }
        });
        Meters { started: clock::now(), redis, host, peak_memory_bytes: 0, pauses }
    }

    pub fn read(&mut self, processes: &ProcessSet<'_>, resources: &TrialResources<'_>) {
        if self.redis.is_due() {
            self.redis.read(redis_id(resources));
        }
        let consuming = processes.all.iter().filter(|process| process.is_consumer());
        let memory = ResourceUsage::memory_of(consuming.map(|process| process.state.usage))
            + ResourceUsage::memory_of([self.redis.usage]);
        self.peak_memory_bytes = self.peak_memory_bytes.max(memory);
    }

    /// The longest that this process has not run, counting a pause that has only just ended.
    pub fn own_pause(&self) -> Nanos {
        let open_gap = clock::now().0 - self.pauses.last.load(Relaxed);
        (open_gap.max(self.pauses.longest_gap.load(Relaxed)) - WAKE_INTERVAL).max(0)
    }

    /// Takes the last readings, and returns the host's load. That is `None` for a trial that was too short to tell.
    pub fn finish(&mut self, resources: &TrialResources<'_>) -> Option<f64> {
        self.redis.read(redis_id(resources));
        self.host.refresh_cpu_usage();
        (clock::now() - self.started > SECOND).then(|| f64::from(self.host.global_cpu_usage()) / 100.0)
    }
}

fn redis_id(resources: &TrialResources<'_>) -> Option<u32> {
    resources.private_redis.as_ref().map(|redis| redis.server.id())
}
