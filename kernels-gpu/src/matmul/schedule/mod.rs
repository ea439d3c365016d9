//! Which part of a matmul a thread block takes next.

pub mod gemv;
pub mod stream_k;
