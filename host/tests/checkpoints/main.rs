//! Models on disk: GPTQ's as they are published, and files that are damaged or that change.

mod changing;
mod fixtures;
mod folders;
mod limits;
mod properties;
mod settings;
mod zeros;
