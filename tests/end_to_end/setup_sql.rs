//! `setup` statements on a user's database end with the run.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::servers::{kafka, start_pgbouncer, start_postgres};
use crate::support::{TestDir, eventually, signal};

fn built_in(setup: &str) -> String {
    format!(
        "load.backlog = 1
        [[consumer]]
        strategy = 'inline'
        work.sql = {{ url_env = 'DB', statement = 'SELECT 1', setup = {setup} }}"
    )
}

fn service(setup: &str) -> String {
    format!(
        "load = {{ backlog = 1, payloads = 'orders.jsonl', id_field = 'id' }}
        [[consumer]]
        strategy = 'external'
        command = ['true']
        observe = 'table'
        output = {{ url_env = 'DB', query = 'SELECT id, now() FROM shipments', setup = {setup} }}"
    )
}

fn psql(url: &str, statement: &str) -> String {
    let output = Command::new("psql").args([url, "-Atc", statement]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn has_topic(prefix: &str) -> bool {
    let client: BaseConsumer = ClientConfig::new().set("bootstrap.servers", kafka()).create().unwrap();
    let metadata = client.fetch_metadata(None, Duration::from_secs(30)).unwrap();
    metadata.topics().iter().any(|topic| topic.name().starts_with(prefix))
}

#[test]
#[ignore = "needs Java, PostgreSQL and PgBouncer"]
fn a_truncate_that_waits_for_a_lock_ends_with_the_run() {
    const TRUNCATE: &str = "['TRUNCATE shipments']";
    const OWN_TRANSACTION: &str = "['BEGIN; TRUNCATE shipments; COMMIT']";
    let folder = tempfile::tempdir().unwrap();
    let postgres = start_postgres(folder.path());
    let pooler = start_pgbouncer(folder.path(), &postgres);
    let [direct, pooled] =
        [&postgres, &pooler].map(|server| format!("postgres://tester@{}/postgres", server.address));
    psql(&direct, "CREATE TABLE shipments AS SELECT 1 AS id");
    let locks = |granted: bool| {
        psql(
            &direct,
            &format!(
                "SELECT count(*) FROM pg_locks WHERE relation = 'shipments'::regclass AND granted = {granted}"
            ),
        )
    };
    // With the server's check of the connection turned off, only a cancellation ends the statement.
    let unwatched = "['SET LOCAL client_connection_check_interval = 0; SELECT 1; TRUNCATE shipments']";
    let cases = [
        (built_in(unwatched), &direct, Signal::SIGINT),
        (service(unwatched), &direct, Signal::SIGTERM),
        (service(unwatched), &pooled, Signal::SIGINT),
        (built_in(TRUNCATE), &pooled, Signal::SIGKILL),
        (service(TRUNCATE), &direct, Signal::SIGKILL),
        (built_in(OWN_TRANSACTION), &direct, Signal::SIGKILL),
    ];
    for (number, (scenario, url, ending)) in cases.into_iter().enumerate() {
        let mut reader =
            Command::new("psql").arg(&direct).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        writeln!(reader.stdin.as_ref().unwrap(), "BEGIN; SELECT * FROM shipments;").unwrap();
        eventually("the reader has its lock", || locks(true) == "1");
        let (dir, prefix) = (TestDir::new(&scenario), format!("setup-{number}-"));
        dir.write("orders.jsonl", "{\"id\": 1}");
        let run = dir.runner(&["--kafka", kafka(), "--prefix", &prefix]).env("DB", url).spawn().unwrap();
        eventually("the statement waits", || locks(false) == "1");
        eventually("the trial has its topic", || has_topic(&prefix));

        signal(&run, ending);
        let outcome = dir.finish(run);
        if ending != Signal::SIGKILL {
            outcome.exits(130);
            assert_eq!(locks(false), "0", "case {number}");
            eventually("the topic is removed", || !has_topic(&prefix));
        }
        eventually("the statement has ended", || locks(false) == "0");
        reader.wait().unwrap();
        assert_eq!(psql(&direct, "SELECT count(*) FROM shipments"), "1", "case {number}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn statements_that_need_no_transaction_or_their_own_run_as_written() {
    let folder = tempfile::tempdir().unwrap();
    let postgres = start_postgres(folder.path());
    let url = format!("postgres://tester@{}/postgres", postgres.address);
    for setup in [
        "['CREATE TABLE t (id int)', 'VACUUM t', 'DO $$ BEGIN INSERT INTO t VALUES (1); COMMIT; END $$']",
        "['begin', 'INSERT INTO t VALUES (2)', 'rollback', 'INSERT INTO t VALUES (3)']",
    ] {
        let dir = TestDir::new(&built_in(setup));
        dir.finish(dir.runner(&[]).env("DB", &url).spawn().unwrap()).exits(0);
    }
    assert_eq!(psql(&url, "SELECT id FROM t ORDER BY id"), "1\n3");
}
