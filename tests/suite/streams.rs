//! Two streams of one device, which is how several GPUs work together too.

use anyhow::{Result, ensure};
use qgemm::{DType, Device, DeviceSpec};

crate::cases! {
    Everywhere: a_copy_keeps_its_place_in_both_streams, a_copy_checks_its_sides, an_event_ends_copies_that_were_only_started;
}

fn another_stream(device: &Device) -> Result<Device> {
    let info = device.info();
    Ok(match info.tier {
        Some(tier) => Device::open_with_tier(info.spec, tier)?,
        None => Device::open(DeviceSpec::Cpu)?,
    })
}

/// The two take turns to add one, and each spoils its own tensor as soon as it has handed that over.
fn a_copy_keeps_its_place_in_both_streams(device: &Device) -> Result<()> {
    let (count, turns) = if crate::is_fast(device) { (1 << 24, 40) } else { (256, 4) };
    let devices = [device.clone(), another_stream(device)?];
    let mut tensors =
        [devices[0].zeros(DType::F32, &[count])?, devices[1].zeros(DType::F32, &[count])?];
    for turn in 0..turns {
        let (device, [ours, theirs]) = (&devices[turn % 2], &mut tensors);
        device.scale(&ours.clone(), 1.0, 1.0, ours)?;
        theirs.copy_bytes_from(ours)?;
        device.scale(&ours.clone(), 0.0, -1.0, ours)?;
        tensors.reverse();
    }
    ensure!(tensors[0].to_vec::<f32>()?.iter().all(|&value| value == turns as f32));
    Ok(())
}

fn a_copy_checks_its_sides(device: &Device) -> Result<()> {
    let (source, other) = (device.zeros(DType::F32, &[4, 4])?, another_stream(device)?);
    ensure!(other.zeros(DType::F32, &[15])?.copy_bytes_from(&source).is_err());
    ensure!(other.zeros(DType::F32, &[4, 4])?.copy_bytes_from(&source.transpose(0, 1)?).is_err());
    ensure!(source.clone().copy_bytes_from(&source).is_err());
    Ok(())
}

fn an_event_ends_copies_that_were_only_started(device: &Device) -> Result<()> {
    let (given, mut found) = ([1, 2, 3, 4], [0; 4]);
    let mut tensor = device.zeros(DType::I8, &[4])?;
    // SAFETY: nothing touches either array until the event is reached.
    unsafe { tensor.start_write(&given).and(tensor.start_read(&mut found)) }?;
    device.as_ref().mark()?.synchronize()?;
    ensure!(found == given);
    Ok(())
}
