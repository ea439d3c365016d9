//! Checked indices, as the kernels and the reference take them.

use kernels::bad_index::BadIndex;
use kernels::rowwise::claims::{self, Claims, claim_rows};
use kernels::rowwise::indices::Indices;
use simt::{LaunchConfig, warp};

use super::arguments::{Operand, divisor};
use super::checks::Output;
use super::cpu::Cpu;
use crate::device::{Plan, Region, report_bad_index};
use crate::ops::blocks_for;
use crate::reference::host_buffer_from;
use crate::reference::rowwise::Array;
use crate::tensor::Strided;
use crate::{DType, Device, Result, Tensor};

/// What names a row of a table for each row of an array.
#[derive(Clone)]
pub struct RowIndices {
    /// Without them, each row names that of its own number.
    numbers: Option<Strided>,
    /// Those of one batch.
    count: usize,
    table_rows: u32,
    status: Region,
    /// Whether a negative one stands for a row of zeros.
    pub has_padding: bool,
}

impl RowIndices {
    /// An index for each of `rows`, into a table of `table_rows`, which have been checked to be under 2³¹.
    pub fn new(
        device: &Device,
        output: &Output<'_>,
        (tensor, what): (Option<&Tensor>, &str),
        rows: [usize; 3],
        table_rows: usize,
    ) -> Result<Self> {
        let checked = |tensor| output.indices(tensor, &[DType::I32, DType::I64], rows, what);
        Ok(Self {
            numbers: tensor.map(checked).transpose()?,
            count: rows[2],
            table_rows: table_rows as u32,
            status: device.status()?,
            has_padding: false,
        })
    }

    /// It points into their memory, but doesn't keep that alive.
    pub fn for_kernel(&self) -> Indices {
        Indices {
            numbers: self.numbers.broadcast(),
            status: self.status.global_mut(),
            table_rows: self.table_rows,
            has_padding: self.has_padding.into(),
        }
    }

    /// Their values. The first that is outside the table is reported, as being for this `purpose`.
    pub fn for_reference(&self, cpu: &mut Cpu<'_>, purpose: u32) -> Result<Array<i64>> {
        let (count, rows) = (self.count, self.table_rows);
        let indices = match &self.numbers {
            Some(numbers) => cpu.read_indices(numbers)?,
            None => {
                Array { shape: [1, 1, count, 1], values: host_buffer_from(count, |i| i as i64)? }
            }
        };
        let allowed = if self.has_padding { i64::MIN } else { 0 }..i64::from(rows);
        let bad = indices.values.iter().find(|index| !allowed.contains(index));
        report_bad_index(cpu.0, &self.status, bad.map(|&index| BadIndex { purpose, index, rows }));
        Ok(indices)
    }

    /// Adds to `plan` whatever it takes to tell which index is the last to name its row. The plan must
    /// keep the indices alive.
    pub fn claim_rows(&self, plan: &mut Plan<'_>) -> Result<Claims> {
        /// Beyond this, a second launch takes less time than one block would.
        const MOST_FOR_ONE_BLOCK: usize = 4 * claims::THREADS as usize;
        let [a, b, count, _] = self.numbers.as_ref().map_or([0; 4], |numbers| numbers.shape);
        if count <= if a * b == 1 { claims::MOST_UNCLAIMED } else { claims::FEW } as usize {
            return Ok(Claims { slots: Default::default(), bits: 0, count: count as u32 });
        }
        let bits = (2 * count).next_power_of_two().ilog2();
        let slots = plan.scratch((a * b * size_of::<u32>()) << bits)?.global_mut();
        let claims = Claims { slots, bits, count: count as u32 };
        let threads = (count as u32).next_multiple_of(warp::SIZE).min(claims::THREADS);
        let (blocks_per_batch, launches): (_, &[_]) = if count <= MOST_FOR_ONE_BLOCK {
            (1, &[(1, 1)])
        } else {
            (count.div_ceil(threads as usize), &[(1, 0), (0, 1)])
        };
        let config =
            LaunchConfig::new(blocks_for(a * b * blocks_per_batch, 1)?, threads).overlapping();
        for &(clears, fills) in launches {
            let arguments = (self.for_kernel(), claims, divisor(blocks_per_batch), clears, fills);
            // SAFETY: each batch of the indices has its blocks, and a table with room to spare.
            unsafe { plan.launch(claim_rows(), config, arguments) };
        }
        Ok(claims)
    }
}
