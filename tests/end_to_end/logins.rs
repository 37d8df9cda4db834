//! TLS, passwords and tokens on a real broker, and that no secret shows.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use base64::prelude::*;

use crate::commands::SMALL;
use crate::servers::{Server, free_port, start_kafka, start_redis};
use crate::support::{BINARY, TestDir, repository};

const PASSWORD: &str = "hunter2-hunter2";
const CERTIFICATES: &str = "
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=authority -days 2
    openssl req -x509 $key -keyout own.key -out own.pem -subj /CN=tester -days 2 -CA ca.pem -CAkey ca.key \
      -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
    openssl pkcs12 -export -in own.pem -inkey own.key -out own.p12 -passout pass:hunter2-hunter2";

/// `{"alg":"none"}`, which begins every token here. The broker checks such a token's user and expiry.
const TOKEN_HEAD: &str = "eyJhbGciOiJub25lIn0";
const TOKEN_SECONDS: u64 = 6;
/// Outlasts two tokens. A retry topic and a share group bring in every kind of client.
const OUTLASTING: &str = "load = { rate = '20/s', duration = '13s' }
    consumer = [{ strategy = 'inline', work.fail = '10%', retry = { via = 'topic', attempts = 2 } }, { strategy = 'share' }]";
const CONFIG: [&str; 2] = ["--kafka-config", "client.properties"];

/// A broker with a port for each kind of log-in. `tester` may do anything, and `guest` nothing.
struct SecureKafka {
    sasl_ssl: u16,
    sasl_plaintext: u16,
    mutual_tls: u16,
    _server: Server,
    files: TestDir,
}

static KAFKA: LazyLock<SecureKafka> = LazyLock::new(|| {
    let files = TestDir::new("");
    let made = Command::new("sh").args(["-ec", CERTIFICATES]).current_dir(files.path("")).output();
    assert!(made.unwrap().status.success());
    let [sasl_ssl, sasl_plaintext, mutual_tls] = [(); 3].map(|()| free_port());
    let listeners = format!(
        "PLAINTEXT://127.0.0.1:{{port}},CONTROLLER://127.0.0.1:{{controller}},SASL_SSL://127.0.0.1:{sasl_ssl},\
         SASL_PLAINTEXT://127.0.0.1:{sasl_plaintext},SSL://127.0.0.1:{mutual_tls}"
    );
    let mut broker = format!(
        "listeners={listeners}\nadvertised.listeners={listeners}
        listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,SASL_PLAINTEXT:SASL_PLAINTEXT
        sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN,OAUTHBEARER\nconnections.max.reauth.ms=3600000
        ssl.keystore.location={}\nssl.keystore.type=PKCS12\nssl.keystore.password={PASSWORD}
        ssl.truststore.location={}\nssl.truststore.type=PEM\nlistener.name.ssl.ssl.client.auth=required
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        super.users=User:ANONYMOUS;User:tester;User:CN=tester\n",
        files.path("own.p12").display(),
        files.path("ca.pem").display()
    );
    let users = format!("user_guest=\"{PASSWORD}\" user_tester=\"{PASSWORD}\"");
    let modules = [
        ("scram-sha-512", "scram.ScramLoginModule", ""),
        ("plain", "plain.PlainLoginModule", &users),
        ("oauthbearer", "oauthbearer.OAuthBearerLoginModule", "unsecuredLoginStringClaim_sub=\"broker\""),
    ];
    for listener in ["sasl_ssl", "sasl_plaintext"] {
        for (mechanism, module, options) in modules {
            broker += &format!(
                "listener.name.{listener}.{mechanism}.sasl.jaas.config=\
                 org.apache.kafka.common.security.{module} required {options};\n"
            );
        }
    }
    files.write("broker.properties", &broker);
    let path = files.path("broker.properties").display().to_string();
    let user = format!("SCRAM-SHA-512=[name=tester,password={PASSWORD}]");
    let server = start_kafka(&["--properties", &path, "--", "--add-scram", &user]);
    SecureKafka { sasl_ssl, sasl_plaintext, mutual_tls, _server: server, files }
});

fn with_certificates(scenario: &str) -> TestDir {
    let dir = TestDir::new(scenario);
    for name in ["ca.pem", "own.pem", "own.key", "own.p12"] {
        std::fs::copy(KAFKA.files.path(name), dir.path(name)).unwrap();
    }
    dir
}

fn write_password_login(dir: &TestDir, mechanism: &str, user: &str, password: &str) {
    let text = format!(
        "bootstrap.servers=127.0.0.1:{}\r\nsecurity.protocol=SASL_SSL\r\nsasl.mechanism={mechanism}\r\n\
         sasl.jaas.config=x.LoginModule required \\\r\n username='{user}' password='{password}';\r\n\
         ssl.truststore.location=ca.pem\r\nsession.timeout.ms=45000\r\nkey.serializer=x.Y\r\n",
        KAFKA.sasl_ssl
    );
    dir.write("client.properties", &text);
}

fn assert_runs_and_shows_no_secret(dir: &TestDir, more: &[&str]) {
    let is_clean =
        |text: &str| [PASSWORD, TOKEN_HEAD, "PRIVATE KEY"].iter().all(|secret| !text.contains(secret));
    let mut child = dir.runner(more).env("LAGBENCH_REDIS_PASSWORD", PASSWORD).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        assert!(dir.processes().iter().all(|line| is_clean(line)));
        std::thread::sleep(Duration::from_millis(200));
    }
    let outcome = dir.finish(child).exits(0);
    for row in &outcome.rows {
        assert_eq!((row.text("status"), row.counts(["pending", "lost"])), ("ok", [0, 0]));
        assert!(row.count("done") > 0);
    }
    assert!(is_clean(&outcome.text) && !outcome.text.contains("could not be"));
    for file in std::fs::read_dir(dir.path("out")).unwrap() {
        assert!(is_clean(&std::fs::read_to_string(file.unwrap().path()).unwrap()));
    }
    std::fs::remove_dir_all(dir.path("out")).unwrap();
}

fn assert_refused_quickly(dir: &TestDir) {
    let start = Instant::now();
    dir.run(&CONFIG).exits(3).says("refused the login");
    assert!(start.elapsed().as_secs() < 15);
}

#[test]
#[ignore = "needs Java"]
fn logins_work_from_a_providers_file_and_no_secret_shows() {
    let dir = with_certificates(
        "load.backlog = 50
        consumer = [{ strategy = 'offload', work.wait = '5ms' }]
        sweep.'load.kafka.compression.type' = ['gzip', 'snappy', 'lz4', 'zstd']",
    );
    let secure = free_port();
    let [certificate, key] = ["own.pem", "own.key"].map(|name| dir.path(name).display().to_string());
    let port = secure.to_string();
    let tls = ["--tls-port", &port, "--tls-cert-file", &certificate, "--tls-key-file", &key];
    let login = ["--tls-auth-clients", "no", "--port", "0", "--requirepass", PASSWORD];
    let _redis = start_redis(secure, &[tls, login].concat());

    write_password_login(&dir, "SCRAM-SHA-512", "tester", PASSWORD);
    let redis = ["--redis", &format!("rediss://127.0.0.1:{secure}"), "--redis-ca", "ca.pem"];
    assert_runs_and_shows_no_secret(&dir, &[&CONFIG[..], &redis].concat());

    write_password_login(&dir, "SCRAM-SHA-512", "tester", "wrong");
    assert_refused_quickly(&dir);
    write_password_login(&dir, "PLAIN", "guest", PASSWORD);
    let prefixed = [&CONFIG[..], &["--prefix", "team."]].concat();
    dir.run(&prefixed).exits(3).says("denies topic creation").says("`team.lagbench-`");
    dir.call(&[&["capture", "orders"], &CONFIG[..]].concat()).exits(3).says("Describe and Read permissions");

    dir.write("s.toml", SMALL);
    let mutual = format!(
        "security.protocol=SSL\nssl.truststore.location=ca.pem\nssl.keystore.location=own.p12\nssl.keystore.password={PASSWORD}"
    );
    dir.write("client.properties", &mutual);
    let address = format!("127.0.0.1:{}", KAFKA.mutual_tls);
    assert_runs_and_shows_no_secret(&dir, &[&CONFIG[..], &["--kafka", &address]].concat());
}

/// The system's store is replaced in a mount namespace of the run's own.
#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs Java and user namespaces"]
fn a_root_in_the_systems_store_is_trusted_from_springs_file() {
    let dir = with_certificates(SMALL);
    let spring = format!(
        "spring.kafka.bootstrap-servers=127.0.0.1:{}\nspring.kafka.security.protocol=SASL_SSL
        spring.kafka.properties.sasl.mechanism=PLAIN
        spring.kafka.properties.sasl.jaas.config=x.LoginModule required username='tester' password='${{SECRET}}';",
        KAFKA.sasl_ssl
    );
    dir.write("client.properties", &spring);
    let script = "for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
            [ ! -e $bundle ] || mount --bind ca.pem $bundle
        done
        exec \"$0\" run s.toml --out out --kafka-config client.properties";
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-ec", script, BINARY]).current_dir(dir.path(""));
    command.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
    command.env("SECRET", PASSWORD).env("LAGBENCH_SCRATCH", dir.path("scratch"));
    dir.outcome(command.output().unwrap()).exits(0).rows[0].assert_complete();
}

#[test]
#[ignore = "needs Java and Node"]
fn the_kafkajs_example_logs_in_with_a_truststore_too_long_for_a_variable() {
    let dir = with_certificates(&format!(
        "load.backlog = 20\nconsumer = [{{ strategy = 'external', command = ['node', '{}', 'inline'] }}]",
        repository("examples/kafkajs/consumer.js")
    ));
    dir.write("ca.pem", &std::fs::read_to_string(dir.path("ca.pem")).unwrap().repeat(300));
    write_password_login(&dir, "SCRAM-SHA-512", "tester", PASSWORD);
    dir.run(&CONFIG).exits(0).rows[0].assert_complete();
}

/// Serves each connection to a new port on a thread of its own.
fn serve(handle: impl Fn(TcpStream) + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let handle = handle.clone();
            std::thread::spawn(move || handle(stream.unwrap()));
        }
    });
    port
}

/// Gives a short-lived token to the client `me` with the right secret and scope.
fn issue_token(mut stream: TcpStream) {
    const FORM: &str = "grant_type=client_credentials&scope=kafka";
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> =
        (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let mut form = [0; FORM.len()];
    reader.read_exact(&mut form).unwrap();
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{PASSWORD}")));
    let (status, body) = if head.iter().any(|line| line.ends_with(&login)) && form == FORM.as_bytes() {
        let expiry = UNIX_EPOCH.elapsed().unwrap().as_secs() + TOKEN_SECONDS;
        let claims = BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"sub":"tester","exp":{expiry}}}"#));
        ("200 OK", format!(r#"{{"access_token":"{TOKEN_HEAD}.{claims}.","expires_in":{TOKEN_SECONDS}}}"#))
    } else {
        ("401 Unauthorized", r#"{"error":"invalid_client"}"#.to_owned())
    };
    write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len())
        .unwrap();
}

/// Passes a connection on to `port`, and keeps what the client sends.
fn relay(mut client: TcpStream, port: u16, sent: &Mutex<Vec<u8>>) {
    let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        sent.lock().unwrap().extend(&buffer[..count]);
        server.write_all(&buffer[..count]).ok();
    }
}

#[test]
#[ignore = "needs Java"]
fn a_run_outlives_an_issuers_tokens_and_a_wrong_secret_is_named() {
    let sent = Arc::new(Mutex::new(Vec::new()));
    let bootstrap = serve({
        let sent = Arc::clone(&sent);
        move |client| relay(client, KAFKA.sasl_plaintext, &sent)
    });
    let issuer = serve(issue_token);
    let dir = with_certificates(OUTLASTING);
    let write_login = |secret: &str| {
        let text = format!(
            "bootstrap.servers=127.0.0.1:{bootstrap}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER
            sasl.oauthbearer.token.endpoint.url=http://127.0.0.1:{issuer}/token
            sasl.jaas.config=x.OAuthBearerLoginModule required clientId='me' clientSecret='{secret}' \
            scope='kafka' extension_logicalCluster='lkc-1';"
        );
        dir.write("client.properties", &text);
    };
    write_login(PASSWORD);
    assert_runs_and_shows_no_secret(&dir, &CONFIG);
    assert!(String::from_utf8_lossy(&sent.lock().unwrap()).contains("\x01logicalCluster=lkc-1\x01"));
    write_login("wrong");
    assert_refused_quickly(&dir);
}

#[test]
#[ignore = "needs Java"]
fn a_runner_and_its_agent_outlive_a_commands_tokens() {
    let script = format!(
        r#"claims=$(printf '{{"sub":"tester","exp":%s}}' $(($(date +%s) + {TOKEN_SECONDS})) | base64 | tr -d =)
        echo "{TOKEN_HEAD}.$claims.""#
    );
    let [runner, agent] = [(); 2].map(|()| {
        let dir = with_certificates(OUTLASTING);
        dir.write("token.sh", &script);
        dir.write("client.properties", "ssl.truststore.location=ca.pem");
        dir
    });
    let address = format!("127.0.0.1:{}", KAFKA.sasl_ssl);
    let flags =
        [&CONFIG[..], &["--kafka", &address, "--kafka-token-command", "sh token.sh", "--prefix", "team."]]
            .concat();
    let serving = agent.command(&[&["agent", "--once"], &flags[..]].concat()).spawn().unwrap();
    assert_runs_and_shows_no_secret(&runner, &[&flags[..], &["--agents", "1"]].concat());
    assert!(!agent.finish(serving).exits(0).text.contains(TOKEN_HEAD));
}
