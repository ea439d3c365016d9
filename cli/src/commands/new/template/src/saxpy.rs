//! `a · x + y`: the launch of its kernel, its reference, and the test that holds them together.

use anyhow::{Result, ensure};
use launch::{Buffer, Device};
use rayon::prelude::*;
use simt::LaunchConfig;

/// Starts the kernel. Reading the buffer that it returns waits for the result.
pub fn launch(device: &Device, a: f32, x: &[f32], y: &[f32]) -> Result<Buffer<f32>> {
    ensure!(x.len() == y.len(), "x and y must be equally long");
    let count = u32::try_from(x.len())?;
    let (x, mut y) = (device.upload(x)?, device.upload(y)?);
    // A grid can't be empty.
    let config = LaunchConfig::new(count.div_ceil(kernels::THREADS).max(1), kernels::THREADS);
    let arguments = (a, x.global(), y.global_mut(), count);
    // SAFETY: both buffers are this device's and have `count` elements, and the kernel passes on
    // the simulator, which checks each access.
    unsafe { device.launch(kernels::saxpy(), config, arguments) }?;
    Ok(y)
}

/// What the answer should be.
pub fn reference(a: f32, x: &[f32], y: &[f32]) -> Vec<f32> {
    let pairs = x.par_iter().zip(y);
    pairs.map(|(&x, &y)| a.mul_add(x, y)).collect()
}

/// Inputs in which no two neighbours are equal, since zeros would hide a wrong index.
pub fn inputs(count: usize) -> [Vec<f32>; 2] {
    [f32::sin, f32::cos].map(|wave| (0..count).map(|i| wave(i as f32)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_agrees_with_the_reference() -> Result<()> {
        for device in Device::simulator_and_gpu(&kernels::PTX)? {
            for count in [0, 1, 256, 1000] {
                let [x, y] = inputs(count);
                let found = launch(&device, 2.5, &x, &y)?.to_vec()?;
                assert_eq!(found, reference(2.5, &x, &y), "on {}", device.info());
            }
            println!("it passes on {}", device.info());
        }
        Ok(())
    }
}
