//! The launch of `flash-pingpong`, which reads the cache by TMA.

use kernels::attention::Problem;
use kernels::attention::flash_pingpong::schedule::RowSchedule;
use kernels::attention::flash_pingpong::{flash_pingpong, shared_bytes, threads, tile_keys};
use simt::LaunchConfig;

use crate::Result;
use crate::device::Plan;
use crate::tensor::Strided;

pub fn launch(plan: &mut Plan<'_>, problem: Problem, caches: [&Strided; 2]) -> Result<()> {
    let size = problem.key_size;
    let [k, v] = caches.map(|cache| {
        let [batches, heads, rows, _] = cache.strides;
        let device: &launch::Device = plan.device.as_ref();
        device.tensor_map_of_batch(
            &cache.region,
            cache.shape,
            [batches, heads, rows],
            tile_keys(size),
        )
    });
    let schedule = RowSchedule::new(&problem, plan.counters(1)?.global_mut());
    let config =
        LaunchConfig::new(schedule.items.min(plan.device.multiprocessors()), threads(size));
    let kernel = instance!(flash_pingpong, size, [64, 128, 256]);
    let arguments = (problem, k?.global(), v?.global(), schedule);
    // SAFETY: the arguments describe operands whose shapes and alignment have been checked, `problem` bounds every
    // position, and the launch is as the kernel documents it.
    unsafe {
        plan.launch(kernel, config.shared_bytes(shared_bytes(size)).overlapping(), arguments)
    };
    Ok(())
}
