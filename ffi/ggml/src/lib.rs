//! qgemm as a backend of ggml, which an unmodified llama.cpp loads from `GGML_BACKEND_PATH`.
//!
//! It has no kernels. A graph takes this way to the library's ops:
//!
//! | Module | Job |
//! |---|---|
//! | `tables` | answers ggml's calls |
//! | `device` | lists the devices for ggml, and opens each on first use |
//! | [`abi`] | knows ggml's structs, and reads each node as a `step` |
//! | `fuse` | joins a step with those that finish its result |
//! | `merge` | joins steps that work side by side |
//! | `run` | makes a step's calls, on tensors from `memory` |
//! | `executor` | does all that once for each graph, and then replays it |
//!
//! Only the exported `ggml_backend_init` is for other programs. The Rust items may change.

pub mod abi;
mod device;
mod executor;
mod fuse;
mod memory;
mod merge;
mod run;
mod step;
mod tables;
#[cfg(test)]
mod tests;
