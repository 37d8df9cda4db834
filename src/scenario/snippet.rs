//! Shows an error with the line of the scenario that it is about.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::base::text;

pub fn may_hold_secret(line: &str) -> bool {
    text::hints_at_secret(line) || line.contains("://") || mentions_env(line)
}

/// Any value in a consumer's `env` may be a secret.
pub fn mentions_env(line: &str) -> bool {
    line.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word.eq_ignore_ascii_case("env"))
}

/// Whether the text ends inside an `env` table that has lines of its own.
fn ends_in_env(text: &str) -> bool {
    let header = text.lines().rfind(|line| line.trim_start().starts_with('['));
    let (_, after_mention) = text.rsplit_once("env").unwrap_or_default();
    let is_open = after_mention.trim_start_matches([' ', '=']).starts_with('{')
        && after_mention.matches('{').count() > after_mention.matches('}').count();
    is_open || header.is_some_and(mentions_env)
}

pub fn render(origin: &str, text: &str, message: &str, span: Option<Range<usize>>) -> String {
    let title = Level::ERROR.primary_title(text::printable(message));
    let mut place = text::printable(origin);
    if let Some(span) = span {
        let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        let lines =
            text[start..span.end].to_lowercase() + text[span.end..].lines().next().unwrap_or_default();
        if !may_hold_secret(&lines) && !ends_in_env(&text[..span.start]) {
            let snippet = Snippet::source(text).path(origin).annotation(AnnotationKind::Primary.span(span));
            return Renderer::plain().render(&[title.element(snippet)]);
        }
        // A line that may hold a secret is named but not shown.
        place += &format!(":{}", text::line_of(text, &text[start..]));
    }
    format!("{}\n --> {place}", Renderer::plain().render(&[Group::with_title(title)]))
}
