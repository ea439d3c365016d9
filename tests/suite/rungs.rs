//! The course's ladders, at the edges of their tiles.

use anyhow::{Context, Result};
use qgemm::Device;
use workload::rungs::{Ladder, RUNGS, Task};

crate::cases! {
    Kernels: scales_and_transposes, sums_and_softmaxes, products_on_tensor_cores, attention, experts,
        the_check_can_fail;
}

fn check(device: &Device, ladder: Ladder, sizes: &[[usize; 3]]) -> Result<()> {
    let device = device.as_ref();
    for &size in sizes {
        let mut task = Task::new(device, ladder, size.into())?;
        let rungs = RUNGS.iter().filter(|rung| rung.ladder == ladder);
        for rung in rungs.filter(|rung| Some(rung.tier) <= device.info().tier) {
            task.poison()?;
            let outcome = task.launch(device, rung).and_then(|()| task.check());
            outcome.with_context(|| format!("{} on {size:?}", rung.name))?;
        }
    }
    Ok(())
}

fn scales_and_transposes(device: &Device) -> Result<()> {
    check(device, Ladder::Scale, &[[1, 2, 2048]])?;
    check(device, Ladder::Transpose, &[[1, 64, 96]])
}

fn sums_and_softmaxes(device: &Device) -> Result<()> {
    let sizes = [[1, 3, 1], [1, 2, 257], [1, 1, 4096]];
    check(device, Ladder::Sum, &sizes)?;
    check(device, Ladder::Softmax, &sizes)
}

/// One step, and enough to go round the stages twice. The simulator's persistent blocks get two tiles each.
fn products_on_tensor_cores(device: &Device) -> Result<()> {
    check(device, Ladder::Hgemm, &[[129, 130, 64], [17, 9, 448]])
}

fn attention(device: &Device) -> Result<()> {
    check(device, Ladder::Attention, &[[1, 1, 64], [131, 5, 64], [19, 131, 64]])
}

fn experts(device: &Device) -> Result<()> {
    check(device, Ladder::Experts, &[[1, 5, 7], [200, 3, 33], [3, 35, 8]])
}

fn the_check_can_fail(device: &Device) -> Result<()> {
    let mut task = Task::new(device.as_ref(), Ladder::Sum, [1, 3, 5].into())?;
    assert!(task.check().is_err_and(|error| error.to_string().contains("is 0, but should be")));
    task.poison()?;
    assert!(task.check().is_err_and(|error| error.to_string().contains("is NaN")));
    let refusal = Task::new(device.as_ref(), Ladder::Hgemm, [1, 1, 65].into());
    assert!(refusal.is_err_and(|error| error.to_string().contains("a multiple of 64")));
    Ok(())
}
