//! The user's own cluster and Redis: logins, secrets, and leaving no trace.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rdkafka::consumer::{BaseConsumer, Consumer};
use redis::Commands;

use crate::servers::{free_port, start_kafka, start_redis};
use crate::support::{TestDir, eventually, signal};

const PASSWORD: &str = "hunter2-hunter2";
const CERTIFICATES: &str = "
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=authority -days 2
    openssl req -x509 $key -keyout own.key -out own.pem -subj /CN=tester -days 2 -CA ca.pem -CAkey ca.key \
      -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
    openssl pkcs12 -export -in own.pem -inkey own.key -out own.p12 -passout pass:hunter2-hunter2";

fn assert_no_secret(dir: &TestDir, more: &[&str]) {
    let mut child = dir.runner(more).env("LAGBENCH_REDIS_PASSWORD", PASSWORD).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        assert!(dir.processes().iter().all(|line| !line.contains(PASSWORD)));
        std::thread::sleep(Duration::from_millis(200));
    }
    let outcome = dir.finish(child).exits(0);
    outcome.rows.iter().for_each(|row| row.assert_complete());
    let files = std::fs::read_dir(dir.path("out"))
        .unwrap()
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
    assert!(
        files.chain([outcome.text]).all(|text| !text.contains(PASSWORD) && !text.contains("PRIVATE KEY"))
    );
    std::fs::remove_dir_all(dir.path("out")).unwrap();
}

#[test]
#[ignore = "needs Java"]
fn logins_work_from_a_providers_file_and_no_secret_shows() {
    let dir = TestDir::new(
        "load.backlog = 50
        consumer = [{ strategy = 'offload', work.wait = '5ms' }]
        sweep.'load.kafka.compression.type' = ['gzip', 'snappy', 'lz4', 'zstd']",
    );
    assert!(
        Command::new("sh")
            .args(["-ec", CERTIFICATES])
            .current_dir(dir.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    let (sasl, mutual, secure) = (free_port(), free_port(), free_port());
    let file = |name| dir.path(name).display().to_string();
    let listeners = format!(
        "PLAINTEXT://127.0.0.1:{{port}},CONTROLLER://127.0.0.1:{{controller}},SASL_SSL://127.0.0.1:{sasl},SSL://127.0.0.1:{mutual}"
    );
    let broker = format!(
        "listeners={listeners}\nadvertised.listeners={listeners}\nsasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN
        listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
        listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_guest=\"{PASSWORD}\";
        ssl.keystore.location={}\nssl.keystore.type=PKCS12\nssl.keystore.password={PASSWORD}
        ssl.truststore.location={}\nssl.truststore.type=PEM\nlistener.name.ssl.ssl.client.auth=required
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        super.users=User:ANONYMOUS;User:tester;User:CN=tester",
        file("own.p12"),
        file("ca.pem")
    );
    dir.write("broker.properties", &broker);
    let user = format!("SCRAM-SHA-512=[name=tester,password={PASSWORD}]");
    let _kafka = start_kafka(&["--properties", &file("broker.properties"), "--", "--add-scram", &user]);
    let (port, certificate, key) = (secure.to_string(), file("own.pem"), file("own.key"));
    let tls = [
        "--tls-port",
        &port,
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
    ];
    let _redis = start_redis(secure, &[&tls[..], &["--port", "0", "--requirepass", PASSWORD]].concat());

    let login = |mechanism, user, password| {
        let text = format!(
            "bootstrap.servers=127.0.0.1:{sasl}\r\nsecurity.protocol=SASL_SSL\r\nsasl.mechanism={mechanism}\r\n\
             sasl.jaas.config=x.LoginModule required \\\r\n username='{user}' password='{password}';\r\n\
             ssl.truststore.location=ca.pem\r\nsession.timeout.ms=45000\r\nkey.serializer=x.Y\r\n"
        );
        dir.write("client.properties", &text);
    };
    let config = ["--kafka-config", "client.properties"];
    login("SCRAM-SHA-512", "tester", PASSWORD);
    assert_no_secret(
        &dir,
        &[&config[..], &["--redis", &format!("rediss://127.0.0.1:{secure}"), "--redis-ca", "ca.pem"]]
            .concat(),
    );

    login("SCRAM-SHA-512", "tester", "wrong");
    let start = Instant::now();
    dir.run(&config).exits(3).says("refused the login");
    assert!(start.elapsed().as_secs() < 15);
    login("PLAIN", "guest", PASSWORD);
    dir.run(&config).exits(3).says("denies topic creation");

    let text = format!(
        "security.protocol=SSL\nssl.truststore.location=ca.pem\nssl.keystore.location=own.p12\nssl.keystore.password={PASSWORD}"
    );
    dir.write("client.properties", &text);
    dir.write("s.toml", crate::commands::SMALL);
    assert_no_secret(&dir, &[&config[..], &["--kafka", &format!("127.0.0.1:{mutual}")]].concat());
}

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
