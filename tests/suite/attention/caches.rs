//! Caches that are not packed f16s, each read where it lies.

use anyhow::Result;
use qgemm::DType::{BF16, F16, F32, I32, IQ4_NL, Q4_0, Q5_1, Q8_0};
use qgemm::{AttentionKernel, AttentionOptions, CACHE_TYPES, Device};

use super::example::{Array, Example, Layout};
use super::{check_rows, shown_if};
use crate::api::assert_refused;
use crate::oracle::private;

crate::cases! {
    Everywhere: every_type, every_head_size, values_that_are_part_of_their_keys, windows_of_larger_caches, garbage_in_hidden_rows,
        numbers_past_f16, sequences_that_share_a_cache, padding_is_the_first_row, a_row_past_the_cache,
        bad_rows;
    LargeGpu: real_shapes;
}

/// As DeepSeek's latent attention has them, for two sequences that each use 40 of 64 slots.
fn values_that_are_part_of_their_keys(device: &Device) -> Result<()> {
    let mut slots = Example::new([2, 3, 1], [2, 1, 64], 576)?;
    slots.k.dtype = Q8_0;
    let mut example = Example::new([2, 3, 1], [2, 1, 40], 576)?;
    for (part, size) in [(&mut example.k, 576), (&mut example.v, 512)] {
        *part = Array::gaussian(Q8_0, [2, 1, 40, size], 0)?;
        part.change(|[batch, _, key, column], _| slots.k.values[(batch * 64 + key) * 576 + column]);
    }
    for sinks in [None, Some(vec![1.0, -2.0, 4.0])] {
        let example = Example { sinks, ..example.clone() };
        let mut call = example.upload(device, None)?;
        call.k = slots.upload(device, None)?.k.narrow(2, 0..40)?;
        call.v = call.k.narrow(3, 0..512)?;
        call.run(device)?;
        call.check(&example.expected()?)?;
    }
    Ok(())
}

fn every_type(device: &Device) -> Result<()> {
    // Each type is tried for keys and for values, beside another.
    for (&k, &v) in CACHE_TYPES.iter().zip(CACHE_TYPES.iter().cycle().skip(1)) {
        Example::new([1, 2, 1], [1, 1, 68], 64)?.cached_as(k, v).check(device)?;
    }
    Ok(())
}

fn every_head_size(device: &Device) -> Result<()> {
    for (size, dtype) in [(80, BF16), (96, Q4_0), (128, Q8_0), (256, Q5_1), (32, IQ4_NL), (7, F32)]
    {
        // With three tiles, a stage is used again.
        let example = Example::new([1, 2, 3], [1, 1, 136], size)?.cached_as(dtype, dtype);
        example.causal().check_tuned(device)?;
    }
    Ok(())
}

fn windows_of_larger_caches(device: &Device) -> Result<()> {
    let example = Example::new([2, 4, 2], [2, 2, 9], 64)?.cached_as(Q8_0, BF16);
    Example { layout: Layout::Window(32), ..example }.check(device)?;
    // These rows end in the middle of 16 bytes, so `split-kv` has to leave them to another kernel.
    let odd = Example::new([1, 2, 1], [1, 1, 67], 64)?.cached_as(Q4_0, Q4_0);
    assert!(
        device.info().tier.is_none()
            || !odd.kernels(device).contains(&Some(AttentionKernel::SplitKv))
    );
    let mut call = odd.upload(device, None)?;
    call.run(device)?;
    call.check(&odd.expected()?)
}

fn garbage_in_hidden_rows(device: &Device) -> Result<()> {
    let is_unused = |key| key % 4 == 1 || (64..128).contains(&key);
    let example = Example::new([1, 2, 2], [1, 1, 140], 64)?.with_garbage(is_unused);
    let example = example.masked([1, 1, 2], |[.., key]| shown_if(!is_unused(key)))?;
    example.clone().cached_as(Q8_0, F32).check_tuned(device)?;
    example.cached_as(BF16, Q4_0).check_tuned(device)
}

fn numbers_past_f16(device: &Device) -> Result<()> {
    for dtype in [F32, BF16, Q8_0] {
        let example = Example::new([1, 1, 3], [1, 1, 4], 64)?.cached_as(dtype, dtype).causal();
        // Only the last token sees the large value.
        let mut values = example.clone();
        values.v.change(|[.., key, i], v| if (key, i) == (3, 9) { 3e5 } else { v });
        values.check(device)?;
        // As −∞, this would pass for a hidden key.
        let mut keys = example;
        keys.k.change(|[.., key, i], k| if (key, i) == (1, 0) { -3e5 } else { k });
        keys.q.change(|[.., i], q| if i == 0 { 1e-6 } else { q });
        keys.check(device)?;
    }
    Ok(())
}

/// As a server has it: each sequence's keys are scattered, and its list is padded to the longest.
fn sharing_a_cache(
    lengths: &[usize],
    [heads, kv_heads]: [usize; 2],
    size: usize,
) -> Result<Example> {
    let (batches, keys) = (lengths.len(), lengths.iter().copied().max().unwrap_or(0));
    let rows = batches * keys;
    let row = |batch: usize, key| (rows - 1 - (key * batches + batch)) as i32;
    let is_unused = |row| (rows - 1 - row) / batches >= lengths[(rows - 1 - row) % batches];
    Example::new([batches, heads, 1], [1, kv_heads, rows], size)?
        .with_garbage(is_unused)
        .in_rows(
            [batches, keys],
            |batch, key| if key < lengths[batch] { row(batch, key) } else { -1 },
        )
        .masked([batches, 1, 1], |[batch, .., key]| shown_if(key < lengths[batch]))
}

fn sequences_that_share_a_cache(device: &Device) -> Result<()> {
    let example = sharing_a_cache(&[70, 0, 3], [4, 2], 64)?;
    example.check(device)?;
    example.cached_as(Q8_0, F16).check_tuned(device)?;
    // Two batches of queries for each list, with a row that comes twice.
    let shared = Example::new([4, 1, 2], [1, 1, 4], 80)?;
    shared.in_rows([2, 5], |batch, key| ((batch + 3 * key) % 4) as i32).causal().check(device)
}

fn padding_is_the_first_row(device: &Device) -> Result<()> {
    for dtype in [F16, BF16] {
        let mut example = Example::new([1, 1, 1], [1, 1, 2], 64)?.cached_as(dtype, dtype);
        example.q.values.fill(0.0);
        example.v.change(|[.., row, _], _| [4.0, 8.0][row]);
        check_rows(device, &example.in_rows([1, 4], |_, key| [-1, 1, i32::MIN, -7][key]), &[5.0])?;
    }
    Ok(())
}

fn a_row_past_the_cache(device: &Device) -> Result<()> {
    let device = &private(device)?;
    for dtype in [F16, Q4_0] {
        let example = Example::new([1, 1, 1], [1, 1, 3], 64)?.cached_as(dtype, dtype);
        let example = example.in_rows([1, 2], |_, key| [0, 3][key]);
        for kernel in example.kernels(device) {
            let mut call = example.upload(device, kernel)?;
            call.run(device)?;
            assert_refused(device.synchronize(), "read row 3 of a table of 3 rows");
        }
    }
    Ok(())
}

fn bad_rows(device: &Device) -> Result<()> {
    let (q, out) = (device.zeros(F32, &[2, 1, 1, 8])?, device.zeros(F32, &[2, 1, 1, 8])?);
    let attend = |cache: &[usize], options: AttentionOptions| {
        let cache = device.zeros(F16, cache)?;
        device.attention_with(&q, &cache, &cache, &mut out.clone(), &options)
    };
    let rows = |dtype, shape: &[usize]| {
        anyhow::Ok(AttentionOptions::default().rows(&device.zeros(dtype, shape)?))
    };
    attend(&[5, 8], rows(I32, &[2, 3])?)?;
    assert_refused(attend(&[5, 8], rows(F32, &[2, 3])?), "rows as F32");
    assert_refused(attend(&[2, 1, 5, 8], rows(I32, &[2, 3])?), "has one batch");
    assert_refused(attend(&[0, 8], rows(I32, &[3])?), "no row to name");
    for shape in [&[3, 3][..], &[0, 3], &[2, 1, 3]] {
        assert_refused(attend(&[5, 8], rows(I32, shape)?), "batches that divide");
    }
    let mask = device.zeros(F16, &[1, 5])?;
    assert_refused(attend(&[5, 8], rows(I32, &[3])?.mask(&mask)), "rows of 3 values");
    Ok(())
}

fn real_shapes(device: &Device) -> Result<()> {
    for &dtype in CACHE_TYPES {
        let server = sharing_a_cache(&[2100, 512, 1, 900], [32, 8], 128)?;
        server.cached_as(dtype, dtype).check(device)?;
        let prompt = Example::new([1, 4, 700], [1, 2, 900], 128)?.causal();
        prompt.cached_as(dtype, dtype).check(device)?;
    }
    Ok(())
}
