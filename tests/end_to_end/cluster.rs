//! The user's own cluster and Redis: fitting in, failing brokers, and leaving no trace.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rdkafka::consumer::{BaseConsumer, Consumer};
use redis::Commands;
use serde_json::{Value, json};

use crate::servers::{Broker, free_port, kafka, on_kafka, start_brokers, start_kafka, start_redis};
use crate::support::{TestDir, eventually, signal};

#[test]
#[ignore = "needs Java"]
fn a_finished_or_interrupted_run_leaves_shared_servers_as_they_were() {
    let (kafka, port) = (start_kafka(&[]), free_port());
    let redis = start_redis(port, &["--port", &port.to_string()]);
    let url = format!("redis://{}", redis.address);
    let mut keys = redis::Client::open(&*url).unwrap().get_connection().unwrap();
    keys.set::<_, _, ()>("lagbench-theirs:1", "precious").unwrap();
    let config = rdkafka::ClientConfig::from_iter([("bootstrap.servers".to_owned(), kafka.address.clone())]);
    let (client, admin): (BaseConsumer, rdkafka::admin::AdminClient<_>) =
        (config.create().unwrap(), config.create().unwrap());
    let theirs =
        rdkafka::admin::NewTopic::new("lagbench-theirs", 1, rdkafka::admin::TopicReplication::Fixed(1));
    futures_executor::block_on(admin.create_topics([&theirs], &Default::default())).unwrap();
    let names = || {
        let (topics, groups) = (
            client.fetch_metadata(None, Duration::from_secs(20)),
            client.fetch_group_list(None, Duration::from_secs(20)),
        );
        let topics: Vec<_> = topics
            .unwrap()
            .topics()
            .iter()
            .map(|topic| topic.name().to_owned())
            .filter(|name| !name.starts_with("__"))
            .collect();
        [topics, groups.unwrap().groups().iter().map(|group| group.name().to_owned()).collect()].concat()
    };

    for (wait, code) in [("1ms", 0), ("20s", 130)] {
        let dir = TestDir::new(&format!(
            "load.backlog = 50
            defaults = {{ work = {{ wait = '{wait}', fail = '30%' }}, retry.then = 'dead-letter' }}
            consumer = [{{ strategy = 'offload', keep_finished = 9 }}, {{ strategy = 'inline', retry.via = 'topic' }}]"
        ));
        let child = dir.runner(&["--kafka", &kafka.address, "--redis", &url]).spawn().unwrap();
        if code != 0 {
            eventually("jobs are queued", || keys.keys::<_, Vec<String>>("*").unwrap().len() > 30);
            signal(&child, Signal::SIGINT);
        }
        dir.finish(child).exits(code);
        eventually("only their topic is left", || names() == ["lagbench-theirs"]);
        assert_eq!(keys.keys::<_, Vec<String>>("*").unwrap(), ["lagbench-theirs:1"]);
    }
}

/// The broker that leads the first partition of a topic with this prefix, once it has messages.
fn await_leader<'a>(client: &BaseConsumer, prefix: &str, brokers: &'a [Broker]) -> &'a Broker {
    let patience = Duration::from_secs(2);
    let leader = || {
        let metadata = client.fetch_metadata(None, patience).ok()?;
        let topic = metadata.topics().iter().find(|topic| topic.name().starts_with(prefix))?;
        let (_, end) = client.fetch_watermarks(topic.name(), 0, patience).ok()?;
        let first = topic.partitions().iter().find(|partition| partition.id() == 0)?;
        brokers.iter().find(|broker| broker.id == first.leader() && end >= 30)
    };
    let mut found = None;
    eventually("the load has begun", || {
        found = leader();
        found.is_some()
    });
    found.unwrap()
}

#[test]
#[ignore = "needs Java"]
fn three_brokers_lose_a_leader_and_then_stop_answering() {
    let files = TestDir::new("");
    let brokers = start_brokers(&files);
    let address = brokers.each_ref().map(|broker| broker.server.address.as_str()).join(",");
    let client: BaseConsumer =
        rdkafka::ClientConfig::new().set("bootstrap.servers", &address).create().unwrap();
    let start = |prefix: &str, duration: &str, replication: u32| {
        let dir = TestDir::new(&format!(
            "topic = {{ partitions = 3, replication = {replication}, kafka.'min.insync.replicas' = '2' }}
            load = {{ rate = '60/s', duration = '{duration}', keys = 30 }}
            consumer = [{{ strategy = 'inline', work.wait = '1ms' }}]"
        ));
        let child = dir.runner(&["--kafka", &address, "--prefix", prefix]).spawn().unwrap();
        (dir, child)
    };

    let (dir, child) = start("a.", "1s", 4);
    dir.finish(child).exits(3).says("only 3 broker(s) are registered");

    let (dir, child) = start("b.", "8s", 3);
    await_leader(&client, "b.lagbench-", &brokers).signal(Signal::SIGKILL);
    let outcome = dir.finish(child);
    // On few cores, the remaining brokers may still be slow during the second try.
    let second = &outcome.rows[0];
    assert!(matches!((outcome.code, second.text("limit")), (Some(0), "") | (Some(4), "broker")));
    assert_eq!(second.counts(["sent", "done"]), [480, 480]);
    assert!(!outcome.text.contains("could not be removed"));
    let run: Value = serde_json::from_slice(&std::fs::read(dir.path("out/run.json")).unwrap()).unwrap();
    assert_eq!((&run["brokers"], &run["trials"][0]["replication"]), (&json!(3), &json!(3)));
    assert!(run["versions"]["kafka"].as_str().unwrap().ends_with("or later"));
    // The trial that the kill hit is invalid, and has been replaced.
    let hit = &run["trials"][0]["discarded"]["summary"];
    let ledger = ["sent", "done", "unsent", "lost", "reordered"].map(|column| hit[column].as_u64().unwrap());
    assert_eq!((ledger, hit["limit"].as_str()), ([480, 480, 0, 0, 0], Some("broker")));

    let (abandoned, terminated) = (start("c.", "1m", 2), start("d.", "1m", 2));
    for prefix in ["c.", "d."] {
        await_leader(&client, prefix, &brokers);
    }
    for broker in &brokers {
        broker.signal(Signal::SIGSTOP);
    }
    let frozen = Instant::now();
    signal(&terminated.1, Signal::SIGTERM);
    terminated.0.finish(terminated.1).exits(130).says("does not answer").says("topics d.lagbench-");
    assert!(frozen.elapsed().as_secs() < 15);
    abandoned.0.finish(abandoned.1).exits(3).says("stopped answering").says("topics c.lagbench-");
    assert!(frozen.elapsed().as_secs() < 30);
}

#[test]
#[ignore = "needs Java"]
fn large_messages_reach_the_dead_letter_topic_and_a_refusal_names_its_setting() {
    let scenario = "load = { backlog = 3, size = '2MB' }
        consumer = [{ strategy = 'inline', work.poison = '100%', retry = { attempts = 1, then = 'dead-letter' } }]";
    let limit = |bytes: u32| format!("topic.kafka.'max.message.bytes' = '{bytes}'\n{scenario}");
    // Room for the message, but not for the headers that forwarding adds.
    assert_eq!(on_kafka(&limit(2_000_100)).exits(0).rows[0].count("dead_lettered"), 3);
    on_kafka(&limit(1_000_000)).says("max.message.bytes");
}

#[test]
#[ignore = "needs Java"]
fn a_retry_topic_does_not_make_a_message_young_again() {
    let outcome = on_kafka(
        "topic.kafka.'message.timestamp.type' = 'LogAppendTime'
        load = { rate = '50/s', duration = '100ms' }
        [[consumer]]
        strategy = 'inline'
        work.fail = '100%'
        retry = { via = 'topic', attempts = 3, backoff = '1s', factor = 1 }
        expiry.after = '1800ms'",
    );
    assert_eq!(outcome.says("broker's clock").rows[0].counts(["expired", "skipped"]), [5, 0]);
}

#[test]
#[ignore = "needs Java"]
fn what_the_client_or_the_broker_refuses_is_quoted() {
    let java =
        "consumer.inline.kafka.partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor";
    let dir = TestDir::new("load.backlog = 1\nconsumer = [{ strategy = 'inline' }]");
    dir.call(&["check", "s.toml", "--set", java]).exits(2).says("cooperative-sticky");
    dir.run(&["--set", "topic.replication=3"]).exits(2).says("lagbench starts one");
    let misspelt = ["--kafka", kafka(), "--set", "topic.kafka.retention.mss=1"];
    dir.run(&misspelt).exits(3).says("Unknown topic config name: retention.mss");
}

#[test]
#[ignore = "needs Java"]
fn ctrl_c_does_not_wait_for_local_kafka_to_start() {
    // So that the jars are there.
    kafka();
    let dir = TestDir::new("load.backlog = 1\nconsumer = [{ strategy = 'inline' }]");
    let child = dir.runner(&["--kafka", "local"]).spawn().unwrap();
    eventually("Kafka starts", || dir.processes().iter().any(|line| line.contains("kafka.Kafka")));
    let interrupted = Instant::now();
    signal(&child, Signal::SIGINT);
    dir.finish(child).exits(130).says("Interrupted");
    assert!(interrupted.elapsed().as_secs() < 5);
}
