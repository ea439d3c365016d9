//! The files that commands read and write, other than models. Every error names its file.

pub mod npy;

pub use qgemm_cli::output;
