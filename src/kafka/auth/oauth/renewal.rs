//! Fetches each token before the last one expires, and keeps it in a private file.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

use super::command::TokenCommand;
use super::issuer::TokenIssuer;
use super::token::BearerToken;
use crate::base::process::Scratch;
use crate::base::sync::locked;

/// The minimum time between renewals, for a source that returns the same token until it expires.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const FILE_NAME: &str = "token";

/// Where new OAuth tokens come from.
pub enum TokenSource {
    Issuer(Box<TokenIssuer>),
    Command(TokenCommand),
}

/// A background thread that keeps a valid token in a file, until it is dropped.
pub struct TokenRenewal {
    history: Arc<Mutex<RenewalHistory>>,
    _stop: Sender<()>,
    folder: Scratch,
}

#[derive(Default)]
struct RenewalHistory {
    tokens: Vec<String>,
    /// Why the last try failed, if it did.
    failure: Option<String>,
}

impl TokenRenewal {
    /// Returns once the first token is in the file.
    pub fn start(source: TokenSource) -> Result<TokenRenewal> {
        let (stop, stopped) = bounded(0);
        let renewal = TokenRenewal { history: Arc::default(), _stop: stop, folder: Scratch::new()? };
        let folder = renewal.folder.path().to_owned();
        let history = Arc::clone(&renewal.history);
        let mut pause = renew(&source, &folder, &history)?;
        std::thread::spawn(move || {
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let outcome = renew(&source, &folder, &history);
                locked(&history).failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
                pause = outcome.unwrap_or(RETRY_DELAY);
            }
        });
        Ok(renewal)
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join(FILE_NAME)
    }

    /// Every token so far.
    pub fn tokens(&self) -> Vec<String> {
        locked(&self.history).tokens.clone()
    }

    /// Why the last renewal failed, if it did.
    pub fn failure(&self) -> Option<String> {
        locked(&self.history).failure.clone()
    }
}

/// Returns the time until the next renewal: half the token's life. Clients log in again when nine
/// tenths of it have passed, so that leaves room for a slow or failed try.
fn renew(source: &TokenSource, folder: &Path, history: &Mutex<RenewalHistory>) -> Result<Duration> {
    let BearerToken { value, lifetime } = match source {
        TokenSource::Issuer(issuer) => issuer.request()?,
        TokenSource::Command(command) => command.run(folder)?,
    };
    let mut history = locked(history);
    if history.tokens.last() != Some(&value) {
        // By a rename, so that no reader sees half a token.
        let draft = folder.join("draft");
        fs::write(&draft, &value)?;
        fs::rename(draft, folder.join(FILE_NAME))?;
        history.tokens.push(value);
    }
    Ok((lifetime / 2).max(MIN_RENEWAL_INTERVAL))
}
