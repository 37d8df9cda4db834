//! Traffic that was recorded from a real topic.

pub mod capture_format;
#[allow(dead_code)]
pub mod shape;
