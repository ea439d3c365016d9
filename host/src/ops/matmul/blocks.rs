//! The launches of the kernels that read quantized weights straight from global memory, in either layout.

use kernels::course::gemm_dp4a::{self, gemm_dp4a};
use kernels::course::plain::{self, BlockDot, plain};
use kernels::formats::Format;
use kernels::formats::layout::{Layout, Raw, Tiled, Weights};
use kernels::matmul::dp4a::gemv::{gemv_dp2a, gemv_dp4a};
use kernels::matmul::epilogue::Epilogue;
use kernels::matmul::fusion::Fusion;
use kernels::matmul::mma::gemv_direct::{self, gemv_direct};
use kernels::matmul::prologue::Activations;
use kernels::{common_formats, course_formats, weight_formats};
use simt::{Kernel, LaunchConfig, warp};

use super::operands::Operands;
use super::{MatmulKernel, gemv_grid};
use crate::Result;
use crate::device::{Lookahead, Plan};
use crate::formats::dispatch;
use crate::ops::blocks_for;

pub fn plan(plan: &mut Plan<'_>, kernel: MatmulKernel, operands: &Operands) -> Result<()> {
    const CHECKED: &str = "the op has checked the format";
    let (dtype, is_tiled) = (operands.w.dtype(), operands.w.is_tiled());
    if !kernel.rounds_to_bytes() {
        let planner = if kernel == MatmulKernel::GemvDirect {
            common_formats!(dispatch!(dtype, F => {
                if is_tiled { plan_direct::<F, Tiled> } else { plan_direct::<F, Raw> }
            }))
        } else {
            weight_formats!(dispatch!(dtype, F => {
                if is_tiled { plan_two_bytes::<F, Tiled> } else { plan_two_bytes::<F, Raw> }
            }))
        };
        planner.expect(CHECKED)(plan, operands);
        return Ok(());
    }
    let planner = course_formats!(dispatch!(dtype, F => {
        if is_tiled { plan_one_byte::<F, Tiled> } else { plan_one_byte::<F, Raw> }
    }));
    planner.expect(CHECKED)(plan, kernel, operands)
}

fn plan_direct<F: Format, L: Layout>(plan: &mut Plan<'_>, operands: &Operands) {
    let (tokens, bytes_per_warp) = (gemv_direct::TOKENS, gemv_direct::SHARED_BYTES_PER_WARP);
    plan_gemv(plan, gemv_direct::<F, L>(), tokens, bytes_per_warp, operands);
}

fn plan_two_bytes<F: Format, L: Layout>(plan: &mut Plan<'_>, operands: &Operands) {
    if operands.x.count == 1 {
        plan_gemv(plan, gemv_dp2a::<F, L, 1>(), 1, 0, operands);
    } else {
        plan_gemv(plan, gemv_dp2a::<F, L, 2>(), 2, 0, operands);
    }
}

fn plan_one_byte<F: BlockDot, L: Layout>(
    plan: &mut Plan<'_>,
    kernel: MatmulKernel,
    operands: &Operands,
) -> Result<()> {
    let Operands { x, w, y, .. } = operands;
    match kernel {
        MatmulKernel::Plain => {
            let config =
                LaunchConfig::new(blocks_for(x.count * w.rows, plain::THREADS)?, plain::THREADS);
            // SAFETY: the operands are of the kernel's types and aligned as it needs, and the launch has the
            // shape that it documents.
            unsafe {
                plan.launch(plain::<F, L>(), config, (x.matrix(), w.weights(), y.rows.matrix_mut()))
            };
        }
        MatmulKernel::GemmDp4a => {
            let token_tiles = x.count.div_ceil(gemm_dp4a::TILE_TOKENS as usize);
            let row_tiles = w.rows.div_ceil(gemm_dp4a::TILE_ROWS as usize);
            let config =
                LaunchConfig::new(blocks_for(token_tiles * row_tiles, 1)?, gemm_dp4a::THREADS);
            let arguments = (operands.activations(), w.weights(), y.rows.matrix_mut());
            // SAFETY: as above.
            unsafe { plan.launch(gemm_dp4a::<F, L>(), config.overlapping(), arguments) };
        }
        _ if x.count == 1 => plan_gemv(plan, gemv_dp4a::<F, L, 1>(), 1, 0, operands),
        _ => plan_gemv(plan, gemv_dp4a::<F, L, 4>(), 4, 0, operands),
    }
    Ok(())
}

/// For an instance that takes this many `tokens` at a time.
fn plan_gemv<F: Format, L: Layout>(
    plan: &mut Plan<'_>,
    kernel: Kernel<(Activations, Weights<F, L>, Epilogue, Fusion)>,
    tokens: u32,
    bytes_per_warp: u32,
    operands: &Operands,
) {
    let needs =
        gemv_grid::Needs { tokens, max_warps: kernel.max_threads() / warp::SIZE, bytes_per_warp };
    for part in operands.within_grid(tokens) {
        let config = part.w.overlapping_if_safe(needs.config(plan, &part));
        let (x, w, y, fusion) =
            (part.activations(), part.w.weights(), part.y.epilogue(), part.fused.for_kernel());
        let next =
            if part.w.is_tiled() { plan.read_next(&part.w.region) } else { Lookahead::default() };
        let arguments = move || (x, w, y, Fusion { upcoming: next.for_kernel(), ..fusion });
        // SAFETY: as for the other kernels.
        unsafe { plan.launch_with(kernel, config, arguments) };
    }
}
