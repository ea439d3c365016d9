//! The launches of `flash-panels`: how many queries a block has, and how the values and the keys are divided.

use kernels::attention::flash_panels::merge::{merge_panels, partial_floats};
use kernels::attention::flash_panels::{TILE_KEYS, flash_panels, shared_bytes};
use kernels::attention::rows::{BlockRows, M_TILE};
use kernels::attention::source::AnyCache;
use kernels::attention::{Problem, THREADS, WARPS};
use simt::LaunchConfig;

use crate::Result;
use crate::device::Plan;

pub fn launch(plan: &mut Plan<'_>, problem: Problem, caches: [AnyCache; 2]) -> Result<()> {
    let room = plan.tier().dynamic_shared_room();
    let is_needed =
        |&m_tiles: &u32| m_tiles <= problem.rows_per_kv_head().div_ceil(M_TILE).next_power_of_two();
    let m_tiles = [WARPS, 2, 1]
        .into_iter()
        .filter(is_needed)
        .find(|m_tiles| shared_bytes(problem.key_size, m_tiles * M_TILE) <= room);
    let m_tiles = m_tiles.expect("one M tile fits on every card");
    let along_z = |columns: u32| problem.value_size.div_ceil(columns * WARPS / m_tiles);
    let launch_with =
        if along_z(192) < along_z(128) { launch_with::<192> } else { launch_with::<128> };
    launch_with(plan, problem, caches, m_tiles * M_TILE)
}

fn launch_with<const COLUMNS: u32>(
    plan: &mut Plan<'_>,
    problem: Problem,
    [k, v]: [AnyCache; 2],
    height: u32,
) -> Result<()> {
    const BLOCKS_AT_ONCE: u32 = 2;
    let (blocks, slices) =
        (BlockRows::blocks(&problem, height), problem.value_size.div_ceil(COLUMNS));
    let along_z = slices.div_ceil(WARPS * M_TILE / height);
    let that_fill_the_card = BLOCKS_AT_ONCE * plan.device.multiprocessors() / blocks / along_z;
    let splits = problem.keys.div_ceil(TILE_KEYS).min(that_fill_the_card).max(1);

    let parts = if splits > 1 { blocks * slices * splits } else { 0 };
    let partials = plan
        .scratch((parts * partial_floats(COLUMNS, height)) as usize * size_of::<f32>())?
        .global_mut();
    let config = LaunchConfig::new((blocks, splits, along_z), THREADS)
        .shared_bytes(shared_bytes(problem.key_size, height));
    // SAFETY: the arguments describe operands whose shapes and alignment have been checked, `problem` bounds every
    // position, and the kernel checks every index. The launches and the scratch memory are as the kernels document them.
    unsafe {
        plan.launch(
            flash_panels::<COLUMNS>(),
            config.overlapping(),
            (problem, k, v, height, partials),
        );
        if splits > 1 {
            let config = LaunchConfig::new((blocks, height, slices), COLUMNS / 2).overlapping();
            plan.launch(merge_panels::<COLUMNS>(), config, (problem, height, partials, splits));
        }
    }
    Ok(())
}
