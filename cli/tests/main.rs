//! The built program, run as a user runs it. The results are the same with a GPU and without.

mod check;
mod checkpoints;
mod dequantize;
mod devices;
#[cfg(all(target_os = "linux", feature = "cuda"))]
mod driver;
mod generate;
mod inspect;
mod kernels;
mod marlin;
mod matmul;
mod op;
mod perplexity;
mod profile;
mod quantize;
mod support;
mod tour;
