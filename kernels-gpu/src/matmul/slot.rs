//! How a kernel for one token serves [experts](crate::experts): each slot gets the thread blocks of one z.

use simt::{Parameter, grid, thread};

use super::epilogue::Epilogue;
use crate::experts::Choices;
use crate::formats::Matrix;
use crate::formats::layout::Weights;

/// The slots of a launch.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Slots {
    /// Their experts.
    pub choices: Choices,
    /// The slot of the first z.
    pub first: u32,
    /// The bytes from one expert's weights to the next one's.
    pub expert_bytes: u64,
}

/// The product of one slot, as a matmul of one token.
pub struct Product<T, F, L> {
    /// That token.
    pub x: Matrix<T>,
    /// Its expert.
    pub w: Weights<F, L>,
    /// Its outputs.
    pub y: Epilogue,
    /// How far that is from the first expert.
    pub weight_offset: usize,
}

impl Slots {
    /// Waits for the previous kernel, and gives the calling block's product, where `w` is the first expert and `y` is of F32s. If
    /// there is nothing to multiply, the outputs are written here.
    #[inline(always)]
    pub fn own_product<T: bytemuck::Pod, F, L>(
        self,
        x: Matrix<T>,
        w: Weights<F, L>,
        y: Epilogue,
    ) -> Option<Product<T, F, L>> {
        grid::allow_next();
        let slot = self.first + thread::block_idx_z();
        let (x, y) =
            (Matrix { start: x.row(self.choices.input(slot)), rows: 1, ..x }, y.of_slot(slot));
        grid::wait_for_previous();
        match self.choices.expert(slot) {
            Ok(expert) => {
                let weight_offset = expert as usize * self.expert_bytes as usize;
                let w = Weights { start: w.start.offset(weight_offset), ..w };
                Some(Product { x, w, y: y.of_expert(expert), weight_offset })
            }
            Err(filler) => {
                if thread::block_idx_x() == 0 {
                    y.fill(filler);
                }
                None
            }
        }
    }
}
