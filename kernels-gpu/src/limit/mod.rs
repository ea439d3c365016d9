//! Kernels that measure what the hardware allows, for others to be judged against.

pub mod read;
