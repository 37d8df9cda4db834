//! Work that fails or comes too late: retries, dead letters, expiry and a full Redis.

use crate::servers::{kafka, on_kafka};
use crate::support::{TestDir, repository};

#[test]
#[ignore = "needs Java"]
fn retries_keep_order_in_place_and_break_it_elsewhere() {
    let outcome = on_kafka(
        "topic.partitions = 2
        load = { backlog = 400, keys = 6 }
        defaults = { work = { wait = '1ms', fail = '5%' }, retry = { attempts = 8, backoff = '20ms' } }
        consumer = [
          { name = 'sound', strategy = 'offload', work.fail = '0%' }, { strategy = 'offload' }, { strategy = 'parallel' },
          { strategy = 'inline', retry.via = 'topic' }, { strategy = 'batch', batch_size = 10 },
        ]",
    );
    outcome.rows.iter().for_each(|row| row.assert_complete());
    assert_eq!(["sound", "parallel"].map(|name| outcome.of(name).count("reordered")), [0, 0]);
    assert!(outcome.of("offload").count("reordered") > 0 && outcome.of("inline").count("reordered") > 0);
    // Failures follow from the seed, so every design meets the same ones.
    let retries = ["offload", "parallel", "inline", "batch"].map(|name| outcome.of(name).count("retries"));
    assert!(retries[0] > 0 && retries == [retries[0]; 4]);
}

#[test]
#[ignore = "needs Java"]
fn exactly_the_poisoned_keys_messages_are_dead_lettered() {
    let dir = TestDir::new(
        "load = { backlog = 10_000, payloads = 'keys.jsonl', key_field = 'k', drain = '90s' }
        defaults = { work.poison.keys = 1, retry = { attempts = 3, backoff = '0s', then = 'dead-letter' } }
        consumer = [{ strategy = 'parallel' }, { strategy = 'offload', concurrency = 8 }]",
    );
    dir.write("keys.jsonl", &(0..5).map(|key| format!("{{\"k\":{key}}}\n")).collect::<String>());
    for row in dir.run(&["--kafka", kafka()]).exits(0).rows {
        assert_eq!(row.counts(["done", "dead_lettered", "corrupted", "recovered"]), [8000, 2000, 2000, 0]);
    }
    let saved: serde_json::Value =
        serde_json::from_slice(&std::fs::read(dir.path("out/run.json")).unwrap()).unwrap();
    assert_eq!(saved["trials"][0]["examples"]["dead_lettered"], serde_json::json!([0, 5, 10, 15, 20]));
}

#[test]
#[ignore = "needs Java"]
fn unlimited_attempts_end_by_themselves_with_nothing_lost() {
    let dir = TestDir::new(&std::fs::read_to_string(repository("scenarios/poison.toml")).unwrap());
    let outcome =
        dir.run(&["--kafka", kafka(), "--only", "retry-forever", "--set", "load.drain=5s"]).exits(0);
    let row = outcome.of("retry-forever");
    assert!(row.text("status") != "ok" && row.count("pending") > 0 && row.count("lost") == 0);
    outcome.says("a poison message (id");
}

#[test]
#[ignore = "needs Java"]
fn the_dead_letter_worker_recovers_what_an_outage_failed() {
    let outcome = on_kafka(
        "load.backlog = 100
        defaults = { work.wait = '20ms', dead_letter = { attempts = 5, backoff = '1s' } }
        consumer = [{ strategy = 'inline' }, { strategy = 'offload' }]
        fault = [{ at = '0s', outage = 'work', lasts = '1500ms' }]",
    );
    for row in &outcome.rows {
        row.assert_complete();
        assert!(row.count("recovered") > 0 && row.count("corrupted") == 0);
    }
}

#[test]
#[ignore = "needs Java"]
fn only_a_second_check_keeps_stale_messages_from_starting() {
    let outcome = on_kafka(
        "load = { rate = '200/s', duration = '3s' }
        defaults = { strategy = 'inline', poll_records = 500, work.wait = '12ms' }
        consumer = [
          { name = 'once', expiry = { after = '500ms', check = ['fetch'] } }, { name = 'twice', expiry.after = '500ms' },
          { name = 'retrying', expiry.after = '500ms', work.fail = '3%', retry.backoff = '600ms' }, { name = 'never' },
        ]",
    );
    let (once, twice) = (outcome.of("once"), outcome.of("twice"));
    assert!(
        once.count("started_late") > 0
            && once.count("expired_at_fetch") > 0
            && once.count("expired_at_start") == 0
    );
    assert!(
        twice.count("started_late") == 0
            && twice.count("expired_at_start") > 0
            && twice.count("finished_late") > 0
    );
    assert!(outcome.of("retrying").count("expired_on_retry") > 0);
    assert_eq!(outcome.of("never").counts(["done", "expired"]), [600, 0]);
}

#[test]
#[ignore = "needs Java"]
fn max_depth_keeps_a_small_redis_under_its_limit() {
    let outcome = on_kafka(
        "load = { backlog = 400, size = '20kB', drain = '60s' }
        defaults = { strategy = 'offload', work.wait = '10ms', redis.max_memory = '5MB' }
        consumer = [{ name = 'unbounded' }, { name = 'bounded', max_depth = 30 }]",
    );
    outcome.rows.iter().for_each(|row| row.assert_complete());
    let bounded = outcome.of("bounded");
    assert!(outcome.of("unbounded").count("refused_enqueues") > 0);
    assert!(bounded.count("refused_enqueues") == 0 && bounded.count("peak_queue_depth") <= 30);
    outcome.says("Redis hit its memory limit");
}
