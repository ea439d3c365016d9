//! NumPy's `.npy` files, as arrays of f32 or of integers.

mod half;
mod header;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::WriterBuilder;
use qgemm::f16;
use qgemm::safetensors::map;

use self::half::Half;
use self::header::{Element, Float, Header, unsupported};

/// The contents of an `.npy` file.
#[derive(Debug, PartialEq)]
pub struct Array<T = f32> {
    /// One extent or more, slowest first. No product of them overflows.
    pub shape: Vec<usize>,
    /// In C order, whatever the file's was.
    pub values: Vec<T>,
}

/// Reads an array of f16, f32 or f64, in either byte order and in C or Fortran order.
pub fn read(path: &Path) -> Result<Array> {
    read_with(path, parse)
}

/// The same, and whether the file holds f16s.
pub fn read_and_tell_half(path: &Path) -> Result<(Array, bool)> {
    read_with(path, |file| {
        Ok((parse(file)?, matches!(Header::parse(file)?.0.element, Element::Float(Float::F16))))
    })
}

/// Reads an array of any type of integer.
pub fn read_integers(path: &Path) -> Result<Array<i128>> {
    read_with(path, parse_integers)
}

fn read_with<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    map(path)
        .map_err(Into::into)
        .and_then(|file| parse(&file))
        .with_context(|| path.display().to_string())
}

/// Writes `values`, which are in C order and fill `shape`, as f32. `out` should be buffered.
pub fn write(out: impl Write, shape: &[usize], values: &[f32]) -> io::Result<()> {
    write_any(out, shape, values.iter().copied())
}

/// The same for f16s.
pub fn write_halves(out: impl Write, shape: &[usize], values: &[f16]) -> io::Result<()> {
    write_any(out, shape, values.iter().copied().map(Half))
}

fn write_any<T: npyz::AutoSerialize>(
    out: impl Write,
    shape: &[usize],
    values: impl Iterator<Item = T>,
) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|&extent| extent as u64).collect();
    let mut writer =
        npyz::WriteOptions::<T>::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
    writer.extend(values)?;
    writer.finish()
}

fn parse(file: &[u8]) -> Result<Array> {
    let (header, data) = Header::parse(file)?;
    let Element::Float(float) = header.element else {
        return Err(unsupported(&header.element.name()));
    };
    decode(header, data, |index, bits| {
        let wide = match float {
            Float::F16 => f16::from_bits(bits as u16).into(),
            Float::F32 => f32::from_bits(bits as u32).into(),
            Float::F64 => f64::from_bits(bits),
        };
        let value = wide as f32;
        ensure!(
            value.is_finite() == wide.is_finite(),
            "the value at flat index {index}, {wide:e}, is too large for f32"
        );
        Ok(value)
    })
}

fn parse_integers(file: &[u8]) -> Result<Array<i128>> {
    let (header, data) = Header::parse(file)?;
    let Element::Integer { is_signed, bytes } = header.element else {
        bail!("it holds {}, but must hold integers", header.element.name());
    };
    let spare_bits = i128::BITS - 8 * bytes as u32;
    decode(header, data, |_, bits| {
        Ok(if is_signed { i128::from(bits) << spare_bits >> spare_bits } else { bits.into() })
    })
}

/// The array whose values `convert` makes of each element's index in C order and its bits.
fn decode<T>(
    Header { element, big_endian, fortran_order, shape }: Header,
    data: &[u8],
    convert: impl Fn(usize, u64) -> Result<T>,
) -> Result<Array<T>> {
    let count = value_count(&shape).context("the shape is too large to address")?;
    let expected_bytes = count as u128 * element.bytes() as u128;
    ensure!(
        data.len() as u128 == expected_bytes,
        "shape {shape:?} takes {expected_bytes} bytes of data, but the file has {}",
        data.len()
    );

    let mut values = Vec::with_capacity(count);
    for index in 0..count {
        let stored_at = if fortran_order { fortran_index(index, &shape) } else { index };
        let bytes = data[stored_at * element.bytes()..][..element.bytes()].iter();
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bits = if big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) };
        values.push(convert(index, bits)?);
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
