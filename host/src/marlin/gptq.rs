//! Turning the tensors of a GPTQ layer into a matrix.

use bytemuck::pod_read_unaligned;
use checkpoint::gptq::{CODES_PER_WORD, Extents, Layer};
use compat::gguf::TensorView;
use kernels::formats::marlin::WORD;
use rayon::prelude::*;

use super::{GptqVersion, Group, Matrix, neighbouring_groups, words_for};
use crate::error::ensure;
use crate::extent::check_extent;
use crate::{Result, host_buffer, reference};

const _: () = assert!(CODES_PER_WORD == WORD as usize, "GPTQ's words are copied as they are");

/// A 4-bit layer of K inputs and N outputs, as GPTQ stores it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct GptqLayer<'a>(pub(super) Layer<'a>);

impl<'a> GptqLayer<'a> {
    /// `qweight` is I32 `[K/8, N]`, `scales` floats `[groups, N]`, and `qzeros` I32 `[groups, N/8]`.
    pub fn new(
        qweight: TensorView<'a>,
        scales: TensorView<'a>,
        qzeros: TensorView<'a>,
        version: GptqVersion,
    ) -> Self {
        Self(Layer::new(qweight, scales, qzeros, version))
    }

    /// The group of each input, as I32 `[K]`. Any order works, and so act-order does.
    pub fn g_idx(self, g_idx: TensorView<'a>) -> Self {
        Self(Layer { g_idx: Some(g_idx), ..self.0 })
    }

    /// Without a `g_idx`, how many neighbouring inputs make a group. The default is the smallest power of
    /// two that needs no more groups than there are.
    pub fn group_size(self, inputs: usize) -> Self {
        Self(Layer { group_size: Some(inputs), ..self.0 })
    }

    /// The same weights, exactly.
    pub fn import(&self) -> Result<Matrix> {
        let Extents { inputs, outputs: rows, groups: groups_in_row } = self.0.extents()?;
        check_extent(inputs)?;
        let words_in_row = words_for(inputs);
        let column_groups = self.column_groups(inputs, groups_in_row)?;
        let scales = reference::dequantize(self.0.scales.dtype(), &self.0.scales.read()?)?;
        let bad_scale = scales.iter().find(|scale| !(*scale * 16.0).is_finite());
        ensure!(bad_scale.is_none(), Invalid, "`scales` holds {}", bad_scale.unwrap_or(&0.0));

        // GPTQ's matrices are the transposes of ours.
        let (qweight, zeros) = (self.0.qweight.read()?, self.zeros(scales.len())?);
        let mut words = host_buffer(rows * words_in_row)?;
        words.par_iter_mut().enumerate().for_each(|(i, word)| {
            *word = word_of(&qweight, i % words_in_row * rows + i / words_in_row);
        });
        let mut groups = host_buffer(scales.len())?;
        groups.par_iter_mut().enumerate().for_each(|(i, group)| {
            let stored = i % groups_in_row * rows + i / groups_in_row;
            *group = Group { scale: scales[stored], zero: zeros[stored] };
        });
        Ok(Matrix { rows, column_groups, words, groups, groups_in_row })
    }

    /// The zero of each of its `count` scales.
    fn zeros(&self, count: usize) -> Result<Vec<u8>> {
        let (stored, mut zeros) = (self.0.zeros()?, host_buffer(count)?);
        for (place, zero) in zeros.iter_mut().zip(stored.read_as(self.0.version)) {
            *place = zero;
        }
        Ok(zeros)
    }

    fn column_groups(&self, columns: usize, groups: usize) -> Result<Vec<u32>> {
        let Some(g_idx) = self.0.g_idx else {
            let size =
                self.0.group_size.unwrap_or(columns.div_ceil(groups.max(1)).next_power_of_two());
            let fits = size > 0 && columns.div_ceil(size) == groups;
            ensure!(fits, Shape, "{columns} inputs are not {groups} groups of {size}");
            return neighbouring_groups(columns, size);
        };
        let shape = g_idx.shape();
        let fits = shape.len() == 1 && words_for(shape[0]) == words_for(columns);
        ensure!(fits, Shape, "`g_idx` has shape {shape:?}, but `qweight` has {columns} inputs");
        let stored = g_idx.read()?;
        let checked = |column: usize| {
            let group = word_of(&stored, column);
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

fn word_of(bytes: &[u8], index: usize) -> u32 {
    pod_read_unaligned(&bytes[4 * index..][..4])
}
