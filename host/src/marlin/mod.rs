//! Marlin's 4-bit format, which GPTQ models use: quantize to it, or import it.
//!
//! ```
//! use qgemm::marlin::{GroupSize, Matrix};
//! use qgemm::{DType, Device};
//!
//! let matrix = Matrix::quantize(&[-1.5; 3 * 200], [3, 200], GroupSize::G128, DType::F16)?;
//! let device = Device::from_env()?;
//! let w = device.upload_marlin(&matrix)?;
//! let mut y = device.zeros(DType::F32, &[3])?;
//! device.matmul(&device.upload(&[1.0_f32; 200], &[200])?, &w, &mut y)?;
//!
//! let expected: f32 = matrix.dequantize()?[..200].iter().sum();
//! approx::assert_relative_eq!(y.to_vec::<f32>()?[..], [expected; 3], max_relative = 1e-3);
//! assert_eq!(matrix.get(2, 199).map(|(_, group)| group.zero), Some(8));
//! assert_eq!(matrix.get(2, 200), None);
//! # Ok::<(), qgemm::Error>(())
//! ```

mod file;
mod gptq;
mod quantize;

use std::fmt;

pub use checkpoint::gptq::GptqVersion;
pub use file::GptqFile;
pub use gptq::GptqLayer;
use kernels::formats::marlin::WORD;
pub use quantize::GroupSize;
use rayon::prelude::*;

use crate::extent::check_extent;
use crate::{Result, host_buffer};

/// A matrix of `rows` outputs by `columns` inputs in the host's memory, of any shape.
///
/// Each weight is `scale · (code − zero)`, with a code of 4 bits. The columns are divided into groups,
/// and each row has a scale and a zero for each group.
#[derive(Clone, PartialEq)]
pub struct Matrix {
    rows: usize,
    /// The group of each column.
    column_groups: Vec<u32>,
    /// Rows of whole words, with eight codes in each.
    words: Vec<u32>,
    /// Rows of groups.
    groups: Vec<Group>,
    groups_in_row: usize,
}

/// What the weights of a group share.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Zeroable)]
pub struct Group {
    /// The step between neighbouring codes, which is finite.
    pub scale: f32,
    /// The code that stands for 0, which is under 16.
    pub zero: u8,
}

impl Matrix {
    /// N: the outputs that it gives for each token.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// K: the values that it takes from each token.
    pub fn columns(&self) -> usize {
        self.column_groups.len()
    }

    /// Its weights, row after row.
    pub fn dequantize(&self) -> Result<Vec<f32>> {
        let mut values = host_buffer(self.rows * self.columns())?;
        values.par_chunks_mut(self.columns().max(1)).enumerate().for_each(|(row, values)| {
            for (column, value) in values.iter_mut().enumerate() {
                let Group { scale, zero } = self.group(row, column);
                *value = scale * (f32::from(self.code(row, column)) - f32::from(zero));
            }
        });
        Ok(values)
    }

    /// The code of one weight and its group, for laying it out for a kernel of your own. There is none
    /// outside the matrix.
    pub fn get(&self, row: usize, column: usize) -> Option<(u8, Group)> {
        let is_inside = row < self.rows && column < self.columns();
        is_inside.then(|| (self.code(row, column), self.group(row, column)))
    }

    pub(crate) fn code(&self, row: usize, column: usize) -> u8 {
        let word = self.words[row * words_for(self.columns()) + column / WORD as usize];
        (word >> (4 * (column % WORD as usize)) & 0xF) as u8
    }

    pub(crate) fn group(&self, row: usize, column: usize) -> Group {
        self.groups[row * self.groups_in_row + self.column_groups[column] as usize]
    }

    pub(crate) fn column_groups(&self) -> &[u32] {
        &self.column_groups
    }

    pub(crate) fn largest_scale(&self) -> f32 {
        self.groups.iter().map(|group| group.scale.abs()).fold(0.0, f32::max)
    }
}

impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "marlin::Matrix([{}, {}], {} groups in a row)",
            self.rows,
            self.columns(),
            self.groups_in_row
        )
    }
}

fn words_for(codes: usize) -> usize {
    codes.div_ceil(WORD as usize)
}

/// The group of each of `columns`, if neighbours make groups of `size`.
fn neighbouring_groups(columns: usize, size: usize) -> Result<Vec<u32>> {
    check_extent(columns)?;
    let mut groups = host_buffer(columns)?;
    groups.iter_mut().enumerate().for_each(|(column, group)| *group = (column / size) as u32);
    Ok(groups)
}
