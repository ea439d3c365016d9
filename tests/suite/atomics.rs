//! Known values for `simt`'s atomics, votes and scans.

use std::fmt::Debug;
use std::ops::{BitAnd, BitOr, BitXor};

use anyhow::Result;
use qgemm::Device;
use simt::{Integer, LaunchConfig};
use test_kernels::atomics::{self as kernels, CELLS};

crate::cases! {
    Kernels: atomics_of_every_type, votes_and_scans, a_count_through_shared_memory;
}

fn atomics_of_every_type(device: &Device) -> Result<()> {
    // Two bits are common to all, so that `and` has something to leave. Sums wrap, and half are negative.
    let bits = |i: u64| (i + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) & !0x10 | 0x1_0000_0001;
    check_atomics(device, |i| bits(i) as u32, u32::wrapping_add)?;
    check_atomics(device, |i| bits(i) as i32, i32::wrapping_add)?;
    check_atomics(device, bits, u64::wrapping_add)?;
    check_atomics(device, |i| bits(i) as i64, i64::wrapping_add)
}

fn check_atomics<T>(device: &Device, value: impl Fn(u64) -> T, add: fn(T, T) -> T) -> Result<()>
where
    T: Integer + Debug + Send + Sync + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
{
    let (device, zero) = (device.as_ref(), T::zeroed());
    for (blocks, in_shared) in [(9, 0), (1, 1)] {
        let values = Vec::from_iter((0..96 * u64::from(blocks)).map(&value));
        let mut first = [value(u64::MAX - 1); CELLS];
        first[7] = zero;
        let (input, mut cells) = (device.upload(&values)?, device.upload(&first)?);
        let mut found = device.zeros(values.len())?;
        let arguments = (input.global(), cells.global_mut(), found.global_mut(), in_shared);
        // SAFETY: each thread has a value and a result, and the simulator's runs show the kernel sound.
        unsafe {
            device.launch(kernels::every_atomic(), LaunchConfig::new(blocks, 96), arguments)
        }?;
        let (cells, found) = (cells.to_vec()?, found.to_vec()?);

        let combinations = [add, T::min, T::max, T::bitand, T::bitor, T::bitxor];
        assert_eq!(
            cells[..6],
            combinations.map(|combine| values.iter().copied().fold(first[0], combine))
        );
        // Each value that was exchanged in came out again, but for the one that is left.
        let mut went_in = [&values[..], &[first[6]]].concat();
        let mut came_out = Vec::from_iter(found.iter().map(|found| found[0]).chain([cells[6]]));
        went_in.sort();
        came_out.sort();
        assert_eq!(came_out, went_in);
        // One thread found the zero and left its own value, which all the others found.
        let winner = found.iter().position(|found| found[1] == zero).expect("one thread is first");
        assert_eq!(cells[7], values[winner]);
        assert_eq!(found.iter().filter(|found| found[1] == cells[7]).count(), values.len() - 1);
    }
    Ok(())
}

fn votes_and_scans(device: &Device) -> Result<()> {
    let device = device.as_ref();
    let (mut output, mut warps) = (device.zeros(64)?, device.zeros(2)?);
    let arguments = (output.global_mut(), warps.global_mut());
    // SAFETY: each thread and each warp has a result.
    unsafe { device.launch(kernels::votes_and_scans(), LaunchConfig::new(1, 64), arguments) }?;
    for (own, found) in (0..).zip(output.to_vec()?) {
        let (warp, below) = (own / 32, own / 32 * 32..own);
        let latest = (below.start..=own).rfind(|lane| lane % 8 == 3).unwrap_or(0);
        assert_eq!(found, [warp, 1 - warp, below.clone().sum::<u32>() + own, below.sum(), latest]);
    }
    assert_eq!(warps.to_vec()?, [5, 37]);
    Ok(())
}

fn a_count_through_shared_memory(device: &Device) -> Result<()> {
    let device = device.as_ref();
    let values = device.upload(&Vec::from_iter((0..1000).map(|i| (i % 7 - 2) as f32)))?;
    let mut total = device.zeros(1)?;
    let arguments = (values.global(), 1000, total.global_mut());
    // SAFETY: there are 1000 values, and one total.
    unsafe { device.launch(kernels::count_negatives(), LaunchConfig::new(4, 256), arguments) }?;
    assert_eq!(total.to_vec()?, [286]);
    Ok(())
}
