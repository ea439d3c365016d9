//! Planning and launching the kernel of an attention.

use std::f32::consts::LOG2_E;

use kernels::attention::flash::{self, Mma, flash_mma};
use kernels::attention::flash_wgmma::{Wgmma, flash_wgmma};
use kernels::attention::plain::{self, plain_attention};
use kernels::attention::rows::{BAND, BlockRows};
use kernels::attention::split_kv::{partial_floats, split_kv, tile_keys};
use kernels::attention::{Operand, Problem, THREADS, WARPS, walk};
use simt::{Global, LaunchConfig};

use super::{AttentionKernel, Operands, choice};
use crate::device::Plan;
use crate::tensor::Strided;
use crate::{Device, Result};

/// The instance of a kernel for heads of `size`, which must be on the list.
macro_rules! instance {
    ($kernel:ident, $size:expr, [$($listed:literal),*]) => {
        match $size {
            $($listed => $kernel::<$listed>(),)*
            _ => unreachable!("the op has checked the size"),
        }
    };
}

/// For an output that isn't empty, and a kernel that can take the operands.
pub fn submit(device: &Device, kernel: AttentionKernel, operands: &Operands) -> Result<()> {
    let mut plan = Plan::new(device);
    let inputs = operands.inputs().into_iter().filter_map(|(input, _)| input);
    inputs.chain([&operands.out]).for_each(|operand| plan.keep(&operand.region));

    let (problem, tier) = (problem(operands), plan.tier());
    let size = problem.key_size;
    let flash_config = |shared_bytes| {
        let config = LaunchConfig::new(BlockRows::blocks(&problem, flash::height(size)), THREADS);
        config.shared_bytes(shared_bytes).overlapping()
    };
    let (kernel, config) = match kernel {
        AttentionKernel::Plain => {
            let queries = problem.batches * problem.heads() * problem.tokens;
            let grid = (queries.div_ceil(WARPS), problem.value_size.div_ceil(plain::COLUMNS));
            (plain_attention(), LaunchConfig::new(grid, THREADS))
        }
        AttentionKernel::FlashMma => (
            instance!(flash_mma, size, [64, 80, 96, 128, 256]),
            flash_config(flash::shared_bytes::<Mma>(size, tier)),
        ),
        AttentionKernel::FlashWgmma => (
            instance!(flash_wgmma, size, [64, 128]),
            flash_config(flash::shared_bytes::<Wgmma>(size, tier)),
        ),
        AttentionKernel::SplitKv => return submit_split(plan, problem),
    };
    // SAFETY: `problem` describes operands whose shapes and alignment have been checked, and it bounds
    // every position. The launch is as the kernel documents it.
    unsafe { plan.launch(kernel, config, (problem,)) };
    plan.submit()
}

fn submit_split(mut plan: Plan<'_>, problem: Problem) -> Result<()> {
    let (size, bands) = (problem.key_size, BlockRows::blocks(&problem, BAND));
    let splits = choice::splits(&problem, plan.device.multiprocessors());
    let merges = if splits > 1 { bands as usize } else { 0 };
    let floats = merges * (splits * partial_floats(size)) as usize;
    let (partials, counters) = (plan.scratch(floats * size_of::<f32>())?, plan.counters(merges)?);
    let kernel = instance!(split_kv, size, [64, 80, 96, 128, 256]);
    let config = LaunchConfig::new((bands, splits), THREADS)
        .shared_bytes(walk::shared_bytes(size, tile_keys(size), plan.tier()))
        .overlapping();
    // SAFETY: as for the other kernels. The scratch memory is as this one documents it.
    unsafe { plan.launch(kernel, config, (problem, partials.global_mut(), counters.global_mut())) };
    plan.submit()
}

/// The bytes between rows in each dimension. Where there is only one, that is 0, which repeats it.
pub fn strides(operand: &Strided) -> [u64; 3] {
    [0, 1, 2].map(|d| if operand.shape[d] > 1 { operand.strides[d] as u64 } else { 0 })
}

fn input(operand: &Strided, strides: [u64; 3]) -> Operand<Global<u8>> {
    Operand { start: operand.region.global(), strides }
}

fn problem(operands: &Operands) -> Problem {
    let Operands { q, k, v, out, mask, positions, sinks, .. } = operands;
    let [batches, heads, tokens, key_size] = q.shape.map(|extent| extent as u32);
    let [kv_batches, kv_heads, keys, value_size] = v.shape.map(|extent| extent as u32);
    let [out_batches, out_tokens, out_heads] = strides(out);
    let with_rows = |operand: &Strided| input(operand, strides(operand));
    Problem {
        q: with_rows(q),
        k: with_rows(k),
        v: with_rows(v),
        mask: mask.as_ref().map(with_rows).unwrap_or_default(),
        positions: positions.as_ref().map(|p| input(p, [strides(p)[2], 0, 4])).unwrap_or_default(),
        sinks: sinks.as_ref().map(|sinks| input(sinks, [0, 4, 0])).unwrap_or_default(),
        out: Operand {
            start: out.region.global_mut(),
            strides: [out_batches, out_heads, out_tokens],
        },
        batches,
        kv_heads,
        tokens,
        keys,
        key_size,
        value_size,
        sharing: [batches / kv_batches, heads / kv_heads],
        mask_period: mask.as_ref().map_or([1, 1], |mask| [0, 1].map(|d| mask.shape[d] as u32)),
        first_end: keys as i32 - if operands.is_causal { tokens as i32 - 1 } else { 0 },
        scale: operands.scale * LOG2_E,
        soft_cap: operands.soft_cap * LOG2_E,
        max_bias: operands.max_bias,
        q_width: q.dtype.block_bytes() as u32,
        out_width: out.dtype.block_bytes() as u32,
    }
}
