//! Quantizing and dequantizing, against bytes and values that ggml made.

use anyhow::Result;
use bytemuck::cast_slice;
use qgemm::gguf::{self, Gguf, TensorView};
use qgemm::{
    DEQUANTIZABLE_TYPES, DType, Device, QUANTIZABLE_TYPES, Tensor, WEIGHT_TYPES, reference,
};
use workload::{gaussian, real_weights};

use crate::oracle::poisoned;

crate::cases! {
    Everywhere: the_sample_is_reproduced, multiplies_are_not_fused, values_are_ggmls, every_scale_of_mxfp4, floats_are_widened,
        views_with_gaps, more_rows_than_a_grid_axis, q8_1_takes_36_bytes_a_block, a_nan_takes_its_block_alone;
}

fn golden() -> Result<Gguf> {
    Ok(Gguf::from_static(include_bytes!("../../compat/data/ggml-golden.gguf"))?)
}

fn label(dtype: DType) -> String {
    dtype.name().to_lowercase()
}

fn dequantized(device: &Device, source: TensorView<'_>) -> Result<Tensor> {
    let mut values = poisoned(device, DType::F32, source.shape())?;
    device.dequantize(&device.upload_tensor(source)?, &mut values)?;
    Ok(values)
}

fn quantized(device: &Device, values: &Tensor, dtype: DType) -> Result<Vec<u8>> {
    let mut blocks = poisoned(device, dtype, values.shape())?;
    device.quantize(values, &mut blocks)?;
    Ok(blocks.to_bytes()?)
}

#[track_caller]
fn assert_same_bytes(found: &[u8], expected: &[u8], dtype: DType) {
    let first_difference =
        found.iter().zip(expected).position(|(found, expected)| found != expected);
    assert_eq!((found.len(), first_difference), (expected.len(), None), "{dtype}");
}

fn the_sample_is_reproduced(device: &Device) -> Result<()> {
    let sample = gguf::sample();
    let values = dequantized(device, sample.tensor("f16")?)?;
    for &dtype in QUANTIZABLE_TYPES {
        let name = label(dtype) + if WEIGHT_TYPES.contains(&dtype) { "" } else { "_bytes" };
        assert_same_bytes(&quantized(device, &values, dtype)?, sample.tensor(&name)?.data(), dtype);
    }
    Ok(())
}

/// Most of these blocks were picked because a fused multiply-add changes their codes.
fn multiplies_are_not_fused(device: &Device) -> Result<()> {
    let golden = golden()?;
    let values = dequantized(device, golden.tensor("bf16_input")?)?;
    for &dtype in QUANTIZABLE_TYPES {
        let expected = golden.tensor(&format!("bf16_input.{}", label(dtype)))?;
        assert_same_bytes(&quantized(device, &values, dtype)?, expected.data(), dtype);
    }
    Ok(())
}

fn values_are_ggmls(device: &Device) -> Result<()> {
    let golden = golden()?;
    for &dtype in DEQUANTIZABLE_TYPES.iter().filter(|dtype| dtype.is_quantized()) {
        let values = dequantized(device, golden.tensor(&label(dtype))?)?;
        assert_same_bytes(
            &values.to_bytes()?,
            golden.tensor(&format!("{}.f32", label(dtype)))?.data(),
            dtype,
        );
    }
    Ok(())
}

fn every_scale_of_mxfp4(device: &Device) -> Result<()> {
    let qs = std::array::from_fn(|code| code as u8 * 0x11);
    let blocks = Vec::from_iter((0..=u8::MAX).map(|e| qgemm::blocks::BlockMXFP4 { e, qs }));
    let source =
        TensorView::new("blocks", DType::MXFP4, &[256, 32], bytemuck::cast_slice(&blocks))?;
    let values = dequantized(device, source)?.to_vec::<f32>()?;
    let magnitudes = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
    for (i, value) in values.into_iter().enumerate() {
        let magnitude = magnitudes[i % 8] * 2_f64.powi(i as i32 / 32 - 127);
        assert_eq!(value, if i % 16 < 8 { magnitude } else { -magnitude } as f32, "value {i}");
    }
    Ok(())
}

fn floats_are_widened(device: &Device) -> Result<()> {
    let expected = [1.0, -2.5, -0.0, f32::INFINITY];
    let [f16_bits, bf16_bits] =
        [[0x3C00_u16, 0xC100, 0x8000, 0x7C00], [0x3F80, 0xC020, 0x8000, 0x7F80]];
    let sources = [
        (DType::F16, cast_slice(&f16_bits)),
        (DType::BF16, cast_slice(&bf16_bits)),
        (DType::F32, cast_slice(&expected)),
    ];
    for (dtype, bytes) in sources {
        let values = dequantized(device, TensorView::new("floats", dtype, &[4], bytes)?)?;
        assert_same_bytes(&values.to_bytes()?, cast_slice(&expected), dtype);
    }
    let bytes = TensorView::new("floats", DType::F8_E4M3, &[4], &[0x38, 0xC2, 0x01, 0x7E])?;
    assert_eq!(dequantized(device, bytes)?.to_vec::<f32>()?, [1.0, -2.5, 1.0 / 512.0, 448.0]);
    Ok(())
}

/// Both sides are windows of wider tensors, and the floats are aligned to only four bytes.
fn views_with_gaps(device: &Device) -> Result<()> {
    let values = gaussian(3 * 256, 1)?;
    for &dtype in DEQUANTIZABLE_TYPES.iter().filter(|dtype| dtype.is_quantized()) {
        let around = poisoned(device, DType::F32, &[3, 259])?;
        let (mut floats, mut blocks) = (
            around.narrow(1, 1..257)?,
            poisoned(device, dtype, &[4, 768])?.narrow(0, 1..4)?.narrow(1, 256..512)?,
        );
        if QUANTIZABLE_TYPES.contains(&dtype) {
            floats.write(&values)?;
            device.quantize(&floats, &mut blocks)?;
            assert_same_bytes(&blocks.to_bytes()?, &reference::quantize(dtype, &values)?, dtype);
        } else {
            blocks.write_bytes(&real_weights(dtype, [3, 256], 1)?)?;
        }
        device.dequantize(&blocks, &mut floats)?;
        assert_eq!(
            floats.to_vec::<f32>()?,
            reference::dequantize(dtype, &blocks.to_bytes()?)?,
            "{dtype}"
        );
        assert_eq!(
            around.to_vec::<f32>()?.iter().filter(|value| value.is_nan()).count(),
            3 * 3,
            "{dtype}"
        );
    }
    Ok(())
}

fn more_rows_than_a_grid_axis(device: &Device) -> Result<()> {
    let values = gaussian(65537 * 32, 2)?;
    let found = quantized(device, &device.upload(&values, &[65537, 1, 32])?, DType::Q8_0)?;
    assert_same_bytes(&found, &reference::quantize(DType::Q8_0, &values)?, DType::Q8_0);
    Ok(())
}

fn q8_1_takes_36_bytes_a_block(device: &Device) -> Result<()> {
    assert_eq!(quantized(device, &device.upload(&[1.0_f32; 64], &[64])?, DType::Q8_1)?.len(), 72);
    Ok(())
}

/// Each odd block has a NaN in another place, and the last has nothing else.
fn a_nan_takes_its_block_alone(device: &Device) -> Result<()> {
    let mut values = gaussian(66 * 32, 3)?;
    (0..32).for_each(|place| values[(2 * place + 1) * 32 + place] = f32::NAN);
    values[65 * 32..].fill(-f32::NAN);
    let x = device.upload(&values, &[66, 32])?;
    for &dtype in QUANTIZABLE_TYPES {
        let (bytes, mut table) =
            (quantized(device, &x, dtype)?, poisoned(device, dtype, &[66, 32])?);
        for (i, value) in reference::dequantize(dtype, &bytes)?.into_iter().enumerate() {
            assert_eq!(value.is_nan(), i / 32 % 2 == 1, "{dtype} value {i}");
        }
        assert_same_bytes(&bytes, &reference::quantize(dtype, &values)?, dtype);
        device.copy(&x, &mut table)?;
        assert_same_bytes(&table.to_bytes()?, &bytes, dtype);
    }
    Ok(())
}
