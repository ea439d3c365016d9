//! The launches of the kernels that take only F32 weights.

use kernels::course::sgemm::{coalesced, naive, registers, strips, tiled};
use kernels::formats::Matrix;
use kernels::matmul::float::sgemm_pipelined as pipelined;
use kernels::matmul::float::sgemm_split_k::{WARPS, sgemm_split_k};
use simt::{LaunchConfig, warp};

use super::MatmulKernel;
use super::operands::Operands;
use crate::Result;
use crate::device::Plan;
use crate::ops::blocks_for;

/// For a rung of the f32 ladder.
pub fn plan(plan: &mut Plan<'_>, rung: MatmulKernel, operands: &Operands) -> Result<()> {
    let (Operands { x, y, .. }, [m, n, _]) = (operands, operands.shape());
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
    unsafe { plan.launch(kernel, config, (x.matrix(), weights(operands), y.rows.matrix_mut())) };
    Ok(())
}

pub fn plan_split_k(plan: &mut Plan<'_>, operands: &Operands) -> Result<()> {
    let ([m, n, k], x, w) = (operands.shape(), operands.x.matrix(), weights(operands));
    let has_vectors = x.is_aligned() && w.is_aligned() && k.is_multiple_of(4);
    let (side, [on_scalars, on_vectors]) = match m {
        1 => (1, [sgemm_split_k::<1, 1>(), sgemm_split_k::<1, 4>()]),
        _ => (4, [sgemm_split_k::<4, 1>(), sgemm_split_k::<4, 4>()]),
    };
    let (kernel, width) = if has_vectors { (on_vectors, 4) } else { (on_scalars, 1) };
    let (along_tokens, along_rows) = (m.div_ceil(side), n.div_ceil(side));

    // As many warps share a square as fill the card, and have columns. The others take squares that share their loads.
    let that_fill_the_card =
        (WARPS * plan.device.multiprocessors()).div_ceil(along_tokens.saturating_mul(along_rows));
    let sharers = 1 << that_fill_the_card.min(k.div_ceil(width * warp::SIZE)).min(WARPS).ilog2();
    let squares = WARPS / sharers;
    let token_squares = along_tokens.next_power_of_two().min(1 << u32::ilog2(squares).div_ceil(2));
    let row_squares = squares / token_squares;
    let tiles =
        along_tokens.div_ceil(token_squares) as usize * along_rows.div_ceil(row_squares) as usize;
    let config = LaunchConfig::new(
        blocks_for(tiles, 1)?,
        (sharers * warp::SIZE, row_squares, token_squares),
    );
    // SAFETY: these are matrices of f32s, the instance suits their alignment, and the launch has the shape that it documents.
    unsafe { plan.launch(kernel, config.overlapping(), (x, w, operands.y.epilogue())) };
    Ok(())
}

/// F32 weights are never tiled, so there is one layout.
fn weights(operands: &Operands) -> Matrix<f32> {
    let ([_, rows, columns], w) = (operands.shape(), &operands.w);
    Matrix { start: w.region.global(), stride: w.stride as u64, rows, columns }
}
