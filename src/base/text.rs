//! Text from users: reading it from a file, and quoting it safely in messages.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Reads a text file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let shown = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(bytes.len() as u64 <= limit, "{shown} is over the limit of {}", bytesize::ByteSize(limit));
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{shown} is not UTF-8: save it with that encoding");
    Ok(text.into_owned())
}

/// Replaces control characters, so that text cannot steer a terminal or break a line.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// With spaces for the characters that XML forbids even when they are escaped.
pub fn legal_in_xml(text: &str) -> String {
    text.replace(|c: char| matches!(c, '\u{fffe}' | '\u{ffff}') || (c.is_control() && c != '\n'), " ")
}

/// Bytes as text. Those that are not text are written like `\xff`, so that different keys stay different.
pub fn escaped(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(char::is_control) => text.to_owned(),
        _ => bytes.escape_ascii().to_string(),
    }
}

/// The start of a cell or a name, short enough to quote in a message.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARACTERS: usize = 60;
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((cut, _)) => printable(&text[..cut]) + "..",
        None => printable(text),
    }
}

/// Choices for a message, with commas between them. A long list is cut short.
pub fn listed(choices: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MAX_LISTED: usize = 20;
    let mut choices = choices.into_iter().map(|choice| excerpt(choice.as_ref()));
    let mut shown: Vec<String> = choices.by_ref().take(MAX_LISTED).collect();
    shown.extend(choices.next().map(|_| "and more".to_owned()));
    shown.join(", ")
}

/// Splits a name into lower-case words, so that names can be compared without case and punctuation.
pub fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// Whether any of a name's `words` is among `known`.
pub fn has_word(name: &str, known: &[&str]) -> bool {
    words(name).iter().any(|word| known.contains(&word.as_str()))
}

/// Lower case and without white space, which is how quantities are parsed.
pub fn normalized(text: &str) -> String {
    text.to_lowercase().split_whitespace().collect()
}

/// The number, from 1, of the line on which `part` starts. It must be a slice of `text`.
pub fn line_of(text: &str, part: &str) -> usize {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    text[..start].matches('\n').count() + 1
}

/// Whether a name or a line looks as if it holds a secret.
pub fn hints_at_secret(text: &str) -> bool {
    let words = ["password", "sasl.", "secret", "auth", "token", "cookie", "api-key", "api_key", "apikey"];
    words.iter().any(|word| text.to_lowercase().contains(word))
}

/// The password of a URL, as it is written there.
pub fn password_in(url: &str) -> Option<String> {
    let (_, rest) = url.split_once("://")?;
    let before_host = rest.rsplit_once('@').and_then(|(user, _)| Some(user.split_once(':')?.1));
    let in_query = || rest.split_once("password=")?.1.split('&').next();
    before_host.or_else(in_query).filter(|password| !password.is_empty()).map(str::to_owned)
}

/// Text as part of a file name.
pub fn slug(text: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    text.chars().take(60).map(safe).collect()
}

/// The option that the user most likely meant.
pub fn nearest<'a>(typed: &str, options: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = options.into_iter().map(|option| (strsim::jaro_winkler(typed, option), option));
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, option)| option)
}

/// The last `max_bytes` bytes of a program's output, safe to show.
pub fn tail(path: &Path, max_bytes: u64) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = File::open(path) {
        // A file shorter than `max_bytes` refuses the seek, and is read from its start.
        file.seek(SeekFrom::End(-(max_bytes as i64))).ok();
        file.read_to_end(&mut bytes).ok();
    }
    String::from_utf8_lossy(&bytes).trim().lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// The last lines of a program's output, without the frames of Java and Node stack traces, which follow the error.
pub fn last_lines(output: &str) -> String {
    const MAX_LINES: usize = 20;
    const MAX_LINE_CHARACTERS: usize = 600;
    let is_frame = |line: &str| {
        line.starts_with(' ') && ["at ", "... "].iter().any(|start| line.trim_start().starts_with(start))
    };
    let telling = output.lines().filter(|line| !line.trim().is_empty() && !is_frame(line));
    let lines: Vec<String> = telling.map(|line| line.chars().take(MAX_LINE_CHARACTERS).collect()).collect();
    lines[lines.len().saturating_sub(MAX_LINES)..].join("\n")
}

/// A string as it is, and any other value as JSON.
pub fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// JSON without the white space between its tokens. Numbers keep their digits.
pub fn compact_json(json: &str) -> String {
    let mut compact = json.to_owned();
    let mut in_string = false;
    let mut escaped = false;
    compact.retain(|c| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    });
    compact
}

/// A field of a JSON value as text, where dots go into nested objects. Returns `None` if the field is missing, and
/// `Some(None)` if the field or one of its parents is null.
pub fn field(value: &Value, path: &str) -> Option<Option<String>> {
    let nested = || {
        path.split('.')
            .try_fold(value, |value, name| if value.is_null() { Some(value) } else { value.get(name) })
    };
    let found = value.get(path).or_else(nested)?;
    Some((!found.is_null()).then(|| unquoted(found)))
}

/// The end of an error message that suggests a field of `value` for the scenario's `key`. Empty if none is near.
pub fn field_hint(value: &Value, typed: &str, key: &str) -> String {
    let fields = value.as_object().into_iter().flat_map(|object| object.keys().map(String::as_str));
    let Some(near) = nearest(typed, fields) else { return String::new() };
    format!("; is `{key}` meant to be `{}`?", excerpt(near))
}

/// Replaces each `{name}` for which `value` returns a text. Replacements are not expanded again.
pub fn fill(template: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = template.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some(value(name)? + rest)) {
            Some(replaced) => filled += &replaced,
            None => filled.extend(["{", piece]),
        }
    }
    filled
}

/// The value of the environment variable that the scenario's `key` names.
pub fn environment(name: &str, key: &str) -> Result<String> {
    std::env::var(name)
        .ok()
        .with_context(|| format!("set the environment variable {name}, which `{key}` names"))
}

/// Whether this could be the name of an environment variable, and not a value put there by mistake.
pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
