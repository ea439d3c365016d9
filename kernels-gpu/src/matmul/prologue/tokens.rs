//! The few tokens of a [GEMV](crate::matmul::gemv)'s thread block, which a warp loads a super-block at a time.

use core::array::from_fn;

use simt::{thread, warp};

use super::Activations;
use super::norm::BlockNorms;
use crate::formats::SUPER_BLOCK;

/// The values of a super-block that each lane loads.
pub const LANE_VALUES: usize = (SUPER_BLOCK / warp::SIZE) as usize;

/// Those tokens.
#[derive(Clone, Copy)]
pub struct Tokens {
    /// Those of all blocks.
    pub all: Activations,
    /// The number of its first.
    pub first: u32,
    /// What is done to their values as they are loaded.
    pub norms: BlockNorms,
}

impl Tokens {
    /// This lane's first column of a super-block.
    #[inline]
    pub fn own_column(super_block: u32) -> u32 {
        super_block * SUPER_BLOCK + thread::thread_idx_x() % warp::SIZE * LANE_VALUES as u32
    }

    /// This lane's values of a super-block of each token, which must be floats. Past the end of a token they are zeros.
    #[inline(always)]
    pub fn load<const TOKENS: usize>(&mut self, super_block: u32) -> [[f32; LANE_VALUES]; TOKENS] {
        let (column, norm) = (Self::own_column(super_block), self.norms.norm());
        let (mut values, mut gains) = ([[0.0; LANE_VALUES]; TOKENS], [0.0; LANE_VALUES]);
        if column < self.all.columns() {
            if norm.is_present() {
                gains = norm.gain.load_vector(column);
            }
            values = self.all.load_tokens(self.first, column);
        }
        if norm.is_present() {
            values = from_fn(|token| {
                self.norms.take(token, self.norms.prescale(token as u32), values[token], gains)
            });
        }
        values
    }
}
