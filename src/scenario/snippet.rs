//! Shows an error with the line of the scenario that it is about.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::text;

pub fn may_hold_secret(line: &str) -> bool {
    text::hints_at_secret(line) || line.contains("://")
}

pub fn render(origin: &str, text: &str, message: &str, span: Option<Range<usize>>) -> String {
    let title = Level::ERROR.primary_title(text::printable(message));
    // A line that may hold a secret is named but not shown.
    let lines = span.clone().map(|span| {
        let start = text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        (
            text[..start].lines().count() + 1,
            text[start..span.end].to_lowercase() + text[span.end..].lines().next().unwrap_or_default(),
        )
    });
    match (span, lines) {
        (Some(span), Some((_, shown))) if !may_hold_secret(&shown) => {
            let snippet = Snippet::source(text).path(origin).annotation(AnnotationKind::Primary.span(span));
            Renderer::plain().render(&[title.element(snippet)])
        }
        (_, lines) => {
            let line = lines.map(|(line, _)| format!(":{line}")).unwrap_or_default();
            format!(
                "{}\n --> {}{line}",
                Renderer::plain().render(&[Group::with_title(title)]),
                text::printable(origin)
            )
        }
    }
}
