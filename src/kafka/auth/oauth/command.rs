//! Gets a token from the program that `--kafka-token-command` names.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::token::BearerToken;
use crate::base::process::ProcessGroup;
use crate::base::text;

/// Cloud providers' tools take a few seconds to start and to find their credentials.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(12);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// A program that prints a token. Its arguments may hold secrets, so messages name only the program.
pub struct TokenCommand {
    program: String,
    arguments: Vec<String>,
}

impl TokenCommand {
    /// Splits a line into words as a shell would, and expands nothing.
    pub fn parse(line: &str) -> Result<TokenCommand> {
        let mut words =
            shell_words::split(line).ok().context("--kafka-token-command has a quote that is not closed")?;
        ensure!(!words.is_empty(), "--kafka-token-command is empty: name a program that prints a token");
        ensure!(
            !words.iter().any(|word| ["|", "||", "&&", ";", ">", "<"].contains(&word.as_str())),
            "--kafka-token-command does not run in a shell: put a pipeline in a script, or write \"sh -c '..'\""
        );
        Ok(TokenCommand { program: words.remove(0), arguments: words })
    }

    /// The program's output passes through the private `folder`.
    pub(super) fn run(&self, folder: &Path) -> Result<BearerToken> {
        let name = format!("the token command `{}`", text::printable(&self.program));
        let (output, errors) = (folder.join("output"), folder.join("errors"));
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::null());
        command.stdout(File::create(&output)?).stderr(File::create(&errors)?);
        let status = ProcessGroup::spawn(&mut command)
            .with_context(|| format!("cannot start {name}"))?
            .wait(COMMAND_TIMEOUT)
            .with_context(|| format!("{name} did not end in {COMMAND_TIMEOUT:?}. It cannot ask for input"))?;
        let printed =
            text::read(&output, MAX_OUTPUT_BYTES).with_context(|| format!("the output of {name}"))?;
        ensure!(
            status.success(),
            "{name} failed ({status}).\n{}",
            without(&printed, text::tail(&errors, 600))
        );
        BearerToken::parse(&printed).with_context(|| format!("{name} printed no usable token"))
    }
}

/// Removes the token from standard error, where a script with `set -x` repeats it.
fn without(printed: &str, errors: String) -> String {
    let lines = printed.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.fold(errors, |errors, line| errors.replace(line, "[secret]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(line: &str) -> Result<String, String> {
        let folder = tempfile::tempdir().unwrap();
        let token = TokenCommand::parse(line).and_then(|command| command.run(folder.path()));
        token.map(|token| token.value).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn no_shell_reads_the_command() {
        assert_eq!(run("echo '$HOME'*"), Ok("$HOME*".to_owned()));
        assert!(run("echo a | tr a b").unwrap_err().contains("does not run in a shell"));
    }

    #[test]
    fn a_failure_shows_its_reason_but_no_token() {
        let error = run("sh -xc 'echo hunter2; echo no credentials >&2; exit 7'").unwrap_err();
        assert!(error.contains("no credentials") && error.contains('7') && !error.contains("hunter2"));
    }
}
