//! The launches of the f32 ladder, and when its top rung pays.

use kernels::course::sgemm::{coalesced, naive, registers, strips, tiled};
use kernels::formats::Matrix;
use kernels::matmul::float::sgemm_pipelined as pipelined;
use simt::{LaunchConfig, warp};

use super::MatmulKernel;
use super::operands::Operands;
use crate::Result;
use crate::device::Plan;
use crate::ops::blocks_for;

/// F32 weights are never tiled, so there is one layout.
pub fn plan(plan: &mut Plan<'_>, rung: MatmulKernel, operands: &Operands) -> Result<()> {
    let (Operands { x, w, y, .. }, [m, n, k]) = (operands, operands.shape());
    let w = Matrix { start: w.region.global(), stride: w.stride as u64, rows: n, columns: k };
    let tiles = |side| m.div_ceil(side) as usize * n.div_ceil(side) as usize;
    let (kernel, tasks, tasks_per_block) = match rung {
        MatmulKernel::SgemmNaive => (naive::sgemm_naive(), tiles(1), naive::THREADS),
        MatmulKernel::SgemmCoalesced => {
            (coalesced::sgemm_coalesced(), tiles(1), coalesced::THREADS / warp::SIZE)
        }
        MatmulKernel::SgemmTiled => (tiled::sgemm_tiled(), tiles(tiled::TILE), 1),
        MatmulKernel::SgemmStrips => (strips::sgemm_strips(), tiles(strips::TILE), 1),
        MatmulKernel::SgemmRegisters => (registers::sgemm_registers(), tiles(registers::TILE), 1),
        MatmulKernel::SgemmPipelined => (pipelined::sgemm_pipelined(), tiles(pipelined::TILE), 1),
        _ => unreachable!("{rung} is no rung of the f32 ladder"),
    };
    let config = LaunchConfig::new(blocks_for(tasks, tasks_per_block)?, kernel.max_threads());
    // SAFETY: these are three matrices of f32s, and the launch has the rung's shape.
    unsafe { plan.launch(kernel, config, (x.matrix(), w, y.rows.matrix_mut())) };
    Ok(())
}

/// Whether the top rung beats the `float` kernel, which wastes no work and always fills the card.
pub fn pays(tokens: usize, rows: usize, multiprocessors: u32) -> bool {
    /// About how many times faster it is with full tiles on every multiprocessor.
    const ADVANTAGE: usize = 8;
    let side = pipelined::TILE as usize;
    let fills_its_tiles = tokens.min(rows) > side / ADVANTAGE;
    let fills_the_card =
        tokens.saturating_mul(rows) >= multiprocessors as usize * side * side / ADVANTAGE;
    fills_its_tiles && fills_the_card
}
