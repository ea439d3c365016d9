//! What the `qgemm` program shares with the project's benchmarks. It is not a stable interface.

pub mod output;
