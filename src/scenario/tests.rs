use super::*;

const BASE: &str =
    "[load]\nrate = \"10/s\"\nduration = \"1s\"\n\n[[consumer]]\nname = \"a\"\nstrategy = \"inline\"\n";

fn parse(text: &str, overrides: &[&str]) -> Result<Scenario, BadScenario> {
    let overrides: Vec<String> = overrides.iter().map(|text| text.to_string()).collect();
    Scenario::parse("s.toml", text.to_owned(), Path::new("."), &overrides)
}

fn error(more: &str) -> String {
    parse(&format!("{BASE}{more}"), &[]).err().expect("a refusal").to_string()
}

fn resolved(text: &str, overrides: &[&str]) -> Value {
    serde_json::to_value(parse(text, overrides).unwrap().cases).unwrap()
}

#[test]
fn every_shipped_scenario_is_valid_and_runs_on_a_stock_broker() {
    for (name, _) in SHIPPED {
        let scenario = Scenario::load(name, &[]).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert!(scenario.about.contains('?'), "{name} opens with its question");
        let timeouts = scenario.specs().filter_map(|(_, spec)| spec.design.timeout);
        assert!(timeouts.min().is_none_or(|timeout| timeout.0.as_secs() >= 6), "{name}");
    }
}

#[test]
fn the_heartbeat_of_a_timeout_fits_a_shorter_session() {
    let scenario = parse(&format!("{BASE}timeout = '60s'\nkafka.'session.timeout.ms' = 2000"), &[]).unwrap();
    let properties = scenario.cases[0].consumers[0].design.client_properties(0);
    assert_eq!(properties["heartbeat.interval.ms"], "200");
}

#[test]
fn all_errors_come_at_once_with_line_and_fix() {
    let error = error("timout = \"6s\"\nwork = { wait = 20 }\npoll_record = 5\n");
    for part in [
        "s.toml:8:1",
        "did you mean `timeout`?",
        "`consumer.a.work.wait` needs a unit",
        "did you mean `poll_records`?",
    ] {
        assert!(error.contains(part), "{part} in {error}");
    }
}

#[test]
fn a_number_that_is_not_finite_is_refused_and_not_taken_as_unset() {
    assert!(error("work.wait = inf").contains("`consumer.a.work.wait` cannot be `inf`"));
    assert!(error("[expect]\nmax_p99 = nan").contains("`expect.max_p99` cannot be `nan`"));
    assert!(error("retry.factor = -inf").contains("must be a number"));
    assert!(parse(BASE, &["expect.max_lost=nan"]).is_err());
}

#[test]
fn a_key_of_countless_parts_is_refused() {
    let key = format!("load{}", ".a".repeat(10_000));
    assert!(error(&format!("{key} = 1")).contains("not TOML"));
    assert!(error(&format!("[sweep]\n'{key}' = [1]")).contains("has over 32 parts"));
    assert!(parse(BASE, &[&format!("{key}=1")]).err().unwrap().to_string().contains("has over 32 parts"));
}

#[test]
fn countless_unknown_keys_get_a_short_refusal() {
    let keys = |count| (0..count).map(|index| format!("k{index} = 1\n")).collect::<String>();
    assert!(error(&keys(50_000)).contains("over 1000 keys"));
    assert!(error(&keys(900)).ends_with("and at least 180 more"));
}

#[test]
fn a_key_that_nothing_would_use_is_refused() {
    assert!(error("concurrency = 4").contains("is not used by inline: it belongs to offload, parallel"));
    assert!(error("[defaults]\nlinger = \"1s\"").contains("`defaults.linger` is used by no consumer"));
    assert!(
        error("[[consumer]]\nstrategy = \"external\"\ncommand = [\"x\"]\nwork.cpu = \"1ms\"")
            .contains("not used by external")
    );
    assert!(error("[[fault]]\nat = \"0s\"\nkill = \"redis\"").contains("no consumer here uses"));
}

#[test]
fn an_error_in_a_default_or_a_sweep_points_there() {
    assert!(error("[defaults]\npoll_records = 0").contains("`defaults.poll_records` must be a whole number"));
    assert!(error("[sweep]\nload.rate = [\"1/s\", \"fast\"]").contains("s.toml:9:"));
    assert!(parse(BASE, &["load.rate=5"]).err().unwrap().to_string().contains("--set load.rate=5"));
}

#[test]
fn a_secret_in_a_scenario_is_refused_and_not_echoed() {
    let error = error("kafka = { \"sasl.password\" = \"hunter2\" }");
    assert!(
        error.contains("--kafka-config") && error.contains("s.toml:8") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn a_secret_in_an_override_is_refused_and_not_echoed() {
    for assignment in
        ["defaults.work.http.url=http://h/?api_key=hunter2", "topic.kafka.sasl.password=hunter2"]
    {
        assert!(!parse(BASE, &[assignment]).err().unwrap().to_string().contains("hunter2"));
    }
}

#[test]
fn a_default_applies_only_where_it_can_and_must_reach_someone() {
    let shared = "[[consumer]]\nstrategy = 'offload'\nretry.then = 'skip'\n[defaults]\nretry.via = 'topic'\ndead_letter.attempts = 2";
    let consumers = &resolved(&format!("{BASE}{shared}"), &[])[0]["consumer"];
    assert_eq!(
        (&consumers[0]["retry"]["via"], &consumers[1]["dead_letter"]),
        (&"topic".into(), &Value::Null)
    );
    assert!(
        error("work.wait = '5ms'\n[sweep]\ndefaults.work.wait = ['1ms', '2ms']")
            .contains("would change nothing")
    );
}

#[test]
fn tables_merge_and_the_consumers_key_wins() {
    let text = format!(
        "{BASE}work.wait = {{ min = \"1ms\", max = \"2ms\" }}\n[[consumer]]\nstrategy = \"parallel\"\n\
         [defaults]\nconcurrency = 3\nwork = {{ cpu = \"1ms\", wait = {{ p50 = \"1ms\", p99 = \"9ms\" }} }}"
    );
    let consumers = &resolved(&text, &[])[0]["consumer"];
    assert_eq!(
        (&consumers[0]["work"]["cpu"], &consumers[0]["work"]["wait"]["max"]),
        (&"1ms".into(), &"2ms".into())
    );
    assert_eq!(consumers[1]["strategy"]["parallel"]["concurrency"], 3);
}

#[test]
fn case_spacing_and_line_ends_change_nothing() {
    let typed = "[Load]\r\n  Rate = \" 10 / S\"\r\n\r\nDURATION=\"1 s\"\r\n[[Consumer]]\r\nName=\"a\"\r\nStrategy = \" Inline\"\r\n";
    assert_eq!(resolved(typed, &[]), resolved(BASE, &[]));
}

#[test]
fn overrides_reach_any_key_and_replace_its_rival() {
    let case = &resolved(
        BASE,
        &["load.messages=5", "consumer.a.kafka.fetch.min.bytes=7", "defaults.commit=Before_Work"],
    )[0];
    assert_eq!((&case["load"]["messages"], &case["load"]["duration"]), (&5.into(), &Value::Null));
    assert_eq!(case["consumer"][0]["kafka"]["fetch.min.bytes"], "7");
    assert_eq!(resolved(BASE, &["load.kafka.\"linger.ms\"=1"])[0]["load"]["kafka"]["linger.ms"], "1");
    assert_eq!(case["consumer"][0]["commit"], "before-work");
}

#[test]
fn a_sweep_makes_every_combination() {
    let text = format!("{BASE}[sweep]\n\"load.rate\" = [\"1/s\", \"2/s\"]\nconsumer.a.instances = [1, 2, 3]");
    let cases = resolved(&text, &[]);
    assert_eq!(cases.as_array().unwrap().len(), 6);
    assert_eq!(
        (&cases[5]["load"]["rate"], &cases[5]["consumer"][0]["instances"]),
        (&"2/s".into(), &3.into())
    );
    assert_eq!(resolved(&text, &["load.rate=9/s"]).as_array().unwrap().len(), 3);
}

#[test]
fn the_schema_names_every_kind_of_key() {
    let schema = schema();
    for key in ["strategy", "poll_records", "max_depth", "timeout", "expect", "command"] {
        assert!(schema["definitions"]["Consumer"]["properties"][key].is_object(), "{key}");
    }
    assert!(schema["definitions"]["Load"]["properties"]["rate"].is_object());
    let concurrency = schema["definitions"]["Consumer"]["properties"]["concurrency"].to_string();
    assert!(concurrency.contains(r#""maximum":5000"#) && concurrency.contains(r#""maximum":200"#));
}

const SERVICE: &str =
    "load.backlog = 1\n[[consumer]]\nname = 'a'\nstrategy = 'external'\ncommand = ['true']\n";

fn service_error(more: &str) -> String {
    parse(&format!("{SERVICE}{more}"), &[]).err().expect("a refusal").to_string()
}

#[test]
fn a_command_that_is_not_a_list_gets_one_error() {
    let error = parse(&SERVICE.replace("['true']", "'true'"), &[]).err().unwrap().to_string();
    assert!(error.contains("must be a list") && error.matches("error:").count() == 1, "{error}");
}

#[test]
fn env_keeps_its_names_and_values_as_they_are_written() {
    let text = format!(
        "{SERVICE}env = {{ ORDER = 'By_Key', 'log-Level' = 3, spring.Profile = true }}
        [defaults.env]\nShared = '{{LAGBENCH_TOPIC}}'\n[sweep]\n'Consumer.A.env.Pool' = [8]"
    );
    let scenario = parse(&text, &["Consumer.a.ENV.to=A_B"]).unwrap();
    let env = &serde_json::json!(scenario.cases[0].consumers[0].design.strategy)["external"]["env"];
    let expected = serde_json::json!({
        "ORDER": "By_Key", "log-Level": "3", "spring.Profile": "true", "Shared": "{LAGBENCH_TOPIC}", "Pool": "8", "to": "A_B"
    });
    assert_eq!(*env, expected);
}

#[test]
fn no_value_of_env_is_in_an_error_or_in_the_saved_scenario() {
    for more in [
        "env = { X = 'hunter2', Y = '{LAGBENCH_TOPICS}' }",
        "env = {\n  X = ['hunter2'],\n}",
        "[consumer.env]\nX = hunter2",
        "[sweep]\n'consumer.a.env.DB_PASS' = ['hunter2']",
    ] {
        assert!(!service_error(more).contains("hunter2"), "{more}");
    }
    assert!(!resolved(SERVICE, &["consumer.a.env.X=hunter2"]).to_string().contains("hunter2"));
    for (given, saved) in [
        ("consumer.a.env.X=hunter2", "consumer.a.env.X=VALUE"),
        ("defaults.env={X='hunter2'}", "defaults.env=VALUE"),
        ("consumer.a.env.POOL=8", "consumer.a.env.POOL=8"),
    ] {
        assert_eq!(without_secret(given), saved);
    }
}

#[test]
fn a_service_that_could_not_be_observed_is_refused_with_the_key_to_set() {
    for (more, remedy) in [
        ("observe = 'topic'", "by `load.id_field`"),
        ("observe = 'Table'\noutput.url_env = 'DB'", "`consumer.a.output.query` must give an id and a time"),
        ("observe = 'table'\noutput.url_env = 'postgres://db'", "must name the environment variable"),
        ("output.id_field = 'id'", "needs `observe = \"topic\"`"),
        ("env.IN = '{LAGBENCH_TOPICS}'", "did you mean `{LAGBENCH_TOPIC}`?"),
        ("env.LAGBENCH_GROUP = 'mine'", "is set by lagbench"),
        ("group = ' '", "must be the group id"),
        ("topics = ['{LAGBENCH_TOPICS}-refunds']", "It may begin with `{LAGBENCH_TOPIC}`"),
        ("dead_letters = ['__consumer_offsets']", "begins only Kafka's own"),
        ("dead_letters = ['{LAGBENCH_TOPIC}']", "list only further topics"),
    ] {
        assert!(service_error(more).contains(remedy), "{more}: {}", service_error(more));
    }
}

#[test]
fn a_built_in_consumer_is_observed_only_by_an_effect_that_it_has() {
    for (more, remedy) in [
        ("observe = 'topic'", "set `work.publish = true`"),
        ("observe = 'calls'", "set `work.call`"),
        ("observe = 'table'", "write one with `work.sql`"),
        ("observe = 'commits'", "reports each message"),
        ("observe = 'topic'\nwork.publish = true\noutput.partitions = 2", "your own program"),
    ] {
        assert!(error(more).contains(remedy), "{more}: {}", error(more));
    }
}

#[test]
fn a_default_observe_for_a_service_leaves_a_built_in_consumer_without_that_effect_alone() {
    let text = "load.backlog = 1
        defaults.observe = 'commits'
        consumer = [{ strategy = 'inline' }, { strategy = 'external', command = ['true'] }]";
    let observed: Vec<_> = parse(text, &[]).unwrap().specs().map(|(_, spec)| spec.design.observe).collect();
    assert_eq!(observed, [None, Some(crate::consumer::Observe::Commits)]);
}

#[test]
fn a_cure_that_cannot_be_correct_is_refused_with_the_reason() {
    let sql = "work.sql = { url_env = 'DB', statement = 'SELECT 1' }";
    let database =
        format!("commit = 'database'\n{sql}\nobserve = 'table'\noutput = {{ url_env = 'DB', query = 'q' }}");
    let transaction = "commit = 'transaction'\nwork.publish = true";
    for (strategy, more, reason) in [
        ("inline", format!("commit = 'database'\n{sql}"), "set `observe = \"table\"`"),
        ("inline", "commit = 'database'".to_owned(), "in the transaction of `work.sql`"),
        ("inline", "commit = 'transaction'".to_owned(), "set `work.publish = true`"),
        ("parallel", transaction.to_owned(), "to finish in order"),
        ("parallel", database.clone(), "to finish in order"),
        ("offload", database.clone(), "to finish in order"),
        ("share", database.clone(), "to finish in order"),
        ("inline", format!("{database}\nretry.via = 'topic'"), "could be passed on twice"),
        ("batch", format!("{database}\nretry.attempts = 2"), "awaits its retry"),
        ("inline", format!("{database}\ncommit_interval = '0s'"), "at least 1ms"),
        ("share", transaction.to_owned(), "to finish in order"),
        ("offload", transaction.to_owned(), "to finish in order"),
        ("inline", format!("{transaction}\ndead_letter = {{}}"), "could be passed on twice"),
        ("inline", format!("{transaction}\nkafka.isolation.level = 'read_uncommitted'"), "`read_committed`"),
    ] {
        let text = format!("{}{more}", BASE.replace("inline", strategy));
        let error = parse(&text, &[]).err().expect(&text).to_string();
        assert!(error.contains(reason), "{text}: {error}");
    }
}

const REPLAY: &str =
    "[load]\nreplay = 'tests/fixtures/capture-1/traffic.jsonl'\n[[consumer]]\nstrategy = 'inline'\n";

#[test]
fn a_replay_gives_the_topic_its_partitions_unless_they_are_set() {
    let case = |overrides| parse(REPLAY, overrides).unwrap().cases.remove(0);
    let keeps = |case: Case| (case.partitions(), case.load.replayed.unwrap().info().keeps_partitions);
    assert_eq!(keeps(case(&[])), (3, true));
    assert_eq!(keeps(case(&["topic.partitions=3"])), (3, true));
    assert_eq!(keeps(case(&["topic.partitions=1"])), (1, false));
    let in_place_of_a_rate = parse(BASE, &["load.replay=tests/fixtures/capture-1/traffic.jsonl"]).unwrap();
    assert_eq!(in_place_of_a_rate.cases[0].load.replayed.as_ref().unwrap().messages(), 4);
}

#[test]
fn what_cannot_go_with_a_replay_is_refused() {
    for (assignment, cause) in [
        ("load.rate=5/s", "`load.rate` cannot be used with `replay`"),
        ("load.keys=5", "`load.keys` cannot be used with `replay`"),
        ("load.scale=0", "`load.scale` must be from"),
        ("load.scale=0.01", "sends no message"),
        ("load.speed=0.00001", "lasts over 24h"),
        ("load.from=2s", "past its end"),
        ("load.warmup=2s", "covers the whole load"),
        ("load.replay=absent", "cannot be read"),
    ] {
        let error = parse(REPLAY, &[assignment]).err().expect(assignment).to_string();
        assert!(error.contains(cause), "{cause} in {error}");
    }
    assert!(parse(BASE, &["load.speed=2"]).err().unwrap().to_string().contains("only to a `replay`"));
}

fn with_brokers(brokers: u64, faults: &str, overrides: &[&str]) -> Result<Scenario, String> {
    let text = format!("cluster.brokers = {brokers}\nfault = [{faults}]\n{BASE}");
    parse(&text, overrides).map_err(|error| error.to_string())
}

#[test]
fn a_broker_may_stay_down_only_while_the_others_can_take_writes() {
    let (kill, freeze) = ("{ at = '1s', kill = 'broker' }", "{ at = '2s', freeze = 'broker' }");
    let undone = "{ at = '2s', kill = 'broker', restart_after = '1s' }";
    let rolling = "{ at = '2s', rolling_restart = 'broker' }";
    for faults in [kill, rolling, &format!("{kill}, {undone}"), &format!("{undone}, {undone}, {undone}")] {
        assert_eq!(with_brokers(3, faults, &[]).err(), None);
    }
    let refusals: [(u64, &str, &[&str], &str); 6] = [
        (1, kill, &[], "the load could never end"),
        (2, "", &[], "must be 1 or 3"),
        (3, &format!("{kill}, {freeze}"), &[], "loses the quorum"),
        (3, &format!("{kill}, {rolling}"), &[], "a rolling restart waits for all replicas"),
        (3, kill, &["topic.replication=2"], "too few replicas in sync"),
        (3, kill, &["topic.kafka.min.insync.replicas=3"], "too few replicas in sync"),
    ];
    for (brokers, faults, overrides, expected) in refusals {
        let error = with_brokers(brokers, faults, overrides).err().expect(expected);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_bad_instance_is_explained_in_the_terms_of_its_target() {
    let refusals = [
        (1, "broker", "2", "must be 1, since lagbench starts one broker"),
        (3, "broker", "4", "must be at most 3, the number of brokers"),
        (3, "broker", "0", "must be a whole number from 1"),
        (3, "broker", "'controller'", "for a broker \"coordinator\" or \"leader\""),
        (3, "consumer", "'leader'", "names a broker, and this fault does not hit one"),
        (1, "consumer", "2", "must be at most 1, since no consumer has more instances"),
        (1, "producer", "2", "this fault hits none: remove it"),
    ];
    for (brokers, target, instance, expected) in refusals {
        let fault = format!("{{ at = '1s', freeze = '{target}', lasts = '1s', instance = {instance} }}");
        let error = with_brokers(brokers, &fault, &[]).err().expect(expected);
        assert!(error.contains("fault.0.instance") && error.contains(expected), "{error}");
    }
}
