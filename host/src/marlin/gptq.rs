//! The tensors of one GPTQ layer.

use bytemuck::pod_read_unaligned;
use compat::DType;
use compat::gguf::TensorView;
use kernels::marlin::WORD;
use rayon::prelude::*;

use super::{Group, Matrix, neighbouring_groups, words_for};
use crate::error::ensure;
use crate::formats::{FLOATS, require};
use crate::{Error, Result, host_buffer, reference};

/// How GPTQ stores zero points. The tensors don't tell, and the wrong choice shifts every weight by a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GptqVersion {
    /// `gptq`: each zero less one.
    V1,
    /// `gptq_v2`: the zeros themselves.
    V2,
}

/// A 4-bit layer of K inputs and N outputs, as GPTQ stores it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GptqLayer<'a> {
    qweight: TensorView<'a>,
    scales: TensorView<'a>,
    qzeros: TensorView<'a>,
    version: GptqVersion,
    g_idx: Option<TensorView<'a>>,
    group_size: Option<usize>,
}

impl<'a> GptqLayer<'a> {
    /// `qweight` is I32 `[K/8, N]`, `scales` floats `[groups, N]`, and `qzeros` I32 `[groups, N/8]`.
    pub fn new(
        qweight: TensorView<'a>,
        scales: TensorView<'a>,
        qzeros: TensorView<'a>,
        version: GptqVersion,
    ) -> Self {
        Self { qweight, scales, qzeros, version, g_idx: None, group_size: None }
    }

    /// The group of each input, as I32 `[K]`. Any order works, and so act-order does.
    pub fn g_idx(self, g_idx: TensorView<'a>) -> Self {
        Self { g_idx: Some(g_idx), ..self }
    }

    /// Without a `g_idx`, how many neighbouring inputs make a group. The default is the smallest power of
    /// two that needs no more groups than there are.
    pub fn group_size(self, inputs: usize) -> Self {
        Self { group_size: Some(inputs), ..self }
    }

    /// The same weights, exactly.
    pub fn import(&self) -> Result<Matrix> {
        require("read `qweight` as", self.qweight.dtype(), &[DType::I32])?;
        require("read `qzeros` as", self.qzeros.dtype(), &[DType::I32])?;
        require("read `scales` as", self.scales.dtype(), &FLOATS)?;
        let shapes = [self.qweight.shape(), self.scales.shape(), self.qzeros.shape()];
        let (words_in_row, rows, groups_in_row) = match shapes {
            [&[words, n], &[groups, scales], zeros]
                if scales == n && zeros == [groups, words_for(n)] =>
            {
                (words, n, groups)
            }
            [qweight, scales, qzeros] => {
                return Err(Error::Shape(format!(
                    "4-bit GPTQ has `qweight` [K/8, N], `scales` [groups, N] and `qzeros` [groups, N/8], \
                     but these are {qweight:?}, {scales:?} and {qzeros:?}"
                )));
            }
        };
        let column_groups = self.column_groups(words_in_row, groups_in_row)?;
        let scales = reference::dequantize(self.scales.dtype(), self.scales.data())?;
        let bad_scale = scales.iter().find(|scale| !(*scale * 16.0).is_finite());
        ensure!(bad_scale.is_none(), Invalid, "`scales` holds {}", bad_scale.unwrap_or(&0.0));

        // GPTQ's matrices are the transposes of ours.
        let mut words = host_buffer(rows * words_in_row)?;
        words.par_iter_mut().enumerate().for_each(|(i, word)| {
            *word = word_of(self.qweight, i % words_in_row * rows + i / words_in_row);
        });
        let mut groups = host_buffer(scales.len())?;
        groups.par_iter_mut().enumerate().for_each(|(i, group)| {
            let (row, index) = (i / groups_in_row, i % groups_in_row);
            let zeros = word_of(self.qzeros, index * words_for(rows) + row / WORD as usize);
            let stored = (zeros >> (4 * (row % WORD as usize)) & 0xF) as u8;
            // Version 1 stores a zero of 0 as −1, which four bits make 15.
            let zero = (stored + u8::from(self.version == GptqVersion::V1)) % 16;
            *group = Group { scale: scales[index * rows + row], zero };
        });
        Ok(Matrix { rows, column_groups, words, groups, groups_in_row })
    }

    fn column_groups(&self, words_in_row: usize, groups: usize) -> Result<Vec<u32>> {
        let columns = words_in_row.saturating_mul(WORD as usize);
        let Some(g_idx) = self.g_idx else {
            crate::weight::check_extent(columns)?;
            let size =
                self.group_size.unwrap_or(columns.div_ceil(groups.max(1)).next_power_of_two());
            let fits = size > 0 && columns.div_ceil(size) == groups;
            ensure!(fits, Shape, "{columns} inputs are not {groups} groups of {size}");
            return neighbouring_groups(columns, size);
        };
        require("read `g_idx` as", g_idx.dtype(), &[DType::I32])?;
        let shape = g_idx.shape();
        let fits = shape.len() == 1 && words_for(shape[0]) == words_in_row;
        ensure!(fits, Shape, "`g_idx` has shape {shape:?}, but `qweight` has {columns} inputs");
        let checked = |column: usize| {
            let group = word_of(g_idx, column);
            let named = group.cast_signed();
            ensure!(
                (group as usize) < groups,
                Invalid,
                "`g_idx` puts input {column} in group {named} of {groups}"
            );
            Ok(group)
        };
        (0..shape[0]).map(checked).collect()
    }
}

fn word_of(tensor: TensorView<'_>, index: usize) -> u32 {
    pod_read_unaligned(&tensor.data()[4 * index..][..4])
}
