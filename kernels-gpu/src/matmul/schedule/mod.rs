//! Which part of a matmul a thread block takes next.
//!
//! | Schedule | For |
//! |---|---|
//! | [`gemv`] | Few tokens: thread blocks share out the rows, and their warps the columns. |
//! | [`stream_k`] | Tensor cores: a fixed number of thread blocks share out the tiles, and split the last ones along K. |
//! | [`square`] | The f32 kernels: a thread block for each tile. |

pub mod gemv;
pub mod square;
pub mod stream_k;
