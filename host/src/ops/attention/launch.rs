//! Planning and launching the kernel of an attention.

use std::f32::consts::LOG2_E;

use kernels::attention::flash::{self, Mma, flash_mma};
use kernels::attention::flash_wgmma::{Wgmma, flash_wgmma};
use kernels::attention::plain::{self, plain_attention};
use kernels::attention::rows::{BAND, BlockRows};
use kernels::attention::split_kv::{partial_floats, split_kv, tile_keys};
use kernels::attention::{Operand, Problem, THREADS, WARPS, walk};
use simt::{Global, GlobalMut, Kernel, LaunchConfig, Tier};

use super::{AttentionKernel, Operands, choice};
use crate::device::{Queue, Region};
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

/// All that was decided for one attention. It keeps the operands alive.
pub struct Plan {
    operands: Operands,
    config: LaunchConfig,
    work: Work,
}

enum Work {
    Whole(Kernel<(Problem,)>),
    Split {
        kernel: Kernel<(Problem, GlobalMut<f32>, GlobalMut<u32>)>,
        partials: Region,
        counters: Region,
    },
}

impl Plan {
    /// For an output that isn't empty, and a kernel that can take the operands.
    pub fn new(device: &Device, kernel: AttentionKernel, operands: Operands) -> Result<Self> {
        let (problem, tier) = (problem(&operands), device.info().tier.unwrap_or(Tier::Sm75));
        let size = problem.key_size;
        let flash_config = |shared_bytes| {
            let config =
                LaunchConfig::new(BlockRows::blocks(&problem, flash::height(size)), THREADS);
            config.shared_bytes(shared_bytes).overlapping()
        };
        let (work, config) = match kernel {
            AttentionKernel::Plain => {
                let queries = problem.batches * problem.heads() * problem.tokens;
                let grid = (queries.div_ceil(WARPS), problem.value_size.div_ceil(plain::COLUMNS));
                (Work::Whole(plain_attention()), LaunchConfig::new(grid, THREADS))
            }
            AttentionKernel::FlashMma => (
                Work::Whole(instance!(flash_mma, size, [64, 80, 96, 128, 256])),
                flash_config(flash::shared_bytes::<Mma>(size, tier)),
            ),
            AttentionKernel::FlashWgmma => (
                Work::Whole(instance!(flash_wgmma, size, [64, 128])),
                flash_config(flash::shared_bytes::<Wgmma>(size, tier)),
            ),
            AttentionKernel::SplitKv => {
                let bands = BlockRows::blocks(&problem, BAND);
                let splits = choice::splits(&problem, device.multiprocessors());
                let merges = if splits > 1 { bands as usize } else { 0 };
                let floats = merges * (splits * partial_floats(size)) as usize;
                let [partials] = device.scratch([floats * size_of::<f32>()])?;
                let kernel = instance!(split_kv, size, [64, 80, 96, 128, 256]);
                let work = Work::Split { kernel, partials, counters: device.counters(merges)? };
                let config = LaunchConfig::new((bands, splits), THREADS);
                (
                    work,
                    config
                        .shared_bytes(walk::shared_bytes(size, tile_keys(size), tier))
                        .overlapping(),
                )
            }
        };
        Ok(Self { operands, config, work })
    }

    pub fn launch(&self, queue: &mut Queue) -> Result<()> {
        let (problem, config) = (problem(&self.operands), self.config);
        // SAFETY: `problem` describes operands whose shapes and alignment have been checked, and it
        // bounds every position. The launch and its scratch memory are as the kernel documents them.
        unsafe {
            match &self.work {
                Work::Whole(kernel) => queue.launch(*kernel, config, (problem,)),
                Work::Split { kernel, partials, counters } => {
                    let arguments = (problem, partials.global_mut(), counters.global_mut());
                    queue.launch(*kernel, config, arguments)
                }
            }
        }
    }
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
