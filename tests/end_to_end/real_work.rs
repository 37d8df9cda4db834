//! Handlers that call a real HTTP server and a real PostgreSQL.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::servers::{kafka, start_postgres};
use crate::support::{TestDir, repository};

type Requests = Arc<Mutex<Vec<(String, String)>>>;

/// Refuses `/3` for good and `/5` once, and answers the others with text that needs quoting.
fn serve(stream: TcpStream, requests: Requests) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    loop {
        let head: Vec<String> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
        let mut body = String::new();
        (&mut reader).take(length).read_to_string(&mut body).ok()?;
        let mut requests = requests.lock().unwrap();
        let status = match head[0].as_str() {
            _ if !head.contains(&"authorization: Bearer hunter2".to_owned()) => 401,
            "POST /3 HTTP/1.1" => 400,
            "POST /5 HTTP/1.1" if requests.iter().all(|(line, _)| *line != head[0]) => 503,
            _ => 200,
        };
        requests.push((head[0].clone(), body));
        (&stream)
            .write_all(format!("HTTP/1.1 {status} X\r\ncontent-length: 6\r\n\r\n'); --").as_bytes())
            .ok()?;
    }
}

fn query(url: &str, statement: &str) -> Vec<u64> {
    let output = Command::new("psql").args([url, "-Atc", statement]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().split('|').map(|cell| cell.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_handler_calls_an_api_and_stores_the_answer() {
    let (folder, listener, requests) =
        (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap(), Requests::default());
    let postgres = start_postgres(folder.path());
    let (url, api, seen) = (
        format!("postgres://tester@{}/postgres", postgres.address),
        listener.local_addr().unwrap(),
        requests.clone(),
    );
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let seen = seen.clone();
            std::thread::spawn(move || serve(stream, seen));
        }
    });
    let dir = TestDir::new(&format!(
        "load.backlog = 50
        [[consumer]]
        strategy = 'parallel'
        order = 'none'
        retry.backoff = '1ms'
        work.http = {{ url = 'http://{api}/{{id}}', headers_env.Authorization = 'TOKEN' }}
        [consumer.work.sql]
        url_env = 'DB'
        pool = 1
        setup = ['CREATE TABLE answers (id int, answer text)']
        statement = 'INSERT INTO answers VALUES ($1, $2)'
        params = ['payload.id', 'response']"
    ));
    dir.run(&[]).exits(3).says("set the environment variable TOKEN");
    let outcome =
        dir.finish(dir.runner(&[]).env("TOKEN", "Bearer hunter2").env("DB", &url).spawn().unwrap()).exits(0);
    assert_eq!(outcome.of("parallel").counts(["done", "skipped", "retries"]), [49, 1, 1]);
    assert!(outcome.of("parallel").number("pool_wait_s") > 0.0 && !outcome.text.contains("hunter2"));
    assert_eq!(query(&url, "SELECT count(DISTINCT id) FROM answers WHERE answer = '''); --'"), [49]);
    assert!(requests.lock().unwrap().iter().all(|(_, body)| body.len() == 256));
}

#[test]
#[ignore = "needs Java and PostgreSQL"]
fn after_a_kill_the_table_agrees_with_the_ledger() {
    let folder = tempfile::tempdir().unwrap();
    let postgres = start_postgres(folder.path());
    let url = format!("postgres://tester@{}/postgres", postgres.address);
    let shipped = std::fs::read_to_string(repository("scenarios/database.toml")).unwrap();
    for (name, target, wait, in_flight) in [
        ("per-row", "consumer", "1ms", 1),
        ("batched", "consumer", "300ms", 200),
        ("parallel", "consumer", "24ms", 16),
        ("offloaded", "worker", "12ms", 8),
    ] {
        let dir = TestDir::new(&format!(
            "{shipped}lock = '1s'\n[[fault]]\nat = '1s'\nkill = '{target}'\nrestart_after = '0s'"
        ));
        let wait = format!("defaults.work.wait={wait}");
        let more = [
            "--kafka",
            kafka(),
            "--only",
            name,
            "--set",
            "load.backlog=1500",
            "--set",
            "defaults.timeout=2s",
            "--set",
            &wait,
        ];
        let outcome = dir
            .finish(dir.runner(&more).env("DATABASE_URL", &url).spawn().unwrap())
            .exits(0)
            .says("recovered in");
        let (row, table) =
            (outcome.of(name), query(&url, "SELECT count(DISTINCT id), count(*) FROM lagbench_events"));
        row.assert_complete();
        let completions = row.count("done") + row.count("duplicates");
        assert!(
            table[0] == 1500 && (completions..=completions + in_flight).contains(&table[1]),
            "{name}: {table:?}"
        );
    }
}
