//! Gets a token from an OAuth issuer, by the client credentials grant.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use serde_json::Value;
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsProvider, parse_pem};
use url::Url;

use super::token::BearerToken;
use crate::base::text;
use crate::kafka::Properties;

pub const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
pub const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
pub const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
pub const SCOPE: &str = "sasl.oauthbearer.scope";

/// The Java client's limit for a log-in.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

/// An OAuth token endpoint, and the client credentials for it.
pub struct TokenIssuer {
    endpoint: Url,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    roots: RootCerts,
}

impl TokenIssuer {
    /// Reads the settings from properties that have librdkafka's names.
    pub fn new(properties: &Properties) -> Result<TokenIssuer> {
        let endpoint = properties.get(ENDPOINT).with_context(|| {
            format!("OAUTHBEARER needs tokens: add `{ENDPOINT}`, or pass --kafka-token-command CMD")
        })?;
        let endpoint = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let endpoint = endpoint.with_context(|| {
            format!(
                "`{ENDPOINT}` must be an https:// URL. For a token in a file, pass \
                 --kafka-token-command 'cat FILE'"
            )
        })?;
        let (Some(client_id), Some(client_secret)) =
            (properties.get(CLIENT_ID), properties.get(CLIENT_SECRET))
        else {
            bail!(
                "add `clientId` and `clientSecret` to `sasl.jaas.config`, or `{CLIENT_ID}` and \
                 `{CLIENT_SECRET}`. For any other grant, pass --kafka-token-command CMD"
            );
        };
        Ok(TokenIssuer {
            endpoint,
            client_id: client_id.clone(),
            client_secret: client_secret.clone(),
            scope: properties.get(SCOPE).filter(|scope| !scope.is_empty()).cloned(),
            roots: roots(properties)?,
        })
    }

    pub(super) fn request(&self) -> Result<BearerToken> {
        let name = format!("the token issuer at {}", self.endpoint.origin().ascii_serialization());
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(self.roots.clone());
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(LOGIN_TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        let login =
            base64::prelude::BASE64_STANDARD.encode(format!("{}:{}", self.client_id, self.client_secret));
        let scope = self.scope.as_deref().map(|scope| ("scope", scope));
        let mut response = ureq::Agent::from(config.build())
            .post(self.endpoint.as_str())
            .header("authorization", format!("Basic {login}"))
            .header("accept", "application/json")
            .send_form([("grant_type", "client_credentials")].into_iter().chain(scope))
            .map_err(|error| {
                anyhow!(
                    "cannot reach {name}: {error}. Check `{ENDPOINT}`; if its certificate is from your own \
                     authority, name that in `https.ca.location`"
                )
            })?;
        let status = response.status();
        let body = response.body_mut().read_to_string().with_context(|| format!("{name} broke off"))?;
        if status.is_success() {
            return BearerToken::parse(&body).with_context(|| format!("{name} gave no usable token"));
        }
        let reason = format!("{status}{}", self.error_code(&body).unwrap_or_default());
        match status.as_u16() {
            400 | 401 | 403 => bail!(
                "{name} refused the login ({reason}): the client id, secret or scope is wrong. Check them in \
                 the --kafka-config file"
            ),
            _ => bail!("{name} answered {reason}. Check `{ENDPOINT}`"),
        }
    }

    /// OAuth's short code for a refusal. The rest of the body is left out, as it may echo the request.
    fn error_code(&self, body: &str) -> Option<String> {
        let body: Value = serde_json::from_str(body).ok()?;
        let code =
            body["error"].as_str().filter(|code| code.len() < 40 && !code.contains(&self.client_secret))?;
        Some(format!(", {}", text::printable(code)))
    }
}

fn roots(properties: &Properties) -> Result<RootCerts> {
    let location = properties.get("https.ca.location").filter(|path| *path != "probe");
    let pem = match (properties.get("https.ca.pem"), location) {
        (Some(pem), _) => pem.clone(),
        (None, Some(path)) => text::read(path.as_ref(), 16 << 20).context("`https.ca.location`")?,
        (None, None) => return Ok(RootCerts::PlatformVerifier),
    };
    let certificates = parse_pem(pem.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    Ok(RootCerts::new_with_certs(&certificates.collect::<Vec<_>>()))
}
