//! The launch of `split-kv`, and how its keys are spread over the card.

use kernels::attention::Problem;
use kernels::attention::rows::BlockRows;
use kernels::attention::source::AnyCache;
use kernels::attention::split_kv::merge::partial_floats;
use kernels::attention::split_kv::new_tokens::NewTokens;
use kernels::attention::split_kv::{
    HALF, bytes_per_warp, max_warps, other_bytes, split_kv, splits,
};
use simt::{GlobalMut, Kernel, LaunchConfig, warp};

use crate::Result;
use crate::device::Plan;

pub fn launch(
    plan: &mut Plan<'_>,
    problem: Problem,
    [k, v]: [AnyCache; 2],
    new: NewTokens,
) -> Result<()> {
    let halves = if problem.rows_per_kv_head() <= HALF { 1 } else { 2 };
    let (size, m_tiles) = (problem.key_size, BlockRows::blocks(&problem, halves as u32 * HALF));
    let multiprocessors = plan.device.multiprocessors();
    let other_bytes = other_bytes(size, new.count);
    // With more blocks than run at once, two smaller ones can hide each other's beginnings and ends.
    let side_by_side = if m_tiles > multiprocessors { 2 } else { 1 };
    let that_fit = (plan.tier().max_shared_bytes() - other_bytes) / bytes_per_warp(size);
    let warps = that_fit.min(max_warps(size, halves) / side_by_side);
    let splits = splits(problem.keys, (multiprocessors / m_tiles).max(1));

    let merges = if splits > 1 { m_tiles as usize } else { 0 };
    let floats = merges * (splits * partial_floats(size, halves)) as usize;
    let (partials, counters) = (plan.scratch(floats * size_of::<f32>())?, plan.counters(merges)?);
    let kernel = if halves == 1 { instance::<1>(size) } else { instance::<2>(size) };
    let config = LaunchConfig::new((m_tiles, splits), warps * warp::SIZE)
        .shared_bytes(warps * bytes_per_warp(size) + other_bytes)
        .overlapping();
    let arguments = (problem, k, v, new, partials.global_mut(), counters.global_mut());
    // SAFETY: the arguments describe operands whose shapes and alignment have been checked, `problem` bounds every
    // position, and the kernel checks every index. The launch and the scratch memory are as it documents them.
    unsafe { plan.launch(kernel, config, arguments) };
    Ok(())
}

type Arguments = (Problem, AnyCache, AnyCache, NewTokens, GlobalMut<f32>, GlobalMut<u32>);

fn instance<const HALVES: usize>(size: u32) -> Kernel<Arguments> {
    match size {
        64 => split_kv::<64, HALVES>(),
        80 => split_kv::<80, HALVES>(),
        96 => split_kv::<96, HALVES>(),
        128 => split_kv::<128, HALVES>(),
        256 => split_kv::<256, HALVES>(),
        _ => unreachable!("the op has checked the size"),
    }
}
