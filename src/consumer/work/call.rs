//! `work.call`: a request to the scenario's own dependency.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::http::{self, SIGNS_OF_OVERLOAD};
use crate::base::units::{Problems, Span};
use crate::consumer::engine::{Failure, Job};
use crate::dependency::{CALL_ATTEMPT, CALL_ID};

/// The client's usual buffers would add 256 KiB for each thread to the consumer's memory.
const BUFFER_BYTES: usize = 4096;

/// A request to the scenario's `[dependency]` for each attempt.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { timeout = \"250ms\" }")]
pub struct Call {
    /// The caller gives up after this long. The dependency still serves the call.
    pub timeout: Span,
}

impl Default for Call {
    fn default() -> Call {
        Call { timeout: Span::secs(10) }
    }
}

impl Call {
    pub fn check(&self, problems: &mut Problems) {
        problems.add_if(self.timeout < Span::millis(1), "work.call.timeout", "must be at least 1ms");
    }
}

/// Makes the requests of `work.call`.
pub struct DependencyClient {
    agent: ureq::Agent,
    url: String,
}

impl DependencyClient {
    pub fn new(call: Call, url: &str, threads: usize) -> DependencyClient {
        let config = http::client_config(call.timeout, threads)
            .proxy(None)
            .max_response_header_size(BUFFER_BYTES)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES);
        DependencyClient { agent: http::client(config), url: url.to_owned() }
    }

    /// One request. A batch is known by its `first` message.
    pub fn call(&self, first: &Job<'_>) -> Result<(), Failure> {
        let request = self.agent.get(&self.url).header(CALL_ID, first.id).header(CALL_ATTEMPT, first.attempt);
        http::text_of(request.call(), &SIGNS_OF_OVERLOAD).map(drop)
    }
}
