//! The launches for one product: what prepares its activations, the kernel, and what finishes its sums.

use compat::{DType, f16};
use kernels::matmul::epilogue::finish;
use kernels::matmul::prologue::arrange;
use simt::{Global, LaunchConfig};

use super::kernel::Activations;
use super::operands::{Destination, Operands};
use super::{MatmulKernel, blocks, float, ladder, sgemm, staging, tensor_cores};
use crate::Result;
use crate::device::{Plan, Region};
use crate::ops::{blocks_for, quant};
use crate::tensor::Rows;

/// For operands that have outputs, and whose memory the plan keeps. `kernel` must take the weight that
/// they are a part of.
pub fn plan(plan: &mut Plan<'_>, kernel: MatmulKernel, mut operands: Operands) -> Result<()> {
    if operands.x.columns == 0 {
        return float::plan_zeros(plan, &operands);
    }
    let columns = if kernel.decodes_for_tensor_cores() {
        staging::padded_columns(&operands.w)
    } else {
        operands.w.columns
    };
    prepare_activations(plan, kernel.activations(), columns, &mut operands)?;
    if !kernel.writes_bare_sums() || operands.y.takes_bare_sums() {
        return multiply(plan, kernel, &operands);
    }

    let sums = scratch_rows(plan, DType::F32, operands.x.count, operands.w.rows)?;
    let y = std::mem::replace(&mut operands.y, Destination::bare(sums.clone()));
    multiply(plan, kernel, &operands)?;
    let config =
        LaunchConfig::new(blocks_for(sums.count * sums.columns, finish::THREADS)?, finish::THREADS);
    // SAFETY: the sums have the shape of `y`, and a thread each.
    unsafe { plan.launch(finish::finish(), config, (sums.region.global(), y.epilogue())) };
    Ok(())
}

fn multiply(plan: &mut Plan<'_>, kernel: MatmulKernel, operands: &Operands) -> Result<()> {
    use MatmulKernel as K;
    match kernel {
        K::Plain | K::GemvDp2a | K::GemvDirect | K::GemvDp4a | K::GemmDp4a => {
            blocks::plan(plan, kernel, operands)
        }
        K::GemvMma | K::GemmMma | K::GemmWgmma => tensor_cores::plan(plan, kernel, operands),
        K::Float => float::plan(plan, operands),
        K::SgemmNaive
        | K::SgemmCoalesced
        | K::SgemmTiled
        | K::SgemmStrips
        | K::SgemmRegisters
        | K::SgemmPipelined => sgemm::plan(plan, kernel, operands),
        K::SgemmSplitK => sgemm::plan_split_k(plan, operands),
        K::Step1 | K::Step2 | K::Step3 | K::Step4 | K::Step5 | K::Step6 | K::Step7 => {
            ladder::plan(plan, kernel, operands)
        }
    }
}

/// Replaces the activations with a copy of `columns` that the kernel can read, unless it can read them as they are.
pub(super) fn prepare_activations(
    plan: &mut Plan<'_>,
    wanted: Activations,
    columns: usize,
    operands: &mut Operands,
) -> Result<()> {
    let Operands { x, w, .. } = &*operands;
    let is_aligned =
        x.region.address().is_multiple_of(16) && (x.count == 1 || x.stride.is_multiple_of(16));
    let has_the_type = match (wanted, x.dtype) {
        (
            Activations::Q8_1 | Activations::AlignedF32OrQ8_1 | Activations::AlignedFloatsOrQ8_1,
            DType::Q8_1,
        ) => true,
        (Activations::Q8_1 | Activations::F32, dtype) => dtype == DType::F32,
        (Activations::AlignedF32OrQ8_1, dtype) => dtype == DType::F32 && is_aligned,
        (Activations::AlignedF16, dtype) => dtype == DType::F16 && is_aligned,
        (_, dtype) => dtype != DType::Q8_1 && is_aligned,
    };
    if !has_the_type || w.sources.is_some() || x.columns != columns {
        let dtype = if wanted == Activations::AlignedF16 { DType::F16 } else { DType::F32 };
        operands.x = arranged(plan, dtype, columns, operands)?;
    }
    if wanted == Activations::Q8_1 && operands.x.dtype == DType::F32 {
        let blocks = scratch_rows(plan, DType::Q8_1, operands.x.count, operands.x.columns)?;
        let floats = std::mem::replace(&mut operands.x, blocks.clone());
        plan.push(move |queue| quant::convert(queue, &floats, &blocks));
    }
    Ok(())
}

fn arranged(
    plan: &mut Plan<'_>,
    dtype: DType,
    columns: usize,
    operands: &Operands,
) -> Result<Rows> {
    let (x, sources) = (operands.activations(), operands.w.sources.as_ref());
    let arranged = scratch_rows(plan, dtype, operands.x.count, columns)?;
    let sources =
        sources.inspect(|sources| plan.keep(sources)).map_or_else(Global::default, Region::global);
    let blocks = blocks_for(arranged.count * columns.div_ceil(arrange::THREADS as usize), 1)?;
    let config = LaunchConfig::new(blocks, arrange::THREADS).overlapping();
    // SAFETY: the copy has the kernel's type, and if there are sources, there is one for each of its columns.
    unsafe {
        if dtype == DType::F16 {
            plan.launch(arrange::arrange::<f16>(), config, (x, sources, arranged.matrix_mut()));
        } else {
            plan.launch(arrange::arrange::<f32>(), config, (x, sources, arranged.matrix_mut()));
        }
    }
    Ok(arranged)
}

pub fn scratch_rows(
    plan: &mut Plan<'_>,
    dtype: DType,
    count: usize,
    columns: usize,
) -> Result<Rows> {
    let row_bytes = columns / dtype.block_values() * dtype.block_bytes();
    Ok(Rows::packed(plan.scratch(count * row_bytes)?, dtype, count, columns))
}
