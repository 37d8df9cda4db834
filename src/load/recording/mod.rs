//! Traffic that was recorded from a real topic: reading it, in any tool's format and any order, onto a tape.

pub mod capture_format;
mod captured;
mod console;
pub mod content;
pub mod facts;
mod input;
mod json_records;
mod kcat;
mod read;
mod rpk;
pub mod shape;
mod spool;
pub mod tape;
#[cfg(test)]
mod tests;
mod window;

pub use read::{Excerpt, Recording};
pub use window::Window;
