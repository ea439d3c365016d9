//! Checked ids of experts, as the kernels and the reference take them.

use kernels::bad_index::BadIndex;
use kernels::experts::{self, NO_EXPERT};

use super::Matrix;
use crate::device::{Region, report_bad_index};
use crate::extent::check_extent;
use crate::ops::rowwise::arguments::divisor;
use crate::ops::rowwise::cpu::Cpu;
use crate::{DType, Device, Result, Tensor};

/// The expert of each slot.
#[derive(Clone)]
pub struct Choices {
    pub ids: Matrix,
    pub experts: usize,
    /// The rows of activations that a token has.
    pub inputs: usize,
    pub status: Region,
}

impl Choices {
    /// For `tokens` that have `used` slots each, and as many rows of activations.
    pub fn new(
        device: &Device,
        ids: &Tensor,
        [tokens, used]: [usize; 2],
        experts: usize,
    ) -> Result<Self> {
        [experts, tokens.saturating_mul(used)].into_iter().try_for_each(check_extent)?;
        let ids = Matrix::new(device, ids, DType::I32, &[tokens, used], "the ids")?;
        Ok(Self { ids, experts, inputs: used, status: device.status()? })
    }

    pub fn slots(&self) -> usize {
        self.ids.rows.count * self.ids.rows.columns
    }

    /// It points into their memory, but doesn't keep that alive.
    pub fn for_kernel(&self) -> experts::Choices {
        experts::Choices {
            ids: self.ids.rows.matrix(),
            used: divisor(self.ids.rows.columns),
            inputs: divisor(self.inputs),
            experts: self.experts as u32,
            status: self.status.global_mut(),
        }
    }

    /// For each slot its expert, or else the value that stands for all of its outputs. The first bad id is reported.
    pub fn for_reference(&self, cpu: &mut Cpu<'_>) -> Result<Vec<std::result::Result<usize, f32>>> {
        let ids = cpu.read_indices(&self.ids.view)?.values;
        let is_bad = |&id: &i64| !(NO_EXPERT.into()..self.experts as i64).contains(&id);
        let bad = ids.iter().copied().find(is_bad);
        let bad =
            bad.map(|index| BadIndex { purpose: BadIndex::READ, index, rows: self.experts as u32 });
        report_bad_index(cpu.0, &self.status, bad);
        Ok(ids
            .iter()
            .map(|id| if is_bad(id) { Err(f32::NAN) } else { usize::try_from(*id).or(Err(0.0)) })
            .collect())
    }
}
