//! Known values for tensor cores, and for the barriers and copies that feed them.

use anyhow::Result;
use qgemm::{Device, Tier, bf16, f16};
use simt::{Global, GlobalMut, Half2, Kernel, LaunchConfig};
use test_kernels::tensor_cores as kernels;

use crate::api::assert_refused;
use crate::primitives::{outputs, upload};

crate::cases! {
    Kernels: half_arithmetic, fragment_layouts, transposed_matrices, named_barriers, rings,
        tiles_of_a_tensor_map;
}

fn half_arithmetic(device: &Device) -> Result<()> {
    let pair = |low, high| Half2(bytemuck::cast([low, high].map(f16::from_f32)));
    let (step, float) = (2_f32.powi(-10), |value: f32| Half2(value.to_bits()));
    let inputs = [
        [pair(1.5, -0.0), pair(2.0, 3.0), pair(0.25, -1.0)],
        // Both products are ties, which only the tiny addend breaks.
        [pair(1.0 + step, 1.0 + 3.0 * step), pair(1536.0, 1536.0), pair(-6e-8, 6e-8)],
        [float(2049.0), float(-1e6), Half2(0)],
    ];
    let (input, config) = (upload(device, &inputs)?, LaunchConfig::new(1, 3));
    let found =
        outputs(device, 3, kernels::half_arithmetic(), config, |output| (input.global(), output))?;
    assert_eq!(
        found[0][..4],
        [pair(3.5, 3.0), pair(-0.5, -3.0), pair(3.0, -0.0), pair(3.25, -1.0)]
    );
    assert_eq!(found[1][2..4], [pair(1538.0, 1540.0), pair(1537.0, 1541.0)]);
    assert_eq!(found[2][4], pair(2048.0, f32::NEG_INFINITY));
    Ok(())
}

/// Small integers make every product exact, and unrelated ones show any value that is out of place.
fn fragment_layouts(device: &Device) -> Result<()> {
    let integers = |count: usize, seed: usize| -> Vec<f32> {
        (0..count).map(|i| ((i * i + seed * i) % 61) as f32 - 30.0).collect()
    };
    let check = |kernel: Kernel<(Global<f32>, Global<f32>, GlobalMut<f32>)>,
                 rows: usize,
                 tier: Tier|
     -> Result<()> {
        let (a, b) = (integers(64 * 64, 3), integers(rows * 64, 7));
        let mut stored = b.clone();
        if kernel.name().ends_with("transposed") {
            stored = (0..b.len()).map(|i| b[i / 4096 * 4096 + i % 64 * 64 + i / 64 % 64]).collect();
        }
        let (a_there, b_there) = (upload(device, &a)?, upload(device, &stored)?);
        let config = LaunchConfig::new(1, 128).shared_bytes(128 * rows as u32);
        let found =
            outputs(device, 64 * rows, kernel, config, |c| (a_there.global(), b_there.global(), c));
        if device.info().tier < Some(tier) {
            assert!(found.unwrap_err().to_string().contains(&format!("needs {tier}")));
            return Ok(());
        }
        let dot = |a: &[f32], b: &[f32]| 1.0 + a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let expected: Vec<_> =
            a.chunks(64).flat_map(|a| b.chunks(64).map(move |b| dot(a, b))).collect();
        assert!(found? == expected, "{}", kernel.name());
        Ok(())
    };
    check(kernels::mma_f16(), 16, Tier::Sm75)?;
    check(kernels::mma_bf16(), 16, Tier::Sm80)?;
    check(kernels::mma_tf32(), 16, Tier::Sm80)?;
    check(kernels::wgmma::<f16, 1>(), 8, Tier::Sm90a)?;
    check(kernels::wgmma::<bf16, 4>(), 32, Tier::Sm90a)?;
    check(kernels::wgmma_transposed(), 128, Tier::Sm90a)?;
    check(kernels::mma_on_tiles(), 16, Tier::Sm75)?;
    check(kernels::pipelined_wgmma(), 128, Tier::Sm90a)?;
    check(kernels::pipelined_wgmma_transposed(), 128, Tier::Sm90a)?;
    check(kernels::overlapped_wgmmas(), 32, Tier::Sm90a)?;
    check(kernels::wgmma::<f16, 12>(), 96, Tier::Sm90a)?;
    check(kernels::wgmma::<f16, 32>(), 256, Tier::Sm90a)
}

fn transposed_matrices(device: &Device) -> Result<()> {
    let config = LaunchConfig::new(1, 32);
    let found = outputs(device, 32, kernels::transposed_matrices(), config, |output| (output,))?;
    for (lane, words) in (0..).zip(found) {
        let first = 16 * (lane % 4) + lane / 4;
        assert_eq!(words, [0, 64, 128, 192].map(|m| (m + first) | (m + first + 8) << 16));
    }
    Ok(())
}

fn named_barriers(device: &Device) -> Result<()> {
    let found =
        outputs(device, 5 * 32, kernels::relay(), LaunchConfig::new(1, 96), |output| (output,))?;
    assert_eq!(found, (0..5 * 32).map(|i| 100 * (i / 32) + 31 - i % 32).collect::<Vec<_>>());
    Ok(())
}

fn rings(device: &Device) -> Result<()> {
    const TILES: u32 = 20;
    let input = upload(device, &(0..256 * TILES).map(|i| i * i).collect::<Vec<_>>())?;
    let config = LaunchConfig::new(1, 384).shared_bytes(3 * 1024);
    let found = outputs(device, 256, kernels::stream_through_a_ring(), config, |output| {
        (input.global(), output, TILES)
    });
    if device.info().tier < Some(Tier::Sm90a) {
        assert!(found.unwrap_err().to_string().contains("needs sm_90a"));
    } else {
        let sum = |own: u32| (0..TILES).map(|tile| (256 * tile + 255 - own).pow(2)).sum::<u32>();
        assert_eq!(found?, (0..256).map(sum).collect::<Vec<_>>());
    }
    Ok(())
}

fn tiles_of_a_tensor_map(device: &Device) -> Result<()> {
    let numbered: Vec<_> = (1..=21 * 104).map(f16::from_bits).collect();
    let matrix = device.upload(&numbered, &[21, 104])?.narrow(1, 8..99)?;
    if device.info().tier < Some(Tier::Sm90a) {
        assert_refused(device.tensor_map(&matrix, 16), "needs sm_90a");
        return Ok(());
    }
    // The kernel's one barrier stands between two equal tests, where an optimizer may be tempted to copy it.
    if let Ok(ptx) = kernels::fetch_tile().ptx(Tier::Sm90a) {
        assert_eq!(ptx.matches("bar.sync").count(), 1);
    }
    assert_refused(device.tensor_map(&matrix.narrow(1, 1..9)?, 16), "aligned to 16 bytes");
    assert_refused(device.tensor_map(&matrix.narrow(0, 0..0)?, 16), "shape [0, 91]");
    assert_refused(device.tensor_map(&matrix, 257), "1 to 256 rows");
    // A launch has its own copy of the descriptor, which neither its map's end nor other maps may disturb.
    let map = device.tensor_map(&matrix, 16)?.global();
    (1..=256).try_for_each(|rows| device.tensor_map(&matrix.narrow(0, 1..2)?, rows).map(drop))?;

    // A tile inside the matrix, and one that hangs over both its edges.
    for corner @ [first_row, first_column] in [[2, 8], [11, 64]] {
        let config = LaunchConfig::new(1, 128).shared_bytes(16 * 128);
        let found =
            outputs(device, 128, kernels::fetch_tile(), config, |output| (map, corner, output))?;
        for (index, &found) in (0..).zip(found.as_flattened()) {
            let (row, place) = (index / 64, index % 64);
            let (row, column) = (first_row + row, first_column + (place ^ (row % 8 * 8)));
            let expected = if row < 21 && column < 91 { 1 + row * 104 + 8 + column } else { 0 };
            assert_eq!(u32::from(found), expected, "row {row}, column {column}");
        }
    }
    Ok(())
}
