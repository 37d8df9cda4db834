//! Finds Java and Apache Kafka's jars, and has Maven fetch the jars once if need be.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{run_tool, wait_for};
use crate::base::process;
use crate::base::text;

const KAFKA_VERSION: &str = "4.3.1";
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(900);
const MAVEN_COPY_GOAL: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";

/// The Java executable and the folder of jars that run Apache Kafka.
pub struct KafkaJars {
    java: PathBuf,
    folder: PathBuf,
}

impl KafkaJars {
    pub fn find(say: &dyn Fn(&str), interrupt: &AtomicBool) -> Result<KafkaJars> {
        let home = std::env::var_os("JAVA_HOME").map(|home| Path::new(&home).join("bin/java"));
        let java = home.filter(|java| java.exists()).or_else(|| which::which("java").ok()).context(
            "local Kafka needs Java 17 or later, and `java` is not on PATH. Install it (`apt-get install \
             default-jre-headless` or `brew install openjdk`), or pass --kafka HOST:PORT",
        )?;
        let folder = match std::env::var_os("KAFKA_HOME") {
            Some(home) => std::path::absolute(home)?.join("libs"),
            None => cached_or_downloaded(say, interrupt)?,
        };
        let shown = folder.display();
        ensure!(
            folder.is_dir(),
            "{shown} does not exist: point KAFKA_HOME at an unpacked Kafka, or unset it"
        );
        Ok(KafkaJars { java, folder })
    }

    /// Read from the name of the broker's jar, such as `kafka_2.13-4.3.1.jar`.
    pub fn version(&self) -> Option<String> {
        fs::read_dir(&self.folder).ok()?.flatten().find_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            Some(name.strip_prefix("kafka_")?.strip_suffix(".jar")?.split_once('-')?.1.to_owned())
        })
    }

    /// Kafka's own scripts would also open a JMX port, on every interface.
    pub fn command(&self, options: &[&str], class: &str) -> Command {
        let mut command = Command::new(&self.java);
        command.args(options).arg("-Djava.net.preferIPv4Stack=true");
        command.arg("-cp").arg(self.folder.join("*")).arg(class);
        command
    }
}

fn cached_or_downloaded(say: &dyn Fn(&str), interrupt: &AtomicBool) -> Result<PathBuf> {
    let cache = process::cache()?;
    let folder = cache.join(format!("kafka-{KAFKA_VERSION}"));
    if folder.exists() {
        return Ok(folder);
    }
    let maven = which::which("mvn").ok().context(
        "local Kafka needs Kafka's jars. Install Maven (`apt-get install maven` or `brew install maven`), \
         which fetches them once, or set KAFKA_HOME to an unpacked Kafka",
    )?;
    say(&format!("Fetching Apache Kafka {KAFKA_VERSION} with Maven into {}, once", folder.display()));
    fs::create_dir_all(&cache)?;
    // Two Mavens that download into one repository break each other's files.
    let lock = File::create(cache.join("maven.lock"))?;
    let try_lock = || match lock.try_lock() {
        Err(TryLockError::WouldBlock) => None,
        outcome => Some(outcome),
    };
    wait_for(interrupt, DOWNLOAD_TIMEOUT, try_lock)?
        .context("another lagbench is still fetching Kafka")??;
    if folder.exists() {
        return Ok(folder);
    }
    let work = tempfile::tempdir_in(&cache)?;
    fs::write(work.path().join("pom.xml"), include_str!("pom.xml").replace("KAFKA_VERSION", KAFKA_VERSION))?;
    let log = work.path().join("maven.log");
    let mut command = Command::new(maven);
    command
        .args(["-q", "-B", MAVEN_COPY_GOAL, "-DincludeScope=runtime", "-DoutputDirectory=libs"])
        .current_dir(&work);
    ensure!(
        run_tool(command, &log, interrupt, DOWNLOAD_TIMEOUT)?,
        "Maven could not fetch Kafka. Check the network, or set KAFKA_HOME to an unpacked Kafka.\n{}",
        text::tail(&log, 1000)
    );
    fs::rename(work.path().join("libs"), &folder)
        .with_context(|| format!("cannot keep the jars in {}", folder.display()))?;
    Ok(folder)
}
