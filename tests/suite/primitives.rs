//! Known values for each of `simt`'s primitives.

use std::env;
use std::process::Command;

use anyhow::Result;
use approx::assert_relative_eq;
use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use qgemm::{DType, Device, Tensor, Tier};
use simt::{Global, GlobalMut, Kernel, LaunchConfig};
use test_kernels::{primitives as kernels, printing::greet};

crate::cases! {
    Kernels: coordinates, exchanges, clusters, arithmetic, approximate_functions, careful_functions, narrowing, last_block_to_arrive,
        accesses_of_every_width, shared_arrays_are_apart,
        asynchronous_copies, overlapping_launches, tier, printing, sines_of_large_angles;
}

pub fn upload<T: Pod>(device: &Device, data: &[T]) -> Result<Tensor> {
    let mut tensor = device.zeros(DType::I8, &[size_of_val(data)])?;
    tensor.write_bytes(cast_slice(data))?;
    Ok(tensor)
}

/// The `count` outputs of a kernel, which start out poisoned.
pub fn outputs<T: Pod, A: simt::Arguments>(
    device: &Device,
    count: usize,
    kernel: Kernel<A>,
    config: LaunchConfig,
    arguments: impl FnOnce(GlobalMut<T>) -> A,
) -> Result<Vec<T>> {
    let mut output = upload(device, &vec![0xA5_u8; count * size_of::<T>()])?;
    // SAFETY: the tensors outlive the read below, and the simulator's runs show the kernels sound.
    unsafe { device.launch(kernel, config, arguments(output.global_mut())) }?;
    Ok(pod_collect_to_vec(&output.to_bytes()?))
}

fn coordinates(device: &Device) -> Result<()> {
    let config = LaunchConfig::new((2, 3, 4), (5, 6, 2));
    let found = outputs(device, 24 * 60, kernels::coordinates(), config, |output| (output,))?;
    for (index, found) in (0..).zip(found) {
        let (b, t) = (index / 60, index % 60);
        assert_eq!(
            found,
            [t % 5, t / 5 % 6, t / 30, b % 2, b / 2 % 3, b / 6, 5, 6, 2, 2, 3, 4, t % 32, t / 32]
        );
    }
    Ok(())
}

fn clusters(device: &Device) -> Result<()> {
    let input = upload(device, &Vec::from_iter(0..4 * 8_u32))?;
    for [width, height] in [[1, 1], [2, 1], [1, 2], [2, 2]] {
        let config = LaunchConfig::new((4, 2), 32).cluster((width, height));
        let found = outputs(device, 8 * 32, kernels::share_in_a_cluster(), config, |output| {
            (input.global(), output)
        });
        if device.info().tier < Some(Tier::Sm90a) {
            assert!(found.unwrap_err().to_string().contains("needs sm_90a"));
            continue;
        }
        for (thread, found) in (0..).zip(found?) {
            let (x, y, word) = (thread / 32 % 4, thread / 32 / 4, thread % (4 * width * height));
            let (its_x, its_y) =
                (x - x % width + word / 4 % width, y - y % height + word / 4 / width);
            let expected = [
                y % height * width + x % width,
                width * height,
                4 * (4 * its_y + its_x) + word % 4,
            ];
            assert_eq!(found, expected, "thread {thread}, in clusters of {width} by {height}");
        }
    }
    Ok(())
}

fn exchanges(device: &Device) -> Result<()> {
    let found =
        outputs(device, 64, kernels::exchanges(), LaunchConfig::new(1, 64), |output| (output,))?;
    for (own, found) in (0..).zip(found) {
        let (warp, lane, first) = (own / 32, own % 32, own / 32 * 32);
        let down = if lane < 31 { own + 1 } else { own };
        let up = if lane >= 3 { own - 3 } else { own };
        let (next, next_in_quad) = (first + (lane + 1) % 32, own / 4 * 4 + (own + 1) % 4);
        let (ballot, sum) = [(0x4924_9249, 496), (0x9249_2492, 1520)][warp as usize];
        assert_eq!(
            found,
            [
                down,
                up,
                own ^ 5,
                first,
                next,
                ballot,
                sum,
                own | 3,
                warp,
                next_in_quad,
                first + 31,
                first + 20 + own % 4
            ]
        );
    }
    Ok(())
}

fn arithmetic(device: &Device) -> Result<()> {
    let near_one = 1.0 + 2_f32.powi(-12);
    let inputs = [
        [0x80FF_027F, 0x8003_FE7F, 10],
        [0x3322_1100, 0xF766_5544, 0xF852],
        [0xFF00_FF00, 0xF0F0_F0F0, 0xCCCC_CCCC],
        [0x0001, 0, 0],
        [0xFBFF, 0, 0],
        [near_one, near_one, -1.0].map(f32::to_bits),
        [2.0, 0.0, -3.0].map(f32::to_bits),
        [2.0, 0.0, f32::NAN].map(f32::to_bits),
    ];
    let input = upload(device, &inputs)?;
    let found = outputs(device, 8, kernels::arithmetic(), LaunchConfig::new(1, 8), |output| {
        (input.global(), output)
    })?;
    assert_eq!(found[0][0].cast_signed(), 128 * 128 - 3 - 2 * 2 + 127 * 127 + 10, "dp4a");
    assert_eq!(found[0][6].cast_signed(), 639 * 127 + 32513 * 2 + 10, "dp2a_lo");
    assert_eq!(found[0][7].cast_signed(), 639 * 3 + 32513 * 128 + 10, "dp2a_hi");
    assert_eq!(found[1][1], 0xFF00_5522, "byte_perm");
    assert_eq!(found[2][2], 0xF333_F333, "lop3");
    assert_eq!(
        [found[3][3], found[4][3]].map(f32::from_bits),
        [2_f32.powi(-24), -65504.0],
        "f16_to_f32"
    );
    assert_eq!(f32::from_bits(found[5][4]), 2_f32.powi(-11) + 2_f32.powi(-24), "fma rounds once");
    assert_eq!(f32::from_bits(found[5][5]), 2_f32.powi(-11), "a · b + c rounds twice");
    let largest = [5, 6, 7].map(|row| f32::from_bits(found[row][8]));
    assert_eq!(largest, [near_one, 3.0, 2.0], "max_magnitude");
    Ok(())
}

fn careful_functions(device: &Device) -> Result<()> {
    let inputs: Vec<f32> = (0..1024).map(|i| (i as f32 / 512.0 - 0.9995).powi(3) * 9.0).collect();
    let (input, config) = (upload(device, &inputs)?, LaunchConfig::new(4, 256));
    let found = outputs(device, 1024, kernels::careful_functions(), config, |output| {
        (input.global(), output)
    })?;
    for (x, found) in inputs.into_iter().zip(found) {
        let exact =
            [f64::from(x).exp_m1(), f64::from(1.0 + x.abs()).ln(), f64::from(x).exp().ln_1p()];
        assert_relative_eq!(
            found.map(f64::from)[..],
            exact[..],
            epsilon = 0.0,
            max_relative = 2_f64.powi(-19)
        );
    }
    Ok(())
}

fn approximate_functions(device: &Device) -> Result<()> {
    let inputs: Vec<f32> = (0..1024).map(|i| (i as f32 / 512.0 - 0.9995).powi(3) * 9.0).collect();
    let (input, config) = (upload(device, &inputs)?, LaunchConfig::new(4, 256));
    let found =
        outputs(device, 1024, kernels::functions(), config, |output| (input.global(), output))?;
    for (x, found) in inputs.into_iter().map(f64::from).zip(found) {
        let [found @ .., logarithm] = found.map(f64::from);
        let sigmoid = 1.0 / (1.0 + (-x).exp());
        let exact =
            [x.exp2(), x.exp(), x.recip(), x.abs().powf(-0.5), sigmoid, x.tanh(), libm::erfc(x)];
        // An exponential magnifies the rounding of its argument, which for `erfc` is x².
        let bits = 2_f64.powi(-23) * (16.0 + x * x);
        assert_relative_eq!(found[..], exact[..], epsilon = 0.0, max_relative = bits);
        assert_relative_eq!(logarithm, x.abs().log2(), epsilon = 1e-6, max_relative = 1e-6);
    }
    Ok(())
}

fn sines_of_large_angles(device: &Device) -> Result<()> {
    let angles: Vec<f64> = (-512..512).map(|i| f64::from(i).powi(3) * 7.001).collect();
    let (input, config) = (upload(device, &angles)?, LaunchConfig::new(4, 256));
    let found = outputs(device, 1024, kernels::sines(), config, |output| (input.global(), output))?;
    for (angle, found) in angles.into_iter().zip(found) {
        assert_relative_eq!(found.map(f64::from)[..], [angle.sin(), angle.cos()], epsilon = 2e-6);
    }
    Ok(())
}

fn narrowing(device: &Device) -> Result<()> {
    let tie = |bits: i32, odd: f32| 1.0 + odd * 2_f32.powi(-bits);
    let input = upload(
        device,
        &[tie(11, 1.0), tie(11, 3.0), tie(8, 1.0), tie(8, 3.0), -65520.0, 2_f32.powi(-24)],
    )?;
    let found = outputs(device, 6, kernels::narrow(), LaunchConfig::new(1, 6), |output| {
        (input.global(), output)
    })?;
    let expected = [
        [0x3C00, 0x3F80],
        [0x3C02, 0x3F80],
        [0x3C04, 0x3F80],
        [0x3C0C, 0x3F82],
        [0xFC00, 0xC780],
        [0x0001, 0x3380],
    ];
    assert_eq!(found, expected);
    Ok(())
}

fn last_block_to_arrive(device: &Device) -> Result<()> {
    const TEAMS: u32 = 60;
    let (mut mail, mut counters) = (
        upload(device, &[0_u32; TEAMS as usize * 5 * 64])?,
        upload(device, &[0_u32; TEAMS as usize])?,
    );
    // The second launch finds the counters at zero again.
    for addend in [7, 1000] {
        let relay = kernels::Relay {
            team: 5,
            mail: mail.global_mut(),
            counters: counters.global_mut(),
            addend,
        };
        let config = LaunchConfig::new(TEAMS * 5, 64);
        let found = outputs(device, TEAMS as usize * 64, kernels::relay(), config, |output| {
            (relay, 3, output)
        })?;
        let expected = |i: u32| {
            (0..5).map(|block| 3 * ((i / 64 * 5 + block) * 64 + 63 - i % 64 + addend)).sum()
        };
        assert_eq!(found, (0..TEAMS * 64).map(expected).collect::<Vec<u32>>());
    }
    Ok(())
}

fn accesses_of_every_width(device: &Device) -> Result<()> {
    fn check<T: Pod + Send + Sync>(
        device: &Device,
        kernel: Kernel<(Global<T>, GlobalMut<T>)>,
        length: usize,
    ) -> Result<()> {
        let width = length * size_of::<T>();
        let bytes: Vec<u8> = (0..64 * width).map(|i| (i % 251) as u8).collect();
        let (input, config) =
            (upload(device, &bytes)?, LaunchConfig::new(1, 64).shared_bytes(60 << 10));
        let found =
            outputs(device, 64 * length, kernel, config, |output| (input.global(), output))?;
        assert_eq!(
            cast_slice::<T, u8>(&found),
            bytes.rchunks(width).flatten().copied().collect::<Vec<_>>(),
            "{}",
            kernel.name()
        );
        Ok(())
    }
    check(device, kernels::reverse::<u8, 1>(), 1)?;
    check(device, kernels::reverse::<u8, 4>(), 4)?;
    check(device, kernels::reverse::<u16, 1>(), 1)?;
    check(device, kernels::reverse::<u32, 2>(), 2)?;
    check(device, kernels::reverse::<u16, 8>(), 8)?;
    check(device, kernels::reverse::<u32, 8>(), 8)
}

fn shared_arrays_are_apart(device: &Device) -> Result<()> {
    let found =
        outputs(device, 64, kernels::two_arrays(), LaunchConfig::new(1, 64), |output| (output,))?;
    assert_eq!(found, (0..64).map(|own| [own, 100 + ((63 - own) ^ 1)]).collect::<Vec<_>>());
    Ok(())
}

fn asynchronous_copies(device: &Device) -> Result<()> {
    let mut vectors: Vec<_> = (0..64).map(|i| [i, i + 100, i + 200, i + 300]).collect();
    let (input, config) = (upload(device, &vectors)?, LaunchConfig::new(1, 32));
    let found =
        outputs(device, 64, kernels::copy_two_tiles(), config, |output| (input.global(), output))?;
    vectors.chunks_mut(32).for_each(<[_]>::reverse);
    assert_eq!(found, vectors);
    Ok(())
}

fn overlapping_launches(device: &Device) -> Result<()> {
    const COUNT: u32 = 2048;
    const LINKS: usize = 40;
    let mut expected: Vec<u32> = (0..COUNT).collect();
    let mut buffers = [upload(device, &expected)?, upload(device, &expected)?];
    let step = kernels::Step { factor: 3, addends: [4, 1], rotation: 700 };
    let graph = device.capture(|device| {
        (0..LINKS).try_for_each(|link| {
            let arguments =
                (buffers[link % 2].global(), buffers[1 - link % 2].global_mut(), COUNT, step);
            // SAFETY: the buffers outlive the graph, and each has a word for every thread.
            unsafe {
                device.launch(
                    kernels::link(),
                    LaunchConfig::new(COUNT / 64, 64).overlapping(),
                    arguments,
                )
            }
        })
    })?;
    graph.launch()?;
    for _ in 0..LINKS {
        expected.rotate_left(700);
        expected.iter_mut().for_each(|value| *value = value.wrapping_mul(3).wrapping_add(5));
    }
    assert_eq!(pod_collect_to_vec::<u8, u32>(&buffers[0].to_bytes()?), expected);
    Ok(())
}

fn tier(device: &Device) -> Result<()> {
    let found =
        outputs(device, 1, kernels::own_tier(), LaunchConfig::new(1, 1), |output| (output,))?;
    assert_eq!(Some(Tier::ALL[found[0] as usize]), device.info().tier);
    Ok(())
}

/// With this variable set to a device, the suite's executable only prints from a kernel.
pub const GREETING_DEVICE: &str = "QGEMM_TEST_GREETING";

pub fn greet_from(device: &Device) -> Result<()> {
    // SAFETY: the kernel touches no memory.
    unsafe { device.launch(greet(), LaunchConfig::new(1, 2), (1.5,)) }?;
    Ok(device.synchronize()?)
}

fn printing(device: &Device) -> Result<()> {
    let (spec, tier) = (device.info().spec.to_string(), device.info().tier.map_or("", Tier::name));
    let child = Command::new(env::current_exe()?)
        .env(GREETING_DEVICE, spec)
        .env("QGEMM_ARCH", tier)
        .output()?;
    let text = String::from_utf8(child.stdout)?;
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    let errors = String::from_utf8_lossy(&child.stderr);
    assert_eq!(
        lines,
        ["thread 0 holds 1.50 and [1, 2]", "thread 1 holds 1.50 and [1, 2]"],
        "{errors}"
    );
    Ok(())
}
