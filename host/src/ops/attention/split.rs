//! The launch of `split-kv`, and how its keys are spread over the card.

use kernels::attention::Problem;
use kernels::attention::rows::BlockRows;
use kernels::attention::source::AnyCache;
use kernels::attention::split_kv::merge::partial_floats;
use kernels::attention::split_kv::new_tokens::NewTokens;
use kernels::attention::split_kv::{
    HALF, bytes_per_warp, max_warps, other_bytes, split_kv, split_kv_wide, splits,
};
use simt::{GlobalMut, Kernel, LaunchConfig, Tier, warp};

use crate::Result;
use crate::device::Plan;

pub fn launch(
    plan: &mut Plan<'_>,
    problem: Problem,
    [k, v]: [AnyCache; 2],
    new: NewTokens,
) -> Result<()> {
    let is_wide = problem.rows_per_kv_head() > HALF && plan.tier() >= Tier::Sm80;
    let halves = if is_wide { 2 } else { 1 };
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
    let kernel = instances(size)[halves - 1];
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

/// For one half, and for both.
fn instances(size: u32) -> [Kernel<Arguments>; 2] {
    match size {
        64 => [split_kv::<64>(), split_kv_wide::<64>()],
        80 => [split_kv::<80>(), split_kv_wide::<80>()],
        96 => [split_kv::<96>(), split_kv_wide::<96>()],
        128 => [split_kv::<128>(), split_kv_wide::<128>()],
        256 => [split_kv::<256>(), split_kv_wide::<256>()],
        _ => unreachable!("the op has checked the size"),
    }
}
