//! Which part of a matmul a thread block takes next.
//!
//! | Schedule | For |
//! |---|---|
//! | [`gemv`] | Few tokens: thread blocks share out the rows, and their warps the columns. |
//! | [`split_k`] | Up to 16 tokens: thread blocks share out the columns too, so that each needs only some activations. |
//! | [`stream_k`] | Tensor cores: a fixed number of thread blocks share out the tiles, and split the last ones along K. |
//! | [`square`] | The f32 kernels: a thread block for each tile. |

pub mod gemv;
pub mod split_k;
pub mod square;
pub mod stream_k;
