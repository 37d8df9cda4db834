//! Services as teams have them: several group members in each process, topics of their own, and stock settings.

use std::collections::BTreeSet;
use std::process::Child;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::effects::Database;
use crate::servers::kafka;
use crate::support::{TestDir, repository, rows};

const TIMEOUT: Duration = Duration::from_secs(20);

fn client() -> BaseConsumer {
    let mut settings = ClientConfig::new();
    settings.set("bootstrap.servers", kafka()).set("group.id", "tap").set("enable.auto.commit", "false");
    settings.create().unwrap()
}

fn topics(client: &BaseConsumer, prefix: &str) -> Vec<String> {
    let metadata = client.fetch_metadata(None, TIMEOUT).unwrap();
    let names = metadata.topics().iter().map(|topic| topic.name().to_owned());
    names.filter(|name| name.starts_with(prefix)).collect()
}

#[track_caller]
fn assert_nothing_is_left(prefix: &str) {
    let client = client();
    let list = client.fetch_group_list(None, TIMEOUT).unwrap();
    let groups = list.groups().iter().map(|group| group.name().to_owned());
    let left: Vec<String> =
        groups.filter(|name| name.starts_with(prefix)).chain(topics(&client, prefix)).collect();
    assert_eq!(left, [""; 0]);
}

/// `scenario` has the keys of `[load]`, and then further tables.
fn retrying_service(fates: &[&str], scenario: &str) -> TestDir {
    let dir = TestDir::new(&format!(
        "[defaults]
        strategy = 'external'
        command = ['python3', '{}']
        topics = ['{{LAGBENCH_TOPIC}}-refunds']
        [load]
        payloads = 'orders.jsonl'
        id_field = 'id'
        producers = 1
        {scenario}",
        repository("tests/programs/retrying.py")
    ));
    let order = |fate: &&str| format!("{{\"id\":\"ord-7\",\"fate\":\"{fate}\"}}\n");
    dir.write("orders.jsonl", &fates.iter().map(order).collect::<String>());
    dir
}

#[test]
#[ignore = "needs Java and Python"]
fn however_a_service_is_observed_its_own_topics_are_in_the_ledger_and_are_removed() {
    let fates = ["ok", "retried", "waits", "dead", "retried-then-dead", "dropped", "retried-then-dropped"];
    let check = |observe: &str, more: &str| {
        let scenario = format!(
            "backlog = 7\ndrain = '8s'
            [[consumer]]
            observe = '{observe}'
            env.IN = '{{LAGBENCH_TOPIC}}'
            env.GROUP = '{{LAGBENCH_GROUP}}'
            {more}"
        );
        let prefix = format!("own-{observe}-");
        let outcome =
            retrying_service(&fates, &scenario).run(&["--kafka", kafka(), "--prefix", &prefix]).exits(0);
        let row = outcome.of("external");
        // Commits cannot tell a dropped message from a finished one.
        let (done, lost) = if observe == "commits" { (4, "") } else { (2, "2") };
        assert_eq!(row.counts(["done", "pending", "dead_lettered"]), [done, 1, 2], "{observe}");
        assert_eq!(row.text("lost"), lost, "{observe}");
        let outcome =
            outcome.says("`{LAGBENCH_TOPIC}.later`, which was taken for a retry topic, still held 1 message");
        if ["topic", "calls"].contains(&observe) {
            outcome.says("count as lost may only be late");
        }
        assert_nothing_is_left(&prefix);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check("report", ""));
        scope.spawn(|| check("commits", "env.RETRY_DELAY = '2'"));
        scope.spawn(|| check("topic", "env.DEAD = '-failed'\ndead_letters = ['{LAGBENCH_TOPIC}-failed']"));
        scope.spawn(|| check("calls", "[dependency]\ntime = '300ms'"));
    });
}

#[test]
#[ignore = "needs Java and Python"]
fn a_service_with_fixed_names_starts_each_trial_afresh_and_a_kill_hits_the_instance_that_has_the_partition() {
    let dir = retrying_service(
        &["ok", "ok", "ok", "retried", "dead"],
        "rate = '5/s'\nduration = '2s'
        [topic]\nname = 'orders'
        [[fault]]\nat = '1s'\nkill = 'consumer'
        [[consumer]]\nobserve = 'topic'\ngroup = 'billing'\ninstances = 2",
    );
    dir.run(&["--kafka", kafka()]).exits(2).says("`topic.name` has a fixed name");
    let outcome = dir.run(&["--repeats", "2"]).exits(0);
    assert_eq!(outcome.rows.len(), 2);
    for row in &outcome.rows {
        assert_eq!(row.counts(["sent", "done", "dead_lettered", "pending", "lost"]), [10, 8, 2, 0, 0]);
        // The partition stays with the dead member until its session ends.
        assert!(row.number("longest_pause_s") > 1.0);
    }
    outcome.says("1 of 2 instances");
}

/// The orders in the dead-letter topic, read while the run lasts, because the topic goes with it. A trial that is
/// tried once more has a new one.
fn tap_dead_letters(run: &mut Child, prefix: &str) -> BTreeSet<String> {
    let client = client();
    let (mut tapped, mut orders) = (BTreeSet::new(), BTreeSet::new());
    while run.try_wait().unwrap().is_none() {
        let found = topics(&client, prefix).into_iter().find(|name| name.ends_with("-dlt"));
        if let Some(topic) = found.filter(|topic| tapped.insert(topic.clone())) {
            let mut partition = TopicPartitionList::new();
            partition.add_partition_offset(&topic, 0, Offset::Beginning).unwrap();
            client.assign(&partition).unwrap();
            orders.clear();
        }
        while let Some(Ok(record)) = client.poll(Duration::from_millis(200)) {
            let order: serde_json::Value = serde_json::from_slice(record.payload().unwrap()).unwrap();
            orders.insert(order["orderId"].as_str().unwrap().to_owned());
        }
    }
    orders
}

#[test]
#[ignore = "needs Java, Maven and PostgreSQL"]
fn the_spring_example_survives_its_faults_and_the_ledger_agrees_with_its_table_and_topics() {
    let example = |name| std::fs::read_to_string(repository(&format!("examples/spring/{name}"))).unwrap();
    let dir =
        TestDir::new(&example("faults.toml").replace("target/", &repository("examples/spring/target/")));
    let invalid = r#"{"orderId": "ord-13", "customer": "max", "cents": 0}"#;
    dir.write("orders.jsonl", &(example("orders.jsonl") + invalid));
    let database = Database::start();
    let address = database.url.trim_start_matches("postgres://tester@");
    let mut command =
        dir.runner(&["--kafka", kafka(), "--prefix", "spring-", "--set", "dependency.time=100ms"]);
    command.env("BILLING_DATABASE_URL", format!("jdbc:postgresql://{address}?user=tester"));
    // It reduces the CPU that each of the five starts takes from other tests.
    command.env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
    let mut run = command.spawn().unwrap();
    let dead = tap_dead_letters(&mut run, "spring-");
    let outcome = dir.finish(run).exits(0);

    // An earlier try of the trial has other ids, which differ before their last four digits.
    let series = dead.first().unwrap().split_at("ord-123456".len()).0;
    let payments = database.column(&format!("SELECT order_id FROM payments WHERE order_id LIKE '{series}%'"));
    let paid: BTreeSet<String> = payments.iter().cloned().collect();
    let only_dead: BTreeSet<String> = dead.difference(&paid).cloned().collect();
    assert!(only_dead.len() >= 600 / 13 && paid.len() + only_dead.len() == 600);
    let row = outcome.of("billing");
    assert_eq!(
        row.counts(["done", "duplicates", "dead_lettered", "pending", "lost"]),
        [paid.len(), payments.len() - paid.len(), only_dead.len(), 0, 0].map(|count| count as u64)
    );
    let anomalies = rows(&dir.path("out/anomalies.csv"));
    let named = anomalies.iter().filter(|row| row.text("anomaly") == "dead_lettered");
    assert_eq!(named.map(|row| row.text("own_id").to_owned()).collect::<BTreeSet<_>>(), only_dead);
    // The killed instance's session outlasts the default drain.
    assert!(row.text("status") == "ok" && row.number("longest_pause_s") > 35.0);
    assert_nothing_is_left("spring-");
}
