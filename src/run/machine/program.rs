//! The user's own consumer: its command and environment, and the report file that it appends to.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{ProcessSpec, ServerAccess};
use crate::base::clock::{self, Epoch, MICROSECOND, Nanos, SECOND, TrialTime, UnixTime};
use crate::base::text;
use crate::consumer::{External, fill_placeholders};
use crate::journal::Journal;
use crate::journal::event::{Counter, Event, EventKind, Eviction, Stage};
use crate::kafka::Properties;

const MAX_LINE_BYTES: u64 = 4096;
/// Linux starts no program with a variable over 128 KiB, and four properties may hold PEM.
const MAX_INLINE_PEM_BYTES: usize = 24 << 10;

pub fn program(external: &External, folder: &Path) -> Result<PathBuf> {
    let name = &external.command[0];
    which::which_in(name, std::env::var_os("PATH"), folder).ok().with_context(|| {
        format!(
            "cannot run `{}`: it is not on PATH, or not an executable file relative to the scenario",
            text::printable(name)
        )
    })
}

/// `files` is the stem of the files that belong to this process.
pub fn command(
    external: &External,
    task: &ProcessSpec,
    index: usize,
    access: &ServerAccess,
    config: Option<&Path>,
    files: &Path,
) -> Result<Command> {
    let shown = |path: &Path| path.display().to_string();
    let name = &task.setup.name;
    let mut public = vec![
        ("LAGBENCH_BROKERS", access.kafka.brokers.clone()),
        ("LAGBENCH_TOPIC", name.clone()),
        ("LAGBENCH_GROUP", name.clone()),
        ("LAGBENCH_REPORT", shown(&files.with_extension("report"))),
        ("LAGBENCH_INSTANCE", (index + 1).to_string()),
    ];
    public.extend(external.has_output_topic().then(|| ("LAGBENCH_OUTPUT_TOPIC", task.setup.output_topic())));
    public.extend(task.setup.dependency_url.clone().map(|url| ("LAGBENCH_DEPENDENCY_URL", url)));
    public.extend(config.map(|path| ("LAGBENCH_KAFKA_CONFIG", shown(path))));
    public.extend(access.kafka.token_file().map(|path| ("LAGBENCH_KAFKA_TOKEN_FILE", shown(path))));
    let properties = with_long_pem_in_files(access.kafka.properties.clone(), files)?;
    let mut secret = vec![("LAGBENCH_KAFKA_PROPERTIES", serde_json::to_string(&properties)?)];
    if let Some(redis) = &access.redis {
        secret.push(("LAGBENCH_REDIS_URL", redis.url.clone()));
        public.push(("LAGBENCH_REDIS_PREFIX", name.clone()));
        if let Some(authority) = &redis.authority {
            fs::write(files.with_extension("pem"), authority)?;
            public.push(("LAGBENCH_REDIS_CA", shown(&files.with_extension("pem"))));
        }
    }
    // An agent has not the runner's folders, and uses its own working directory.
    let folder = if task.folder.is_dir() { task.folder.clone() } else { std::env::current_dir()? };
    let mut command = Command::new(program(external, &folder)?);
    let find = |among: &[(&str, String)], wanted: &str| {
        among.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.clone())
    };
    for word in &external.command[1..] {
        command.arg(fill_placeholders(word, |name| find(&public, name)));
    }
    command.envs(external.env.filled(|name| find(&public, name).or_else(|| find(&secret, name))));
    command.envs(public.into_iter().chain(secret)).current_dir(folder);
    Ok(command)
}

/// What the scenario gives the program that must not be saved with its output, each with what stands in its place.
pub fn secrets(external: &External) -> Vec<(String, String)> {
    let url_env = external.output.url_env.as_deref();
    let password = url_env.and_then(|name| Some((text::password_in(&std::env::var(name).ok()?)?, name)));
    let all = external.env.secrets().into_iter().chain(password);
    all.map(|(secret, name)| (secret, format!("[secret in {name}]"))).collect()
}

/// Turns `ssl.ca.pem` into `ssl.ca.location`, and the like, where the text is too long to inherit.
fn with_long_pem_in_files(mut properties: Properties, files: &Path) -> Result<Properties> {
    for name in ["ssl.ca", "ssl.certificate", "ssl.key", "https.ca"] {
        let inline = format!("{name}.pem");
        if let Some(pem) = properties.get(&inline).filter(|pem| pem.len() > MAX_INLINE_PEM_BYTES) {
            let path = files.with_extension(&inline);
            fs::write(&path, pem)?;
            properties.remove(&inline);
            properties.insert(format!("{name}.location"), path.display().to_string());
        }
    }
    Ok(properties)
}

/// Turns the lines of a report file into a journal.
pub struct ReportFile {
    file: BufReader<File>,
    line: Vec<u8>,
    journal: Journal,
    epoch: Epoch,
    opened: TrialTime,
}

impl ReportFile {
    pub fn create(files: &Path) -> Result<ReportFile> {
        let path = files.with_extension("report");
        File::create(&path)?;
        let (file, journal) =
            (BufReader::new(File::open(path)?), Journal::create(&files.with_extension("journal"))?);
        Ok(ReportFile { file, line: Vec::new(), journal, epoch: Epoch::now(), opened: clock::now() })
    }

    /// Takes the whole lines written so far. One without its end may be cut short, and waits.
    pub fn catch_up(&mut self) -> Result<()> {
        // A program that writes without pause must not hold up the trial.
        let mut unread =
            self.file.get_ref().metadata()?.len() - std::io::Seek::stream_position(&mut self.file)?;
        while unread > 0 {
            let count =
                (&mut self.file).take(MAX_LINE_BYTES.min(unread)).read_until(b'\n', &mut self.line)?;
            unread = if count == 0 { 0 } else { unread - count as u64 };
            if self.line.ends_with(b"\n") {
                self.take_line();
                self.line.clear();
            }
            self.line.truncate(MAX_LINE_BYTES as usize);
        }
        Ok(())
    }

    fn take_line(&self) {
        let line = String::from_utf8_lossy(&self.line);
        let line = line.trim_start_matches('\u{feff}').trim();
        // A time in another unit would be decades off.
        let plausible = self.opened - SECOND..clock::now() + SECOND;
        match parse(line, self.epoch).filter(|event| plausible.contains(&event.at)) {
            Some(Event { at, kind }) => self.journal.record(at, kind),
            None if line.is_empty() => {}
            None => {
                self.journal.add(Counter::Garbled, 1);
                self.journal.note(&text::printable(&line.chars().take(80).collect::<String>()));
            }
        }
    }
}

fn parse(line: &str, epoch: Epoch) -> Option<Event> {
    let mut words = line.split_whitespace();
    let at = epoch.to_trial(UnixTime(words.next()?.parse::<Nanos>().ok()?.checked_mul(MICROSECOND)?));
    let (verb, number) = (words.next()?.to_lowercase(), words.next().map(str::parse::<u64>));
    let kind = match (verb.as_str(), number) {
        ("done", Some(Ok(id))) => EventKind::Done { id, timings: None },
        ("retried", Some(Ok(id))) => EventKind::Retried { id },
        ("expired", Some(Ok(id))) => EventKind::Expired { id, stage: Stage::Start },
        ("skipped", Some(Ok(id))) => EventKind::Skipped { id },
        ("assigned", Some(Ok(generation))) => EventKind::Assigned { generation: generation as i32 },
        ("evicted", None) => EventKind::Evicted(Eviction::Reported),
        _ => return None,
    };
    words.next().is_none().then_some(Event { at, kind })
}
