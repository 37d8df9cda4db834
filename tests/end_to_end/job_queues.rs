//! BullMQ's locks, its connections and the places where it keeps jobs.

use crate::servers::{free_port, kafka, start_redis};
use crate::support::{TestDir, repository};

#[test]
fn a_job_that_outlasts_its_lock_is_done_once() {
    let scenario = "load.backlog = 20
        consumer = [{ strategy = 'offload', concurrency = 20, lock = '2s', work.wait = '4s' }]";
    let outcome = TestDir::new(scenario).run(&[]).exits(0);
    assert_eq!(outcome.of("offload").counts(["done", "duplicates"]), [20, 0]);
}

#[test]
fn a_long_freeze_of_redis_neither_repeats_nor_strands_a_job() {
    let scenario = "load = { rate = '50/s', duration = '2s', drain = '25s' }
        consumer = [{ strategy = 'offload', work.wait = '30ms', lock = '60s' }]
        fault = [{ at = '1s', freeze = 'redis', lasts = '11s' }]";
    let outcome = TestDir::new(scenario).run(&[]).exits(0);
    assert_eq!(outcome.of("offload").counts(["done", "duplicates", "reordered"]), [100, 0, 0]);
}

#[test]
fn only_workers_need_connections_for_each_queue() {
    let port = free_port();
    // Two for each worker, and some to spare.
    let server = start_redis(port, &["--port", &port.to_string(), "--maxclients", "100"]);
    let dir = TestDir::new("load.backlog = 80\ntopic.partitions = 40\n[[consumer]]\nstrategy = 'offload'");
    dir.run(&["--redis", &format!("redis://{}", server.address)]).exits(0).of("offload").assert_complete();
}

#[test]
#[ignore = "needs Java"]
fn an_external_programs_prioritised_jobs_are_pending() {
    let port = free_port();
    let server = start_redis(port, &["--port", &port.to_string()]);
    let dir = TestDir::new(&format!(
        "load = {{ backlog = 5, drain = '3s' }}
        consumer = [{{ strategy = 'external', command = ['python3', '{}', 'redis'] }}]",
        repository("tests/programs/forward.py")
    ));
    let outcome = dir.run(&["--kafka", kafka(), "--redis", &format!("redis://{}", server.address)]);
    assert_eq!(outcome.of("external").counts(["pending", "lost"]), [5, 0]);
    assert!(outcome.of("external").count("peak_queue_depth") > 0);
}
