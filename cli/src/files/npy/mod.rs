//! NumPy's `.npy` files, as arrays of f32.

mod header;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use npyz::WriterBuilder;
use qgemm::f16;

use self::header::{Float, Header};
use qgemm::safetensors::map;

/// The contents of an `.npy` file.
#[derive(Debug, PartialEq)]
pub struct Array {
    /// One extent or more, slowest first. No product of them overflows.
    pub shape: Vec<usize>,
    /// In C order, whatever the file's was.
    pub values: Vec<f32>,
}

/// Reads an array of f16, f32 or f64, in either byte order and in C or Fortran order.
pub fn read(path: &Path) -> Result<Array> {
    map(path)
        .map_err(Into::into)
        .and_then(|file| parse(&file))
        .with_context(|| path.display().to_string())
}

/// Writes `values`, which are in C order and fill `shape`, as f32. `out` should be buffered.
pub fn write(out: impl Write, shape: &[usize], values: &[f32]) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|&extent| extent as u64).collect();
    let mut writer =
        npyz::WriteOptions::<f32>::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
    writer.extend(values.iter().copied())?;
    writer.finish()
}

fn parse(file: &[u8]) -> Result<Array> {
    let (header, data) = Header::parse(file)?;
    let Header { float, big_endian, fortran_order, shape } = header;
    let count = value_count(&shape).context("the shape is too large to address")?;
    let expected_bytes = count as u128 * float.bytes() as u128;
    ensure!(
        data.len() as u128 == expected_bytes,
        "shape {shape:?} takes {expected_bytes} bytes of data, but the file has {}",
        data.len()
    );

    let mut values = Vec::with_capacity(count);
    for index in 0..count {
        let stored_at = if fortran_order { fortran_index(index, &shape) } else { index };
        let wide = match float {
            Float::F16 => f16::from_le_bytes(element(data, stored_at, big_endian)).into(),
            Float::F32 => f32::from_le_bytes(element(data, stored_at, big_endian)).into(),
            Float::F64 => f64::from_le_bytes(element(data, stored_at, big_endian)),
        };
        let value = wide as f32;
        ensure!(
            value.is_finite() == wide.is_finite(),
            "the value at flat index {index}, {wide:e}, is too large for f32"
        );
        values.push(value);
    }
    Ok(Array { shape, values })
}

/// `None` if the extents overflow, even if a zero among them would have hidden that.
fn value_count(shape: &[usize]) -> Option<usize> {
    let but_for_zeros =
        shape.iter().try_fold(1_usize, |count, &extent| count.checked_mul(extent.max(1)))?;
    Some(if shape.contains(&0) { 0 } else { but_for_zeros })
}

/// Where Fortran order, in which the first axis is the fastest, puts the value at `c_index`.
fn fortran_index(mut c_index: usize, shape: &[usize]) -> usize {
    let mut index = 0;
    for &extent in shape.iter().rev() {
        index = index * extent + c_index % extent;
        c_index /= extent;
    }
    index
}

/// The bytes of element `index`, least significant first.
fn element<const BYTES: usize>(data: &[u8], index: usize, big_endian: bool) -> [u8; BYTES] {
    let mut bytes = data.as_chunks().0[index];
    if big_endian {
        bytes.reverse();
    }
    bytes
}
