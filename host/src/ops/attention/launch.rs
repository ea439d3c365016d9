//! Planning and launching the kernel of an attention.

use std::f32::consts::LOG2_E;

use bytemuck::Pod;
use kernels::attention::flash::{self, flash_mma};
use kernels::attention::flash_wgmma::{self, flash_wgmma};
use kernels::attention::plain::{self, plain_attention, plain_repair};
use kernels::attention::rows::BlockRows;
use kernels::attention::source::{AnyCache, F16Cache, KvSource, RowIndex};
use kernels::attention::{F32OrF16, Operand, Problem, THREADS, WARPS};
use kernels::divisor::Divisor;
use kernels::formats::kind::Kind;
use simt::{Global, LaunchConfig, Parameter};

use super::new_tokens::NewTokens;
use super::{AttentionKernel, Operands, panels, pingpong, split};
use crate::device::{Plan, Region};
use crate::tensor::Strided;
use crate::{DType, Device, Result};

/// For an output that isn't empty, and a kernel that can take the operands.
pub fn submit(
    device: &Device,
    kernel: AttentionKernel,
    operands: &Operands,
    new: Option<&NewTokens<Strided>>,
) -> Result<()> {
    let mut plan = Plan::new(device);
    let inputs = operands.inputs().into_iter().filter_map(|(input, _)| input);
    inputs.chain([&operands.out]).for_each(|operand| plan.keep(&operand.region));
    new.iter().flat_map(|new| new.regions()).for_each(|region| plan.keep(region));

    let (problem, caches) = (problem(operands), [&operands.k, &operands.v]);
    let is_f16 = caches.iter().all(|cache| cache.dtype == DType::F16);
    if kernel == AttentionKernel::FlashPingpong {
        pingpong::launch(&mut plan, problem, caches)?;
        return plan.submit();
    }
    if is_f16
        && operands.rows.is_none()
        && matches!(kernel, AttentionKernel::Plain | AttentionKernel::FlashMma)
    {
        launch(&mut plan, kernel, problem, caches.map(|cache| F16Cache(input_rows(cache))));
        return plan.submit();
    }
    let status = device.status()?;
    plan.keep(&status);
    let index = row_index(operands, &status);
    let [k, v] = caches.map(|cache| AnyCache {
        bytes: input_rows(cache),
        index,
        kind: Kind::of(cache.dtype),
        row_bytes: cache.row_bytes() as u32,
    });
    if kernel == AttentionKernel::SplitKv {
        let new = new.map(|new| new.for_kernel(operands, &status)).unwrap_or_default();
        split::launch(&mut plan, problem, [k, v], new)?;
    } else if kernel == AttentionKernel::FlashPanels {
        panels::launch(&mut plan, problem, [k, v])?;
    } else if kernel == AttentionKernel::FlashWgmma {
        let size = problem.key_size;
        let kernel = instance!(flash_wgmma, size, [64, 128]);
        // SAFETY: as for `flash-mma`.
        unsafe {
            plan.launch(
                kernel,
                flash_config(&problem, flash_wgmma::shared_bytes(size)),
                (problem, k, v),
            )
        };
    } else {
        launch(&mut plan, kernel, problem, [k, v]);
    }
    if !is_f16 && kernel != AttentionKernel::Plain {
        let config = plain_config(&problem).overlapping();
        // SAFETY: as for the kernel before, whose output it reads.
        unsafe { plan.launch(plain_repair(), config, (problem, k, v)) };
    }
    plan.submit()
}

/// For `plain` and `flash-mma`, which take either source.
fn launch<S: KvSource + Parameter>(
    plan: &mut Plan<'_>,
    kernel: AttentionKernel,
    problem: Problem,
    [k, v]: [S; 2],
) {
    let size = problem.key_size;
    let (kernel, config) = if kernel == AttentionKernel::Plain {
        (plain_attention::<S>(), plain_config(&problem))
    } else {
        let kernel = instance!(flash_mma::<S>, size, [32, 64, 72, 80, 96, 128, 256]);
        (kernel, flash_config(&problem, flash::shared_bytes(size, plan.tier())))
    };
    // SAFETY: the arguments describe operands whose shapes and alignment have been checked, `problem` bounds
    // every position, and the kernel checks every index. The launch is as the kernel documents it.
    unsafe { plan.launch(kernel, config, (problem, k, v)) };
}

fn flash_config(problem: &Problem, shared_bytes: u32) -> LaunchConfig {
    let blocks = BlockRows::blocks(problem, flash::height(problem.key_size));
    LaunchConfig::new(blocks, THREADS).shared_bytes(shared_bytes).overlapping()
}

fn plain_config(problem: &Problem) -> LaunchConfig {
    let queries = problem.batches.get() * problem.heads() * problem.tokens;
    LaunchConfig::new(
        (queries.div_ceil(WARPS), problem.value_size.div_ceil(plain::COLUMNS)),
        THREADS,
    )
}

fn row_index(operands: &Operands, status: &Region) -> RowIndex<Operand<Global<i32>>> {
    let numbers = operands.rows.as_ref().map(|rows| {
        let [_, _, batch_bytes] = strides(rows);
        input(rows, [batch_bytes, 0, 0])
    });
    RowIndex {
        numbers: numbers.unwrap_or_default(),
        status: status.global_mut(),
        cache_rows: operands.k.shape[2] as u32,
    }
}

/// The bytes between rows in each dimension. Where there is only one, that is 0, which repeats it.
pub fn strides(operand: &Strided) -> [u64; 3] {
    [0, 1, 2].map(|d| if operand.shape[d] > 1 { operand.strides[d] as u64 } else { 0 })
}

fn input<T: Pod>(operand: &Strided, strides: [u64; 3]) -> Operand<Global<T>> {
    Operand { start: operand.region.global(), strides }
}

fn input_rows<T: Pod>(operand: &Strided) -> Operand<Global<T>> {
    input(operand, strides(operand))
}

fn problem(operands: &Operands) -> Problem {
    let Operands { q, v, out, mask, positions, sinks, .. } = operands;
    let [batches, heads, tokens, key_size] = q.shape.map(|extent| extent as u32);
    let [_, kv_heads, _, value_size] = v.shape.map(|extent| extent as u32);
    let (kv_batches, keys) = (operands.kv_batches() as u32, operands.keys() as u32);
    let [out_batches, out_tokens, out_heads] = strides(out);
    let out_rows =
        Operand { start: out.region.global_mut(), strides: [out_batches, out_heads, out_tokens] };
    // A position belongs to a batch and a token, and a sink to a head.
    let positions = positions.as_ref().map(|positions| {
        let [_, _, batch_bytes] = strides(positions);
        input(positions, [batch_bytes, 0, size_of::<i32>() as u64])
    });
    let sinks = sinks.as_ref().map(|sinks| input(sinks, [0, size_of::<f32>() as u64, 0]));
    Problem {
        q: F32OrF16 { bytes: input_rows(q), kind: Kind::of(q.dtype) },
        mask: mask.as_ref().map(input_rows).unwrap_or_default(),
        positions: positions.unwrap_or_default(),
        sinks: sinks.unwrap_or_default(),
        out: F32OrF16 { bytes: out_rows, kind: Kind::of(out.dtype) },
        batches: Divisor::new(batches),
        kv_heads: Divisor::new(kv_heads),
        tokens,
        keys,
        key_size,
        value_size,
        batches_per_kv_batch: Divisor::new(batches / kv_batches),
        heads_per_kv_head: Divisor::new(heads / kv_heads),
        mask_batches: Divisor::new(mask.as_ref().map_or(1, |mask| mask.shape[0] as u32)),
        mask_heads: Divisor::new(mask.as_ref().map_or(1, |mask| mask.shape[1] as u32)),
        first_end: keys as i32 - if operands.is_causal { tokens as i32 - 1 } else { 0 },
        scale: operands.scale * LOG2_E,
        soft_cap: operands.soft_cap * LOG2_E,
        max_bias: operands.max_bias,
    }
}
