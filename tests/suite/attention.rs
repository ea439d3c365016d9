//! Attention, on every kernel that can take each case.

pub mod caches;
mod example;

use std::sync::PoisonError;

use anyhow::{Result, ensure};
use example::{Array, Example, Layout};
use qgemm::AttentionKernel::{
    self, FlashMma, FlashPanels, FlashPingpong, FlashWgmma, Plain, SplitKv,
};
use qgemm::{AttentionOptions, DType, Device, DeviceSpec, Tensor, Tier};

use crate::api::assert_refused;
use crate::huge::ONE_AT_A_TIME;

crate::cases! {
    Everywhere: every_head_size, unusual_heads, a_window_is_as_long_on_every_path, other_sizes_and_alignments, lengths_around_a_tile, many_tiles_and_items, nothing_at_all,
        grouped_heads_and_shared_batches, windows_of_larger_tensors, masks_that_repeat,
        a_padded_cache, alibi_soft_cap_and_sinks, any_scale, positions_from_the_device,
        one_graph_for_every_step, sums_are_f32, rows_that_see_nothing_or_one_key,
        hidden_is_below_any_score, unused_slots_may_hold_anything, nan_reaches_only_rows_that_see_it,
        numbers_past_f16, scores_that_keep_growing, the_same_bits_each_time, bad_arguments;
    Kernels: the_choice_of_kernel, kernels_that_cannot_run;
    LargeGpu: real_shapes, a_cache_past_4_gib;
}

const HIDDEN: f32 = f32::NEG_INFINITY;

fn shown_if(is_seen: bool) -> f32 {
    if is_seen { 0.0 } else { HIDDEN }
}

fn every_head_size(device: &Device) -> Result<()> {
    use DType::{F16, F32};
    for (size, q, out) in
        [(64, F32, F32), (80, F16, F32), (96, F32, F16), (128, F16, F16), (256, F32, F32)]
    {
        let mut example = Example::new([1, 2, 5], [1, 1, 70], size)?.causal();
        (example.q.dtype, example.out) = (q, out);
        example.check(device)?;
    }
    Ok(())
}

/// Gemma 4's, DeepSeek's and those of embedding models, with odd numbers of query heads on one of the cache.
fn unusual_heads(device: &Device) -> Result<()> {
    let sizes_and_ratios = [
        (512, 512, 2),
        (512, 512, 16),
        (576, 512, 20),
        (192, 128, 5),
        (256, 256, 3),
        (32, 32, 1),
        (72, 72, 1),
        (1024, 264, 1),
    ];
    for (size, value_size, heads) in sizes_and_ratios {
        for (tokens, keys) in [(1, 130), (if heads == 1 { 67 } else { 4 }, 70)] {
            let mut example = Example::new([1, heads, tokens], [1, 1, keys], size)?.causal();
            example.v = Array::gaussian(DType::F16, [1, 1, keys, value_size], 4)?;
            assert_ne!(example.upload(device, None)?.kernel()?, Some(Plain));
            example.check_tuned(device)?;
        }
    }
    // With this many sequences, each block goes through all its tiles.
    let example = Example::new([133, 1, 1], [1, 1, 200], 72)?;
    let example = example.masked([1, 1, 1], |[.., key]| shown_if(!(60..130).contains(&key)))?;
    example.with_garbage(|key| (60..130).contains(&key)).check_tuned(device)
}

/// All keys score alike, so an output is the mean of the numbers of those that are seen.
fn a_window_is_as_long_on_every_path(device: &Device) -> Result<()> {
    for tokens in [300, 1] {
        let seen = |token: usize| (token + 300 - tokens).saturating_sub(127)..=token + 300 - tokens;
        let mut example = Example::new([1, 1, tokens], [1, 1, 300], 64)?;
        example.q.values.fill(0.0);
        example.v.change(|[.., key, _], _| key as f32);
        let example = example
            .masked([1, 1, tokens], |[.., token, key]| shown_if(seen(token).contains(&key)))?;
        let means = Vec::from_iter(
            (0..tokens).map(|token| (seen(token).start() + seen(token).end()) as f32 / 2.0),
        );
        check_rows(device, &example, &means)?;
    }
    Ok(())
}

fn other_sizes_and_alignments(device: &Device) -> Result<()> {
    for (size, value_size, shift) in
        [(1, 1, 0), (40, 40, 0), (72, 131, 1), (64, 128, 0), (64, 64, 3), (0, 5, 0)]
    {
        let mut example = Example::new([1, 2, 3], [1, 1, 7], size)?.causal();
        example.v = Array::gaussian(DType::F16, [1, 1, 7, value_size], 4)?;
        Example { layout: Layout::Window(shift), ..example }.check(device)?;
    }
    Ok(())
}

fn lengths_around_a_tile(device: &Device) -> Result<()> {
    for (tokens, keys) in [(1, 1), (1, 63), (16, 64), (17, 65), (9, 4), (130, 130)] {
        Example::new([1, 1, tokens], [1, 1, keys], 64)?.causal().check_tuned(device)?;
    }
    Example::new([1, 1, 3], [1, 1, 129], 64)?.check(device)?;
    // Every row of a block of flash attention, and then one more.
    for (tokens, size) in [(129, 128), (65, 256)] {
        Example::new([1, 1, tokens], [1, 1, 20], size)?
            .check_some(device, |k| k != Plain && k != SplitKv)?;
    }
    Ok(())
}

/// The rings of `flash-pingpong` go round more than once, with masked, hidden and plain tiles in every order. And a block takes
/// several items, in sections of heads.
fn many_tiles_and_items(device: &Device) -> Result<()> {
    let check = |example: Example| example.check_some(device, |kernel| kernel == FlashPingpong);
    let is_unused = |key: usize| (256..400).contains(&key) || key == 700;
    for size in [64, 128, 256] {
        let example = Example::new([1, 3, 5], [1, 1, 1160], size)?;
        let example = example.masked([1, 1, 5], |[.., key]| shown_if(!is_unused(key)))?;
        check(example.with_garbage(is_unused).causal())?;
    }
    check(Example::new([2, 35, 130], [2, 35, 140], 64)?.causal())
}

fn nothing_at_all(device: &Device) -> Result<()> {
    let shapes = [
        ([1, 2, 3], [1, 1, 0]),
        ([1, 2, 0], [1, 1, 5]),
        ([1, 0, 3], [1, 0, 5]),
        ([0, 2, 3], [0, 1, 5]),
    ];
    for (q, cache) in shapes {
        let example = Example::new(q, cache, 64)?.causal();
        example.check(device)?;
        example.masked([1, 1, 3], |_| 0.0)?.check(device)?;
    }
    Example::new([1, 1, 2], [1, 1, 2], 0)?.check(device)
}

fn grouped_heads_and_shared_batches(device: &Device) -> Result<()> {
    // Groups of 3 and 7 straddle M tiles, and one of 20 is more than an M tile.
    let shapes = [([4, 2, 2], [2, 2, 9]), ([1, 6, 7], [1, 2, 9]), ([1, 20, 1], [1, 1, 66])];
    for (q, cache) in shapes {
        Example::new(q, cache, 64)?.causal().check(device)?;
    }
    Example::new([1, 7, 19], [1, 1, 19], 64)?.causal().check_tuned(device)
}

fn windows_of_larger_tensors(device: &Device) -> Result<()> {
    let example = Example::new([2, 4, 3], [1, 2, 72], 64)?;
    let mut example =
        example.masked([2, 2, 3], |[b, h, t, key]| shown_if((b + h + t + key) % 5 > 0))?;
    (example.layout, example.out) = (Layout::Window(8), DType::F16);
    example.check_tuned(device)
}

fn masks_that_repeat(device: &Device) -> Result<()> {
    // With an odd number of keys, most rows of the mask are not aligned.
    let bias =
        |[batch, head, token, key]: [usize; 4]| match (3 * batch + 5 * head + 7 * token + key) % 11
        {
            0 | 1 => HIDDEN,
            n => n as f32 / 4.0 - 1.0,
        };
    Example::new([4, 4, 2], [1, 1, 13], 64)?.masked([2, 2, 5], bias)?.check(device)?;
    Example::new([1, 2, 20], [1, 1, 67], 80)?.masked([1, 1, 20], bias)?.causal().check_tuned(device)
}

/// As llama.cpp has it: tiles that are hidden, partly hidden and wholly seen, in one mask.
fn a_padded_cache(device: &Device) -> Result<()> {
    for (tokens, size) in [(1, 128), (9, 64), (1, 256)] {
        let example = Example::new([1, 2, tokens], [1, 1, 512], size)?;
        let window =
            |[.., token, key]: [usize; 4]| shown_if((120 + token..200 + token).contains(&key));
        let example = example.masked([1, 1, 64], window)?;
        example.with_garbage(|key| !(120..199 + tokens).contains(&key)).check_tuned(device)?;
    }
    Ok(())
}

fn alibi_soft_cap_and_sinks(device: &Device) -> Result<()> {
    let distance = |[.., token, key]: [usize; 4]| {
        shown_if(key <= 66 + token) + key as f32 - (66 + token) as f32
    };
    let example = Example::new([1, 6, 2], [1, 1, 68], 64)?;
    let sinks = Some(vec![0.0, 3.0, -2.0, 200.0, -200.0, HIDDEN]);
    Example { soft_cap: 1.5, ..example.clone() }.check(device)?;
    Example { sinks: sinks.clone(), ..example.clone() }.check_tuned(device)?;
    let example = example.masked([1, 1, 2], distance)?;
    Example { max_bias: 8.0, soft_cap: 30.0, sinks, ..example }.check(device)
}

fn any_scale(device: &Device) -> Result<()> {
    let example = Example::new([1, 1, 4], [1, 1, 20], 64)?.causal();
    [0.0, -0.3, 1.0]
        .into_iter()
        .try_for_each(|s| Example { scale: Some(s), ..example.clone() }.check(device))
}

fn positions_from_the_device(device: &Device) -> Result<()> {
    let example = Example::new([2, 2, 3], [2, 1, 70], 64)?;
    for positions in [vec![5, 64, 0], vec![i32::MIN, -1, 63, 70, 69, i32::MAX]] {
        Example { positions: Some(positions), ..example.clone() }.check(device)?;
    }
    Ok(())
}

fn one_graph_for_every_step(device: &Device) -> Result<()> {
    let mut example = Example::new([1, 4, 1], [1, 1, 2048], 64)?.with_garbage(|key| key > 1100);
    example.positions = Some(vec![0]);
    let mut call = example.upload(device, None)?;
    let step = device.capture(|device| {
        // The second runs while the first may still be merging.
        (0..2).try_for_each(|_| {
            device.attention_with(&call.q, &call.k, &call.v, &mut call.out, &call.options)
        })
    })?;
    for position in [0, 64, 1100, 63, -1, 130] {
        example.positions = Some(vec![position]);
        call.positions.iter_mut().try_for_each(|positions| positions.write(&[position]))?;
        call.poison()?;
        step.launch()?;
        call.check(&example.expected()?)?;
    }
    Ok(())
}

/// Checks that every kernel gives `expected` in all columns, row by row.
fn check_rows(device: &Device, example: &Example, expected: &[f32]) -> Result<()> {
    for kernel in example.kernels(device) {
        let mut call = example.upload(device, kernel)?;
        call.run(device)?;
        for (row, &expected) in call.outputs()?.chunks(example.v.shape[3]).zip(expected) {
            let is_right = |&found: &f32| {
                (found - expected).abs() <= 1e-5 * expected.abs()
                    || found.is_nan() && expected.is_nan()
            };
            ensure!(row.iter().all(is_right), "{kernel:?} gives {row:?}, not {expected}");
        }
    }
    Ok(())
}

fn sums_are_f32(device: &Device) -> Result<()> {
    let mut example = Example::new([1, 1, 1], [1, 1, 4096], 64)?;
    example.q.values.fill(0.0);
    example.v.values.fill(1000.0);
    check_rows(device, &example, &[1000.0])
}

fn rows_that_see_nothing_or_one_key(device: &Device) -> Result<()> {
    let example = Example::new([1, 1, 2], [1, 1, 1024], 64)?;
    let mut example =
        example.masked([1, 1, 2], |[.., token, key]| shown_if(token == 1 && key == 1023))?;
    example.v.change(|[.., key, _], _| key as f32);
    check_rows(device, &example, &[0.0, 1023.0])?;
    let nothing = example.masked([1, 1, 2], |_| HIDDEN)?;
    check_rows(device, &Example { sinks: Some(vec![1.0]), ..nothing }, &[0.0, 0.0])
}

fn hidden_is_below_any_score(device: &Device) -> Result<()> {
    let mut example = Example::new([1, 1, 1], [1, 1, 2], 64)?;
    example.q.values.fill(-75.0);
    example.k.change(|[.., key, _], _| [100.0, 0.0][key]);
    example.v.change(|[.., key, _], _| [3.0, 7.0][key]);
    check_rows(device, &Example { positions: Some(vec![0]), ..example.clone() }, &[3.0])?;
    check_rows(device, &example.masked([1, 1, 1], |[.., key]| shown_if(key == 0))?, &[3.0])
}

fn unused_slots_may_hold_anything(device: &Device) -> Result<()> {
    let mut example = Example::new([1, 1, 1], [1, 1, 3], 64)?;
    example.k.change(|[.., key, _], k| if key == 0 { k } else { f32::NAN });
    example.v.change(|[.., key, _], _| if key == 0 { 0.5 } else { f32::NAN });
    check_rows(device, &Example { positions: Some(vec![0]), ..example.clone() }, &[0.5])?;
    check_rows(device, &example.masked([1, 1, 1], |[.., key]| shown_if(key == 0))?, &[0.5])?;

    let holes = Example::new([1, 2, 2], [1, 1, 70], 96)?.with_garbage(|key| key % 4 == 1);
    let holes = holes.masked([1, 1, 2], |[.., key]| shown_if(key % 4 != 1))?;
    Example { soft_cap: 5.0, ..holes }.check(device)
}

fn nan_reaches_only_rows_that_see_it(device: &Device) -> Result<()> {
    let mut sound = Example::new([1, 1, 3], [1, 1, 3], 64)?.causal();
    sound.q.values.fill(0.0);
    sound.v.values.fill(2.0);
    let spoilt: [fn(&mut Example) -> &mut Array; 3] = [|e| &mut e.q, |e| &mut e.k, |e| &mut e.v];
    for (array, out) in spoilt.into_iter().zip([DType::F32, DType::F16, DType::F32]) {
        let mut example = Example { out, ..sound.clone() };
        array(&mut example).change(|[.., row, _], x| if row == 2 { f32::NAN } else { x });
        check_rows(device, &example, &[2.0, 2.0, f32::NAN])?;
    }
    Ok(())
}

fn numbers_past_f16(device: &Device) -> Result<()> {
    let example = Example::new([1, 1, 4], [1, 1, 66], 64)?;
    // Ordinary scores from extreme factors, and then scores that make one key take all.
    for (q_times, k_times) in [(1e5, 1e-5), (1e-4, 1e4), (1e30, 1.0), (1e-35, 1.0)] {
        let mut example = example.clone();
        example.q.change(|_, q| q * q_times);
        example.k.change(|_, k| k * k_times);
        example.check(device)?;
    }
    // Each row is scaled for itself, in every M tile of a warp.
    let mut mixed = Example::new([1, 1, 35], [1, 1, 5], 64)?;
    mixed.q.change(|[.., token, _], q| q * [1.0, 1e20, 1e-3][token % 3]);
    mixed.check(device)?;
    let mut largest = Example { out: DType::F16, ..Example::new([1, 1, 16], [1, 1, 3], 64)? };
    largest.v.values.fill(65504.0);
    largest.check(device)
}

/// Each tile's best score is a little, or a lot, above the last one's.
fn scores_that_keep_growing(device: &Device) -> Result<()> {
    let mut example = Example::new([1, 1, 4], [1, 1, 260], 64)?;
    example.q.change(|[.., token, i], q| if i == 0 { [0.0, 4.0, 16.0, -16.0][token] } else { q });
    example.k.change(|[.., key, i], k| if i == 0 { key as f32 / 16.0 } else { k });
    example.check(device)
}

fn the_same_bits_each_time(device: &Device) -> Result<()> {
    let keys = if device.info().gpu.is_some() { 9000 } else { 200 };
    let example = Example::new([1, 4, 1], [1, 1, keys], 64)?;
    for kernel in example.kernels(device) {
        let mut call = example.upload(device, kernel)?;
        call.run(device)?;
        let first = call.outputs()?;
        for _ in 0..2 {
            call.poison()?;
            call.run(device)?;
            ensure!(call.outputs()? == first, "{kernel:?} gave other bits");
        }
    }
    Ok(())
}

fn bad_arguments(device: &Device) -> Result<()> {
    let [f32s, f16s, i32s] = [DType::F32, DType::F16, DType::I32]
        .map(|dtype| move |shape: &[usize]| device.zeros(dtype, shape));
    let (q, k, out) = (f32s(&[2, 4, 3, 8])?, f16s(&[2, 2, 5, 8])?, f32s(&[2, 3, 4, 8])?);
    let attend = |q: &Tensor, k: &Tensor, v: &Tensor, out: &Tensor| {
        device.attention(q, k, v, &mut out.clone())
    };
    attend(&q, &k, &k, &out)?;
    assert_refused(attend(&q, &i32s(&[2, 2, 5, 8])?, &k, &out), "k as I32");
    assert_refused(attend(&q, &f16s(&[2, 2, 5, 4])?, &k, &out), "needs keys of 8 values");
    assert_refused(attend(&q, &k, &f16s(&[2, 2, 6, 8])?, &out), "differ only in the last");
    for cache in [f16s(&[2, 3, 5, 8])?, f16s(&[2, 0, 5, 8])?, f16s(&[4, 2, 5, 8])?] {
        assert_refused(attend(&q, &cache, &cache, &out), "must divide");
    }
    assert_refused(attend(&q, &k, &k, &f32s(&[2, 4, 3, 8])?), "give [2, 3, 4, 8]");
    assert_refused(attend(&q, &k, &k, &q.transpose(1, 2)?), "overlaps q");
    assert_refused(attend(&q, &k, &f16s(&[2, 2, 8, 5])?.transpose(2, 3)?, &out), "v is transposed");
    let foreign = Device::open(DeviceSpec::Cpu)?.zeros(DType::F16, &[2, 2, 5, 8])?;
    assert_refused(attend(&q, &foreign, &k, &out), "another Device");
    let endless = f16s(&[1 << 31, 0])?;
    assert_refused(
        attend(&f32s(&[1, 0])?, &endless, &endless, &f32s(&[1, 1, 0])?),
        "queries or keys",
    );

    let options = AttentionOptions::default;
    for (options, cause) in [
        (options().mask(&f32s(&[3, 5])?), "mask as F32"),
        (options().mask(&f16s(&[2, 5])?), "at least 3 rows of 5"),
        (options().mask(&f16s(&[3, 4])?), "at least 3 rows of 5"),
        (options().mask(&f16s(&[3, 3, 5])?), "can't repeat"),
        (options().mask(&f16s(&[0, 3, 5])?), "can't repeat"),
        (options().positions(&f32s(&[3])?), "positions as F32"),
        (options().positions(&i32s(&[2])?), "must be [3] or [2, 3]"),
        (options().sinks(&f32s(&[2])?), "must be [4]"),
        (options().alibi(8.0), "needs a mask"),
        (options().scale(f32::NAN), "the scale"),
        (options().soft_cap(-1.0), "the soft cap"),
    ] {
        assert_refused(device.attention_with(&q, &k, &k, &mut out.clone(), &options), cause);
    }
    Ok(())
}

fn the_choice_of_kernel(device: &Device) -> Result<()> {
    let flash = if device.info().tier == Some(Tier::Sm90a) { FlashPingpong } else { FlashMma };
    for (tokens, size, expected) in [
        (1, 128, SplitKv),
        (512, 128, flash),
        (512, 72, FlashMma),
        (1, 72, FlashPanels),
        (512, 512, FlashPanels),
        (1, 36, Plain),
    ] {
        let (q, k) = (
            device.zeros(DType::F16, &[32, tokens, size])?,
            device.zeros(DType::F16, &[8, 512, size])?,
        );
        let out = device.zeros(DType::F16, &[tokens, 32, size])?;
        assert_eq!(
            device.attention_kernel(&q, &k, &k, &out, &AttentionOptions::default())?,
            Some(expected)
        );
    }
    for &kernel in AttentionKernel::ALL {
        assert_eq!(kernel.to_string().to_uppercase().parse::<AttentionKernel>()?, kernel);
    }
    assert_refused("fast".parse::<AttentionKernel>(), "plain, flash-mma");
    Ok(())
}

fn kernels_that_cannot_run(device: &Device) -> Result<()> {
    let example = |size| Example::new([1, 1, 2], [1, 1, 2], size);
    assert_refused(example(72)?.upload(device, Some(SplitKv))?.kernel(), "they have 72 and 72");
    assert_refused(
        example(36)?.upload(device, Some(FlashPanels))?.kernel(),
        "multiples of 8 up to 1024",
    );
    let shifted = Example { layout: Layout::Window(2), ..example(64)? };
    assert_refused(shifted.upload(device, Some(FlashMma))?.kernel(), "k aligned to 16 bytes");
    let cause =
        if device.info().tier == Some(Tier::Sm90a) { "among [64, 128]" } else { "needs sm_90a" };
    assert_refused(example(80)?.upload(device, Some(FlashWgmma))?.kernel(), cause);
    let mut call = example(64)?.upload(device, Some(SplitKv))?;
    call.k = device.zeros(DType::F16, &[2, (1 << 25) + 8])?.narrow(1, 0..64)?;
    assert_refused(call.kernel(), "at most 64 MiB apart");
    let cpu = Device::open(DeviceSpec::Cpu)?;
    assert_refused(example(64)?.upload(&cpu, Some(Plain))?.kernel(), "runs no kernels");
    Ok(())
}

fn real_shapes(device: &Device) -> Result<()> {
    for size in [32, 64, 72, 80, 96, 128, 256, 512] {
        Example::new([1, 4, 700], [1, 2, 900], size)?.causal().check(device)?;
        Example::new([1, 32, 1], [1, 8, 8192], size)?.check(device)?;
    }
    let causal = |[.., token, key]: [usize; 4]| shown_if(key <= 300 + token);
    let example = Example::new([1, 8, 512], [1, 2, 1024], 128)?.masked([1, 1, 512], causal)?;
    example.with_garbage(|key| key >= 812).check(device)?;
    Example::new([1, 8, 1], [1, 1, 40_000], 128)?.check(device)?;
    // More than an axis of the grid but x could count.
    Example::new([70_000, 1, 1], [1, 1, 3], 64)?.check(device)
}

fn a_cache_past_4_gib(device: &Device) -> Result<()> {
    const KEYS: usize = 80;
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let example = Example::new([1, 2, 3], [1, 1, KEYS], 128)?;
    let around = device.zeros(DType::F16, &[1, KEYS, 1 << 25])?;
    for kernel in example.kernels(device) {
        let mut call = example.upload(device, kernel)?;
        for (cache, first) in [(&mut call.k, 0), (&mut call.v, 128)] {
            let (spread, bytes) = (around.narrow(2, first..first + 128)?, cache.to_bytes()?);
            for (key, row) in bytes.chunks(256).enumerate() {
                spread.narrow(1, key..key + 1)?.write_bytes(row)?;
            }
            *cache = spread;
        }
        call.run(device)?;
        call.check(&example.expected()?)?;
    }
    Ok(())
}
