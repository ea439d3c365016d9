//! The `limit` suite: how fast the card can read.

use anyhow::{Result, ensure};
use bytemuck::{cast_slice, pod_collect_to_vec};
use kernels::course::read_bandwidth::{BLOCK_WORDS, THREADS, read};
use qgemm::launch::median_time;
use qgemm::simt::{LaunchConfig, warp};
use qgemm::{DType, Device};
use workload::gaussian;

use crate::report::{Measurement, Report};

/// 2 GiB: so much that neither the cache nor the start of a kernel counts.
const WORDS: usize = 1 << 29;
const CALLS: u32 = 8;

pub fn run(device: &Device, report: &mut Report) -> Result<()> {
    let values = gaussian(WORDS, 0)?;
    let words = device.upload(&values, &[WORDS])?;
    let blocks = WORDS / BLOCK_WORDS;
    let mut checksums = device.zeros(DType::I32, &[blocks, (THREADS / warp::SIZE) as usize])?;

    let (config, arguments) =
        (LaunchConfig::new(blocks as u32, THREADS), (words.global(), checksums.global_mut()));
    // SAFETY: there are words for each block and a checksum for each warp, and both outlive the graph.
    let launch = |device: &Device| unsafe { device.launch(read(), config, arguments) };
    let graph = device.capture(|device| (0..CALLS).try_for_each(|_| launch(device)))?;
    let time = median_time(|| graph.time())? / CALLS;

    let xor = |words: &[u32]| words.iter().fold(0, |checksum, word| checksum ^ word);
    ensure!(
        xor(&pod_collect_to_vec(&checksums.to_bytes()?)) == xor(cast_slice(&values)),
        "the read missed some words"
    );
    let (case, bytes) = (String::from("read"), size_of_val(&values[..]));
    report.add(Measurement {
        suite: "limit",
        series: case.clone(),
        case,
        implementation: "qgemm",
        time,
        bytes,
        flops: 0,
    })
}
