//! Gives the token in a file to this process's clients, at first and whenever it changes.

use std::ffi::{CStr, CString, c_char};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::bindings as c;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{BaseProducer, Producer, ProducerContext, ThreadedProducer};
use serde::{Deserialize, Serialize};

use crate::base::sync::locked;

pub const EXTENSIONS: &str = "sasl.oauthbearer.extensions";

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// What librdkafka is told of a token's life. It uses that only to ask for the next, which comes
/// unasked. When to log in again, it hears from the broker.
const NOMINAL_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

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

/// Any of the rdkafka crate's clients.
pub trait NativeClient: Send + Sync + 'static {
    /// Valid as long as `self` is.
    fn native(&self) -> *mut c::rd_kafka_t;
}

impl<C: ConsumerContext + 'static> NativeClient for BaseConsumer<C> {
    fn native(&self) -> *mut c::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext + 'static> NativeClient for BaseProducer<C> {
    fn native(&self) -> *mut c::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext + 'static> NativeClient for ThreadedProducer<C> {
    fn native(&self) -> *mut c::rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ClientContext + 'static> NativeClient for AdminClient<C> {
    fn native(&self) -> *mut c::rd_kafka_t {
        self.inner().native_ptr()
    }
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
        self.set_token(&*client, &token)?;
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
                if follower.client.upgrade().is_some_and(|client| self.set_token(&*client, &token).is_ok()) {
                    follower.token.clone_from(&token);
                }
            }
        }
        !followers.is_empty()
    }

    fn set_token(&self, client: &dyn NativeClient, token: &str) -> Result<()> {
        let token = CString::new(token)?;
        let words = self.extensions.iter().flat_map(|(name, value)| [name, value]);
        let words = words.map(|word| CString::new(word.as_str())).collect::<Result<Vec<_>, _>>()?;
        let mut pointers: Vec<*const c_char> = words.iter().map(|word| word.as_ptr()).collect();
        let expiry = (UNIX_EPOCH.elapsed()? + NOMINAL_LIFETIME).as_millis() as i64;
        let mut reason = [0_u8; 256];
        // SAFETY: the client is borrowed, librdkafka copies every string, and it writes no more than
        // the length of `reason`.
        let code = unsafe {
            c::rd_kafka_oauthbearer_set_token(
                client.native(),
                token.as_ptr(),
                expiry,
                c"lagbench".as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                reason.as_mut_ptr().cast(),
                reason.len(),
            )
        };
        let reason = CStr::from_bytes_until_nul(&reason)?.to_string_lossy();
        ensure!(code as i32 == 0, "the Kafka client refuses the token: {reason}");
        Ok(())
    }
}
