//! The crate as a user's program sees it, on the simulator. The workspace's suite runs it on GPUs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};
use launch::{Buffer, Device, DeviceSpec, Error, Profiler, Result};
use simt::{Global, GlobalMut, LaunchConfig, Parameter, TensorMap, kernel, shared_array, thread};

static PTX: simt::Ptx = simt::generated::ptx(&[], &[], "these tests have none");

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Particle {
    position: f32,
    steps: [u16; 2],
}

#[kernel]
fn advance(before: Global<Particle>, after: GlobalMut<Particle>) {
    let Particle { position, steps } = before.load(thread::index_1d());
    after.store(thread::index_1d(), Particle { position: position + 0.5, steps });
}

#[kernel]
fn count_threads(total: GlobalMut<u32>) {
    let in_block = shared_array::<u32, 1>();
    if thread::thread_idx_x() == 0 {
        in_block.store(0_u32, 0);
    }
    thread::sync_threads();
    in_block.atomic_add(0_u32, 1); // <the tally>
    thread::sync_threads();
    if thread::thread_idx_x() == 0 {
        total.atomic_add(0_u32, in_block.load(0_u32));
    }
}

fn simulator() -> Result<Device> {
    Device::open(DeviceSpec::Sim)
}

/// The particles' first buffer is dropped before the kernel runs, if this is recorded.
fn advanced(device: &Device, particles: &[Particle]) -> Result<Buffer<Particle>> {
    let (before, mut after) = (device.upload(particles)?, device.zeros(particles.len())?);
    let config = LaunchConfig::new(1, particles.len() as u32);
    // SAFETY: each thread has an element of both buffers.
    unsafe { device.launch(advance(), config, (before.global(), after.global_mut())) }?;
    Ok(after)
}

fn count(device: &Device) -> Result<()> {
    let mut total = device.zeros(1)?;
    // SAFETY: the kernel updates one element.
    unsafe { device.launch(count_threads(), LaunchConfig::new(5, 32), (total.global_mut(),)) }
}

#[test]
fn buffers_hold_any_plain_data_and_outlive_a_capture() -> Result<()> {
    let [before, after] = [1.0, 1.5].map(|position| [Particle { position, steps: [2, 3] }; 40]);
    let (device, mut result) = (simulator()?, None);
    assert_eq!(advanced(&device, &before)?.to_vec()?, after);

    let graph = device.capture(|device| advanced(device, &before).map(|new| result = Some(new)))?;
    // These would take the place of a buffer that had been freed.
    let _others = [(); 8].map(|()| device.upload(&[Particle::zeroed(); 40]));
    let result = result.expect("the capture has run");
    assert_eq!(graph.launches()?[0].0.name(), "advance");
    assert_eq!(result.to_vec()?, [Particle::zeroed(); 40]);
    graph.launch()?;
    assert_eq!(result.to_vec()?, after);
    Ok(())
}

#[test]
fn misuse_of_memory_is_an_error() -> Result<()> {
    let (device, other) = (simulator()?, simulator()?);
    let mut buffer = device.upload(&[1_u64, 2])?;
    assert!(matches!(buffer.write(&[1]), Err(Error::Shape(_))));
    assert!(matches!(other.queue().fill(buffer.region(), 0), Err(Error::Invalid(_))));
    assert!(matches!(device.zeros::<u64>(usize::MAX / 4), Err(Error::OutOfMemory { .. })));
    assert!(matches!(device.tensor_map(buffer.region(), [2, 8], 16, 8), Err(Error::Shape(_))));
    assert_eq!(buffer.to_vec()?, [1, 2]);
    Ok(())
}

#[test]
fn a_launch_takes_eight_tensor_maps() -> Result<()> {
    #[derive(Clone, Copy, Parameter)]
    #[repr(C)]
    struct Four(TensorMap, TensorMap, TensorMap, TensorMap);
    #[kernel]
    fn ignore(_first: Four, _second: Four, _last: TensorMap) {}

    let device = Device::open_with_tier(DeviceSpec::Sim, simt::Tier::Sm90a)?;
    let matrix = device.zeros::<u16>(64)?;
    let map = device.tensor_map(matrix.region(), [1, 64], 128, 1)?.global();
    let four = Four(map, map, map, map);
    // SAFETY: the kernel does nothing.
    let launch =
        |last| unsafe { device.launch(ignore(), LaunchConfig::new(1, 1), (four, four, last)) };
    launch(TensorMap::default())?;
    assert!(launch(map).is_err_and(|error| error.to_string().contains("9 tensor maps")));
    Ok(())
}

#[test]
fn a_profile_has_the_counts_the_source_and_its_progress() -> Result<()> {
    let ended = Arc::new(AtomicU64::new(0));
    let watched = ended.clone();
    let profiler = Profiler::new("a <count>").on_progress(move |ended, blocks| {
        assert_eq!(blocks, 5);
        watched.fetch_max(ended, Ordering::Relaxed);
    });
    let report = profiler.run(&simulator()?, count)?;
    assert_eq!(ended.load(Ordering::Relaxed), 5);

    // In each of five warps, 32 lanes take turns at one word.
    let text = report.to_string();
    let row = text.lines().find(|row| row.contains("shared atomic")).expect("it has such a row");
    assert_eq!(Vec::from_iter(row.split_whitespace().skip(3)), ["5", "160", "155", "0%"]);
    let page = report.page();
    assert!(page.contains("<h1>a &lt;count&gt;</h1>") && page.contains("// &lt;the tally&gt;"));
    assert_eq!(report.microseconds(), None);
    assert!(report.ptx().is_err_and(|error| error.to_string().contains("these tests have none")));
    Ok(())
}
