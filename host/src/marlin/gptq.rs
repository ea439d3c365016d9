//! The tensors of one GPTQ layer.

use bytemuck::pod_read_unaligned;
use compat::DType;
use compat::gguf::TensorView;
use kernels::formats::marlin::WORD;
use rayon::prelude::*;

use super::{GptqVersion, Group, Matrix, neighbouring_groups, words_for};
use crate::error::ensure;
use crate::formats::{FLOATS, require};
use crate::{Error, Result, host_buffer, reference};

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

/// The sizes that a layer's tensors agree on.
pub(super) struct Extents {
    /// Whole words of them, of which a `g_idx` may leave the last few unused.
    pub inputs: usize,
    pub outputs: usize,
    pub groups: usize,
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
        let Extents { inputs, outputs: rows, groups: groups_in_row } = self.extents()?;
        let words_in_row = words_for(inputs);
        let column_groups = self.column_groups(inputs, groups_in_row)?;
        let scales = reference::dequantize(self.scales.dtype(), &self.scales.read()?)?;
        let bad_scale = scales.iter().find(|scale| !(*scale * 16.0).is_finite());
        ensure!(bad_scale.is_none(), Invalid, "`scales` holds {}", bad_scale.unwrap_or(&0.0));

        // GPTQ's matrices are the transposes of ours.
        let (qweight, zeros) = (self.qweight.read()?, self.zeros()?);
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

    pub(super) fn version(self, version: GptqVersion) -> Self {
        Self { version, ..self }
    }

    /// The zero of each scale.
    pub(super) fn zeros(&self) -> Result<Vec<u8>> {
        let Extents { outputs, groups, .. } = self.extents()?;
        let (stored, mut zeros) = (self.qzeros.read()?, host_buffer(groups * outputs)?);
        let of_words =
            zeros.chunks_mut(outputs.max(1)).flat_map(|all| all.chunks_mut(WORD as usize));
        for (index, zeros) in of_words.enumerate() {
            zeros.copy_from_slice(&self.version.zeros(word_of(&stored, index))[..zeros.len()]);
        }
        Ok(zeros)
    }

    pub(super) fn extents(&self) -> Result<Extents> {
        require("read `qweight` as", self.qweight.dtype(), &[DType::I32])?;
        require("read `qzeros` as", self.qzeros.dtype(), &[DType::I32])?;
        require("read `scales` as", self.scales.dtype(), &FLOATS)?;
        let shapes = [self.qweight.shape(), self.scales.shape(), self.qzeros.shape()];
        match shapes {
            [&[words, outputs], &[groups, scales], zeros]
                if scales == outputs && zeros == [groups, words_for(outputs)] =>
            {
                let inputs = words.saturating_mul(WORD as usize);
                crate::weight::check_extent(inputs)?;
                Ok(Extents { inputs, outputs, groups })
            }
            [qweight, scales, qzeros] => Err(Error::Shape(format!(
                "4-bit GPTQ has `qweight` [K/8, N], `scales` [groups, N] and `qzeros` [groups, N/8], \
                 but these are {qweight:?}, {scales:?} and {qzeros:?}"
            ))),
        }
    }

    fn column_groups(&self, columns: usize, groups: usize) -> Result<Vec<u32>> {
        let Some(g_idx) = self.g_idx else {
            let size =
                self.group_size.unwrap_or(columns.div_ceil(groups.max(1)).next_power_of_two());
            let fits = size > 0 && columns.div_ceil(size) == groups;
            ensure!(fits, Shape, "{columns} inputs are not {groups} groups of {size}");
            return neighbouring_groups(columns, size);
        };
        require("read `g_idx` as", g_idx.dtype(), &[DType::I32])?;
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
