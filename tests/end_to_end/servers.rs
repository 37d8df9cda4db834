//! Real servers that stand for a user's own.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{BINARY, Outcome, TestDir, eventually};

/// It ends when its standard input closes, so also when the tests do.
pub struct Server {
    pub address: String,
    keeper: Child,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.keeper.wait().unwrap();
    }
}

/// A Redis cluster also listens this many ports higher.
const CLUSTER_BUS_OFFSET: u16 = 10_000;
/// With their bus ports, these are below 32,768. From there on the kernel gives ports to outgoing
/// connections, and one that closed in the last minute still keeps a server from listening.
const PORTS: Range<u16> = 12_000..22_000;

/// A port that no other test gets, and whose bus port is free too.
pub fn free_port() -> u16 {
    static TRIED: AtomicUsize = AtomicUsize::new(0);
    // Two suites on one machine start at different ports.
    let first = std::process::id() as usize * 100;
    let next = || PORTS.start + ((first + TRIED.fetch_add(1, Relaxed)) % PORTS.len()) as u16;
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut candidates = std::iter::repeat_with(next).take(PORTS.len());
    candidates.find(|port| is_free(*port) && is_free(port + CLUSTER_BUS_OFFSET)).expect("a free port")
}

pub fn start_kafka(arguments: &[&str]) -> Server {
    let mut keeper = Command::new(BINARY)
        .arg("broker")
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(keeper.stdout.take().unwrap()).lines().next();
    let mut server = Server { address: String::new(), keeper };
    server.address = line.expect("Kafka starts").unwrap();
    server
}

/// The broker that most tests share.
pub fn kafka() -> &'static str {
    static KAFKA: LazyLock<Server> = LazyLock::new(|| start_kafka(&[]));
    &KAFKA.address
}

pub fn on_kafka(scenario: &str) -> Outcome {
    TestDir::new(scenario).run(&["--kafka", kafka()])
}

fn keep(arguments: &[&str], signal: &str, port: u16, prepare: impl FnOnce(&mut Command)) -> Server {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("\"$@\" 2>&1 & read _; kill -{signal} $!; wait"), "sh"]).args(arguments);
    prepare(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()));
    let mut server = Server { address: format!("127.0.0.1:{port}"), keeper: command.spawn().unwrap() };
    let lines = BufReader::new(server.keeper.stdout.take().unwrap()).split(b'\n').map_while(Result::ok);
    #[expect(clippy::print_stdout, reason = "the test harness shows it only if this test fails")]
    std::thread::spawn(move || lines.for_each(|line| println!("{port}: {}", String::from_utf8_lossy(&line))));
    eventually(arguments[0], || TcpStream::connect(&server.address).is_ok());
    server
}

/// One of three, each a controller too.
pub struct Broker {
    pub id: i32,
    pub server: Server,
    process: Pid,
}

impl Broker {
    /// One that has gone needs no signal.
    pub fn signal(&self, signal: Signal) {
        kill(self.process, signal).ok();
    }
}

/// Where lagbench finds Kafka's jars.
pub fn kafka_jars() -> PathBuf {
    // Starting a broker fetches them.
    kafka();
    if let Some(home) = std::env::var_os("KAFKA_HOME") {
        return Path::new(&home).join("libs");
    }
    let cache = std::env::var_os("LAGBENCH_CACHE").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| dirs::cache_dir().unwrap().join("lagbench"));
    let names = std::fs::read_dir(&cache).unwrap().map(|entry| entry.unwrap().file_name());
    cache.join(names.filter(|name| name.to_string_lossy().starts_with("kafka-")).max().unwrap())
}

pub fn start_brokers(dir: &TestDir) -> [Broker; 3] {
    const START: &str = r#"java="${JAVA_HOME:+$JAVA_HOME/bin/}java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmx512m"
        $java -cp "$1/*" kafka.tools.StorageTool format --cluster-id bGFnYmVuY2gtdGVzdHMtMQ -c "$2.properties"
        echo $$ > "$2.pid"
        exec $java -cp "$1/*" kafka.Kafka "$2.properties""#;
    let jars = kafka_jars();
    let nodes = [1, 2, 3].map(|id| (id, free_port(), free_port()));
    let voters = nodes.map(|(id, _, controller)| format!("{id}@127.0.0.1:{controller}")).join(",");
    let start = |(id, port, controller): (i32, u16, u16)| {
        let settings = format!(
            "node.id={id}\nprocess.roles=broker,controller\nlog.dirs=data-{id}
            controller.quorum.voters={voters}\ncontroller.listener.names=CONTROLLER
            listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
            offsets.topic.num.partitions=1\ngroup.initial.rebalance.delay.ms=0
            broker.heartbeat.interval.ms=500\nbroker.session.timeout.ms=4000"
        );
        dir.write(&format!("{id}.properties"), &settings);
        let arguments = ["sh", "-c", START, "sh", jars.to_str().unwrap(), &id.to_string()];
        let server = keep(&arguments, "KILL", port, |command| _ = command.current_dir(dir.path("")));
        let process = std::fs::read_to_string(dir.path(&format!("{id}.pid"))).unwrap();
        Broker { id, server, process: Pid::from_raw(process.trim().parse().unwrap()) }
    };
    // None opens its port before a majority is up.
    std::thread::scope(|scope| {
        nodes.map(|node| scope.spawn(move || start(node))).map(|starting| starting.join().unwrap())
    })
}

pub fn start_redis(port: u16, more: &[&str]) -> Server {
    keep(&[&["redis-server", "--bind", "127.0.0.1", "--save", ""], more].concat(), "TERM", port, |_| {})
}

/// A transaction pooler with two sessions of `postgres`, which it hands out in turn.
pub fn start_pgbouncer(folder: &Path, postgres: &Server) -> Server {
    let port = free_port();
    let (host, behind) = postgres.address.split_once(':').unwrap();
    let settings = format!(
        "[databases]\npostgres = host={host} port={behind} user=tester\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
         default_pool_size = 2\nserver_round_robin = 1\n"
    );
    std::fs::write(folder.join("pgbouncer.ini"), settings).unwrap();
    let program = which::which("pgbouncer").unwrap_or_else(|_| "/usr/sbin/pgbouncer".into());
    // It refuses to run as root, so it runs as whoever PostgreSQL does.
    let owner = folder.metadata().unwrap();
    keep(&[program.to_str().unwrap(), "pgbouncer.ini"], "TERM", port, |command| {
        command.current_dir(folder).uid(std::os::unix::fs::MetadataExt::uid(&owner));
    })
}

/// Its user is `tester`, and its database `postgres`.
pub fn start_postgres(folder: &Path) -> Server {
    let debian = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .map(|version| version.unwrap().path().join("bin/initdb"));
    let initdb = debian.max().or(which::which("initdb").ok()).expect("PostgreSQL is installed");
    // PostgreSQL refuses to run as root.
    let is_root = std::os::unix::fs::MetadataExt::uid(&folder.metadata().unwrap()) == 0;
    let prepare = |command: &mut Command| {
        if is_root {
            std::os::unix::fs::chown(folder, Some(65534), Some(65534)).unwrap();
            command.uid(65534).gid(65534);
        }
        command.current_dir(folder);
    };
    let mut make = Command::new(&initdb);
    prepare(make.args(["-D", "data", "-U", "tester", "-A", "trust", "--no-sync"]));
    assert!(make.output().unwrap().status.success());
    let (port, postgres) = (free_port(), initdb.with_file_name("postgres"));
    let server = keep(
        &[postgres.to_str().unwrap(), "-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()],
        "INT",
        port,
        prepare,
    );
    let ready = || {
        Command::new("pg_isready")
            .args(["-q", "-h", "127.0.0.1", "-U", "tester", "-p", &port.to_string()])
            .status()
    };
    eventually("PostgreSQL is ready", || ready().unwrap().success());
    server
}
