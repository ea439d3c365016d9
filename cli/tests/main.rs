//! The built program, run as a user runs it. The results are the same with a GPU and without.

mod broadcasting;
mod check;
mod checkpoints;
mod dequantize;
mod devices;
#[cfg(all(target_os = "linux", feature = "cuda"))]
mod driver;
#[cfg(unix)]
mod files;
mod generate;
mod inspect;
mod kernels;
#[cfg(target_os = "linux")]
mod limits;
mod marlin;
mod masks;
mod matmul;
mod new;
mod op;
mod perplexity;
mod profile;
mod quantize;
mod support;
mod tour;
mod usage;
