//! Round trips that are added between the consumers and the servers.

use crate::support::{TestDir, repository};

#[test]
#[ignore = "needs Java"]
fn far_from_kafka_a_commit_for_each_message_costs_a_round_trip_and_periodic_commits_keep_up() {
    let dir = TestDir::new(&format!(
        "load = {{ rate = '100/s', duration = '3s', drain = '2s' }}
        network.kafka = '40ms'
        consumer = [
          {{ name = 'each', strategy = 'inline', commit = 'each' }}, {{ name = 'periodic', strategy = 'inline' }},
          {{ name = 'own', strategy = 'external', command = ['python3', '{}'] }},
        ]",
        repository("examples/python/consumer.py")
    ));
    let outcome = dir.run(&[]).exits(0).says("emulated");
    let each = outcome.of("each");
    assert!(each.number("done_per_s") <= 25.0 && each.text("limit") == "commit");
    assert_eq!(outcome.of("periodic").text("pace"), "kept-up");
    assert!(outcome.of("periodic").number("p50_ms") > 20.0 && outcome.of("own").number("p50_ms") > 20.0);
    let saved: serde_json::Value =
        serde_json::from_slice(&std::fs::read(dir.path("out/run.json")).unwrap()).unwrap();
    assert!(saved["trials"][1]["evidence"]["environment"]["usual_ack_ms"].as_f64().unwrap() < 40.0);
    dir.call(&["run", "s.toml", "--kafka", "127.0.0.1:1"])
        .exits(2)
        .says("only to a broker that lagbench starts");
}

#[test]
fn far_from_redis_each_job_costs_a_round_trip() {
    let dir =
        TestDir::new("load.backlog = 40\nnetwork.redis = '50ms'\nconsumer = [{ strategy = 'offload' }]");
    let outcome = dir.run(&[]).exits(0);
    outcome.of("offload").assert_complete();
    assert!(outcome.of("offload").number("done_per_s") <= 21.0);
    assert_eq!(outcome.of("offload").text("limit"), "queue");
    dir.call(&["run", "s.toml", "--redis", "redis://127.0.0.1:1"])
        .exits(2)
        .says("only to a Redis that lagbench starts");
}
