//! Known values for tensor cores, and for the barriers and copies that feed them.

use anyhow::Result;
use qgemm::{Device, Tier, bf16, f16};
use simt::{Global, GlobalMut, Half2, Kernel, LaunchConfig};
use test_kernels::tensor_cores as kernels;

use crate::primitives::{outputs, upload};

crate::cases! {
    Kernels: half_arithmetic, fragment_layouts, named_barriers, rings;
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
        let (a_there, b_there) = (upload(device, &a)?, upload(device, &b)?);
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
    check(kernels::wgmma::<f16, 1>(), 8, Tier::Sm90a)?;
    check(kernels::wgmma::<bf16, 4>(), 32, Tier::Sm90a)?;
    check(kernels::wgmma::<f16, 12>(), 96, Tier::Sm90a)?;
    check(kernels::wgmma::<f16, 32>(), 256, Tier::Sm90a)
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
