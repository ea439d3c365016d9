//! qgemm as a backend of ggml, which an unmodified llama.cpp loads from `GGML_BACKEND_PATH`.
//!
//! It has no kernels. A graph takes this way to the library's ops:
//!
//! | Module | Job |
//! |---|---|
//! | `tables` | answers ggml's calls |
//! | `device` | lists the devices for ggml, and opens each on first use |
//! | [`abi`] | knows ggml's structs, and reads each node as a `step` |
//! | `step` | translates those into the library's [graph of ops](qgemm::op_graph), on tensors from `memory` |
//! | `executor` | has that graph optimized once, and then replays it |
//!
//! Only the exported `ggml_backend_init` is for other programs. The Rust items may change.

pub mod abi;
mod device;
mod executor;
mod memory;
mod step;
mod tables;
#[cfg(test)]
mod tests;
