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

const LOOK_EVERY: Duration = Duration::from_millis(200);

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

#[derive(Clone, Serialize, Deserialize)]
pub struct TokenFile {
    path: PathBuf,
    extensions: Vec<(String, String)>,
    #[serde(skip)]
    followers: Arc<Mutex<Vec<Follower>>>,
}

struct Follower {
    client: Weak<dyn NativeClient>,
    token: String,
}

impl TokenFile {
    pub fn new(path: PathBuf, extensions: Vec<(String, String)>) -> TokenFile {
        TokenFile { path, extensions, followers: Arc::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the client the present token, and each later one for as long as it lives.
    pub fn supply(&self, client: Arc<dyn NativeClient>) -> Result<()> {
        let token = fs::read_to_string(&self.path).context("cannot read the token for Kafka")?;
        set_oauth_token(&*client, &token, &self.extensions)?;
        let mut followers = locked(&self.followers);
        followers.push(Follower { client: Arc::downgrade(&client), token });
        if followers.len() == 1 {
            let file = self.clone();
            std::thread::spawn(move || {
                while file.pass_on() {
                    std::thread::sleep(LOOK_EVERY);
                }
            });
        }
        Ok(())
    }

    /// False once no client is left.
    fn pass_on(&self) -> bool {
        let mut followers = locked(&self.followers);
        followers.retain(|follower| follower.client.strong_count() > 0);
        if let Ok(token) = fs::read_to_string(&self.path) {
            for follower in followers.iter_mut().filter(|follower| follower.token != token) {
                if follower
                    .client
                    .upgrade()
                    .is_some_and(|client| set_oauth_token(&*client, &token, &self.extensions).is_ok())
                {
                    follower.token.clone_from(&token);
                }
            }
        }
        !followers.is_empty()
    }
}
