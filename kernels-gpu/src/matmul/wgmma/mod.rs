//! The mainloop on Hopper's tensor cores.

pub mod gemm;
