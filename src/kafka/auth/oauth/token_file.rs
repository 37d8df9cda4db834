//! Gives the token in a file to this process's clients, at first and whenever it changes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::base::sync::locked;
use crate::kafka::sys::{NativeClient, set_oauth_token};

pub const EXTENSIONS: &str = "sasl.oauthbearer.extensions";

const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// The pairs of `sasl.oauthbearer.extensions`, which has the form `name=value,name=value`.
pub fn extensions(list: &str) -> Result<Vec<(String, String)>> {
    let pairs = list.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=')?;
        let name = name.trim();
        let valid = !name.is_empty() && name != "auth" && name.chars().all(|c| c.is_ascii_alphabetic());
        valid.then(|| (name.to_owned(), value.trim().to_owned()))
    });
    pairs
        .collect::<Option<_>>()
        .context("write OAuth's extensions as name=value, with only letters in a name")
}

/// The file that holds the current OAuth token, and the SASL extensions that go with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenFile {
    path: PathBuf,
    extensions: Vec<(String, String)>,
    #[serde(skip)]
    subscribers: Arc<Mutex<Vec<Subscriber>>>,
}

struct Subscriber {
    client: Weak<dyn NativeClient>,
    token: String,
}

impl TokenFile {
    pub fn new(path: PathBuf, extensions: Vec<(String, String)>) -> TokenFile {
        TokenFile { path, extensions, subscribers: Arc::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the client the present token, and each later one for as long as it lives.
    pub fn supply(&self, client: Arc<dyn NativeClient>) -> Result<()> {
        let token = fs::read_to_string(&self.path).context("cannot read the token for Kafka")?;
        set_oauth_token(&*client, &token, &self.extensions)?;
        let mut subscribers = locked(&self.subscribers);
        subscribers.push(Subscriber { client: Arc::downgrade(&client), token });
        if subscribers.len() == 1 {
            let file = self.clone();
            std::thread::spawn(move || {
                while file.distribute() {
                    std::thread::sleep(CHECK_INTERVAL);
                }
            });
        }
        Ok(())
    }

    /// False once no client is left.
    fn distribute(&self) -> bool {
        let mut subscribers = locked(&self.subscribers);
        subscribers.retain(|subscriber| subscriber.client.strong_count() > 0);
        if let Ok(token) = fs::read_to_string(&self.path) {
            for subscriber in subscribers.iter_mut().filter(|subscriber| subscriber.token != token) {
                if subscriber
                    .client
                    .upgrade()
                    .is_some_and(|client| set_oauth_token(&*client, &token, &self.extensions).is_ok())
                {
                    subscriber.token.clone_from(&token);
                }
            }
        }
        !subscribers.is_empty()
    }
}
