//! NumPy's `.npy` files, from a path, a pipe or standard input.

mod half;
mod header;
mod reader;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytemuck::cast_slice;
use npyz::WriterBuilder;
use qgemm::gguf::{self, TensorView};
use qgemm::{DType, f16};

use self::half::Half;
use self::reader::Reader;
use super::output::STANDARD_STREAM;

/// The contents of an `.npy` file.
#[derive(Debug, PartialEq)]
pub struct Array<Values = Floats> {
    /// One extent or more, slowest first. No product of them overflows.
    pub shape: Vec<usize>,
    /// In C order, whatever the file's was.
    pub values: Values,
}

/// Floats that take no more room than in their file.
#[derive(Debug, PartialEq)]
pub enum Floats {
    F16(Vec<f16>),
    F32(Vec<f32>),
}

/// What a mask adds to scores.
#[derive(Debug, PartialEq)]
pub struct Mask {
    pub addends: Vec<f32>,
    /// Whether the file holds `True` for 0, and `False` for −∞.
    pub is_bool: bool,
}

impl<Values> Array<Values> {
    fn map<Other>(self, convert: impl FnOnce(Values) -> Other) -> Array<Other> {
        Array { shape: self.shape, values: convert(self.values) }
    }
}

impl Array {
    /// The array as a tensor of GGUF.
    pub fn view<'a>(&'a self, name: &'a str) -> Result<TensorView<'a>, gguf::Error> {
        match &self.values {
            Floats::F16(values) => {
                TensorView::new(name, DType::F16, &self.shape, cast_slice(values))
            }
            Floats::F32(values) => {
                TensorView::new(name, DType::F32, &self.shape, cast_slice(values))
            }
        }
    }
}

/// Reads an array of f16, f32 or f64, in either byte order and in C or Fortran order.
pub fn read(path: &Path) -> Result<Array> {
    read_with(path, Reader::floats)
}

/// The same, with f16s widened.
pub fn read_f32s(path: &Path) -> Result<Array<Vec<f32>>> {
    read_with(path, Reader::f32s)
}

/// Reads an array of floats or of bool.
pub fn read_mask(path: &Path) -> Result<Array<Mask>> {
    read_with(path, Reader::mask)
}

/// Reads an array of any type of integer, each of which must get past `narrow`.
pub fn read_integers(path: &Path, narrow: impl Fn(i128) -> Result<i32>) -> Result<Array<Vec<i32>>> {
    read_with(path, |reader| reader.integers(narrow))
}

/// Whether `path` is standard input or a pipe, whose name says nothing about what it holds.
pub fn is_stream(path: &Path) -> bool {
    path == Path::new(STANDARD_STREAM) || path.exists() && !path.is_file() && !path.is_dir()
}

fn read_with<T>(path: &Path, read: impl FnOnce(Reader<Box<dyn Read>>) -> Result<T>) -> Result<T> {
    open(path).and_then(read).with_context(|| path.display().to_string())
}

fn open(path: &Path) -> Result<Reader<Box<dyn Read>>> {
    if path == Path::new(STANDARD_STREAM) {
        ensure!(!io::stdin().is_terminal(), "standard input is a terminal, not an .npy file");
        return Reader::new(Box::new(io::stdin()), None);
    }
    let file = File::open(path)?;
    let found = file.metadata()?;
    Reader::new(Box::new(file), found.is_file().then_some(found.len()))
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
