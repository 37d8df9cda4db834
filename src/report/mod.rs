//! Presents a run: on the terminal, and as the files of its folder.

mod chart;
mod csv;
mod folder;
mod hlog;
mod html;
mod markdown;
mod plots;
mod review;
mod tables;
pub mod terminal;
#[cfg(test)]
mod tests;
mod verdict;

pub use folder::{Folder, rebuild};
