//! A bearer token and how long it lasts. No message from here quotes one.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;

/// The lifetime of a token that states none. Providers' tokens last five minutes or more, and MSK's fifteen.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);

/// An OAuth access token and its remaining lifetime.
pub struct BearerToken {
    pub value: String,
    /// From when it was read.
    pub lifetime: Duration,
}

impl BearerToken {
    /// Reads a bare token, or OAuth's JSON with `access_token` and `expires_in`.
    pub fn parse(text: &str) -> Result<BearerToken> {
        let text = text.trim();
        let (value, stated) = if text.starts_with('{') {
            let response: Value = serde_json::from_str(text).ok().context("its JSON is damaged")?;
            let value = response["access_token"].as_str().context("its JSON has no `access_token`")?;
            (value.to_owned(), seconds(&response["expires_in"]))
        } else {
            (text.to_owned(), None)
        };
        ensure!(!value.is_empty(), "it is empty");
        ensure!(
            value.bytes().all(|byte| byte.is_ascii_graphic()),
            "it has spaces or several lines, where only the token may be"
        );
        let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
        let claimed = expiry_claim(&value).map(|expiry| expiry.saturating_sub(now));
        let lifetime = stated.into_iter().chain(claimed).min().unwrap_or(ASSUMED_LIFETIME);
        ensure!(!lifetime.is_zero(), "it has already expired, by this machine's clock");
        Ok(BearerToken { value, lifetime })
    }
}

/// A JWT's `exp`, as the time since 1970.
fn expiry_claim(token: &str) -> Option<Duration> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    seconds(&serde_json::from_slice::<Value>(&claims).ok()?["exp"])
}

/// Some issuers write the number as a string.
fn seconds(value: &Value) -> Option<Duration> {
    Duration::try_from_secs_f64(value.as_f64().or_else(|| value.as_str()?.parse().ok())?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jwt(seconds_left: i64) -> String {
        let expiry = UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds_left;
        format!("e30.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{expiry}}}"#)))
    }

    #[test]
    fn the_earliest_stated_end_counts() {
        let lifetime = |text: &str| BearerToken::parse(text).unwrap().lifetime.as_secs();
        assert!((290..=300).contains(&lifetime(&format!("{}\n", jwt(300)))));
        assert_eq!(lifetime(&format!(r#"{{"access_token":"{}","expires_in":"20"}}"#, jwt(300))), 20);
        assert!(lifetime(&format!(r#"{{"access_token":"{}","expires_in":3600}}"#, jwt(30))) <= 30);
        assert_eq!(lifetime("opaque"), ASSUMED_LIFETIME.as_secs());
    }

    #[test]
    fn what_is_no_token_is_refused_without_being_quoted() {
        for text in ["", "Bearer hunter2", "note\nhunter2", r#"{"token":"hunter2"}"#, "{hunter2", &jwt(-5)] {
            let error = format!("{:#}", BearerToken::parse(text).err().expect("a refusal"));
            assert!(!error.contains("hunter2") && !error.contains("signature"));
        }
    }
}
