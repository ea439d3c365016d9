//! The kernels that exist only to be read and measured. The library never chooses one.
//!
//! They are built from the same parts as those that it does choose, and the top rung of each ladder is
//! one of those.

pub mod attention;
pub mod experts;
pub mod gemm_dp4a;
pub mod hgemm;
pub mod marlin;
pub mod plain;
pub mod read_bandwidth;
pub mod scale;
pub mod sgemm;
pub mod softmax;
pub mod sum;
pub mod transpose;
