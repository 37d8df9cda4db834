//! Translates the SASL part of a properties file to librdkafka's names, and checks that it is complete.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::key_stores;
use super::oauth::{self, CLIENT_ID, CLIENT_SECRET, ENDPOINT, EXTENSIONS, SCOPE, TokenIssuer};
use crate::kafka::Properties;

const MECHANISM: &str = "sasl.mechanism";
const OAUTHBEARER: &str = "OAUTHBEARER";
const MECHANISMS: [&str; 4] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", OAUTHBEARER];
const BROKEN_LINE: &str = "if it runs over several lines, end each but the last with a backslash";

/// Where tokens come from, if the SASL mechanism needs them.
#[derive(Clone, Copy, PartialEq)]
pub enum TokenOrigin {
    FromIssuer,
    FromCommand,
}

/// Moves the log-in from `given` to `ours`, and returns notes on it. Paths are relative to `folder`.
pub fn translate(
    given: &mut Properties,
    tokens: TokenOrigin,
    folder: &Path,
    ours: &mut Properties,
) -> Result<Vec<String>> {
    let mechanism = mechanism(given.remove(MECHANISM), tokens)?;
    let jaas = given.remove("sasl.jaas.config").map(|entry| jaas_options(&entry));
    let uses_tokens = mechanism.as_deref() == Some(OAUTHBEARER);
    ours.extend(mechanism.map(|mechanism| (MECHANISM.to_owned(), mechanism)));
    if uses_tokens {
        return oauth_login(given, jaas.unwrap_or_default(), tokens, folder, ours);
    }
    let Some(options) = jaas else { return Ok(Vec::new()) };
    for wanted in ["username", "password"] {
        let (_, value) = options
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .with_context(|| format!("`sasl.jaas.config` has no {wanted}=\"..\"; {BROKEN_LINE}"))?;
        ours.insert(format!("sasl.{wanted}"), value.clone());
    }
    Ok(vec!["read the user and password from sasl.jaas.config".to_owned()])
}

fn mechanism(given: Option<String>, tokens: TokenOrigin) -> Result<Option<String>> {
    let given = given.map(|name| name.to_uppercase());
    match (given.as_deref(), tokens) {
        // MSK serves its own mechanism and OAUTHBEARER on one port.
        (None | Some(OAUTHBEARER | "AWS_MSK_IAM"), TokenOrigin::FromCommand) => {
            Ok(Some(OAUTHBEARER.to_owned()))
        }
        (Some(_), TokenOrigin::FromCommand) => {
            bail!(
                "--kafka-token-command logs in with OAUTHBEARER: set `{MECHANISM}` to that, or drop the flag"
            )
        }
        (Some("AWS_MSK_IAM"), TokenOrigin::FromIssuer) => bail!(
            "AWS_MSK_IAM needs signed tokens: pass --kafka-token-command with a program that prints one, or \
             use the cluster's SASL/SCRAM listener, which is on port 9096"
        ),
        (Some(name), TokenOrigin::FromIssuer) if !MECHANISMS.contains(&name) => bail!(
            "lagbench cannot log in with {}: use a listener with {} or mutual TLS",
            if name == "GSSAPI" { name } else { "that mechanism" },
            MECHANISMS.join(", ")
        ),
        (_, TokenOrigin::FromIssuer) => Ok(given),
    }
}

fn oauth_login(
    given: &mut Properties,
    jaas: Vec<(String, String)>,
    tokens: TokenOrigin,
    folder: &Path,
    ours: &mut Properties,
) -> Result<Vec<String>> {
    let mut issuer = Properties::new();
    let mut extensions = Vec::from_iter(given.remove(EXTENSIONS));
    let mut issuer_trust = Properties::new();
    let mut unused = 0;
    for (name, value) in jaas {
        // The names with `oauth.` are those of Strimzi's handler.
        let key = match name.to_lowercase().trim_start_matches("oauth.") {
            "clientid" | "client.id" => CLIENT_ID,
            "clientsecret" | "client.secret" => CLIENT_SECRET,
            "scope" => SCOPE,
            "token.endpoint.uri" => ENDPOINT,
            other => {
                match name.strip_prefix("extension_") {
                    Some(extension) => extensions.push(format!("{extension}={value}")),
                    None if other.starts_with("ssl.truststore.") => {
                        _ = issuer_trust.insert(other.to_owned(), value)
                    }
                    None => unused += 1,
                }
                continue;
            }
        };
        issuer.insert(key.to_owned(), value);
    }
    for key in [ENDPOINT, CLIENT_ID, CLIENT_SECRET, SCOPE, "https.ca.location", "https.ca.pem"] {
        issuer.extend(given.remove_entry(key));
    }
    // These choose the code that fetches tokens, which lagbench does itself.
    for key in ["oauthbearer.method", "login.callback.handler.class", "client.callback.handler.class"] {
        given.remove(&format!("sasl.{key}"));
    }
    if !extensions.is_empty() {
        let list = extensions.join(",");
        oauth::extensions(&list)?;
        ours.insert(EXTENSIONS.to_owned(), list);
    }

    let mut notes = Vec::new();
    if unused > 0 {
        notes.push(format!("ignored {unused} option(s) of sasl.jaas.config"));
    }
    if tokens == TokenOrigin::FromCommand {
        if issuer.contains_key(ENDPOINT) {
            notes.push("ignored the token endpoint, as --kafka-token-command gives the tokens".to_owned());
        }
        // Every other provider's file says so, and a token must not travel in the clear unasked.
        given.entry("security.protocol".to_owned()).or_insert("SASL_SSL".to_owned());
        return Ok(notes);
    }
    if let Some(pem) = key_stores::take_truststore(&mut issuer_trust, folder)? {
        issuer.insert("https.ca.pem".to_owned(), pem);
    }
    TokenIssuer::new(&issuer)?;
    // With this, an external consumer's librdkafka can fetch tokens by itself.
    issuer.insert("sasl.oauthbearer.method".to_owned(), "oidc".to_owned());
    ours.append(&mut issuer);
    Ok(notes)
}

pub fn check(properties: &Properties) -> Result<()> {
    let has = |key: &str| properties.contains_key(key);
    let uses_tokens = properties.get(MECHANISM).is_some_and(|name| name == OAUTHBEARER);
    let protocol = properties.get("security.protocol").map(|name| name.to_lowercase());
    if protocol.is_some_and(|name| name.starts_with("sasl")) {
        ensure!(has(MECHANISM), "add `{MECHANISM}`: one of {}", MECHANISMS.join(", "));
        ensure!(
            uses_tokens || has("sasl.username") && has("sasl.password"),
            "add `sasl.jaas.config`, or `sasl.username` and `sasl.password`"
        );
    } else {
        ensure!(!has("sasl.password"), "there is a password but no SASL: add `security.protocol=SASL_SSL`");
        ensure!(!uses_tokens, "there are tokens but no SASL: set `security.protocol=SASL_SSL`");
    }
    Ok(())
}

/// Each `name=value` of a JAAS login entry. Quoted values may hold spaces, `;` and `=`.
fn jaas_options(entry: &str) -> Vec<(String, String)> {
    let mut options = Vec::new();
    let mut rest = entry;
    while let Some((before, after)) = rest.split_once('=') {
        let after = after.trim_start();
        let quote = after.chars().next().filter(|c| matches!(c, '"' | '\''));
        let mut value = String::new();
        let mut chars = after[quote.map_or(0, char::len_utf8)..].chars();
        while let Some(c) = chars.next() {
            match (c, quote) {
                ('\\', Some(_)) => value.extend(chars.next()),
                (_, Some(quote)) if c == quote => break,
                (' ' | '\t' | ';', None) => break,
                _ => value.push(c),
            }
        }
        options.extend(before.split_whitespace().last().map(|name| (name.to_owned(), value)));
        rest = chars.as_str();
    }
    options
}
