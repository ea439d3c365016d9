//! Putting a tensor together from the values of others.

use std::array::from_fn;

use kernels::rowwise::rearrange::assemble;

use super::arguments::{Operand, thread_per_value};
use super::checks::{any_layout, check_periods, check_same_or_apart};
use crate::error::ensure;
use crate::formats::MOVABLE;
use crate::reference::rowwise::Array;
use crate::tensor::Strided;
use crate::{Device, Result, Tensor, host_buffer};

/// An input, and where it starts in the output.
type Part = (Strided, [usize; 4]);

/// These take F32, F16, BF16 and I32 in any mix, and with any strides. They convert as [`copy`](Self::copy) does.
impl Device {
    /// Fills `y` with copies of `x`, each of whose extents must divide that of `y`.
    pub fn repeat(&self, x: &Tensor, y: &mut Tensor) -> Result<()> {
        let (x, y) = (any_layout(self, x, &MOVABLE, "x")?, any_layout(self, y, &MOVABLE, "y")?);
        check_periods(&x, &y, "x")?;
        self.assemble((x, [0; 4]), true, None, y)
    }

    /// `y` is `x` and then `other` along `dimension`. In all others, the three have the same extents.
    pub fn concat(
        &self,
        x: &Tensor,
        other: &Tensor,
        dimension: usize,
        y: &mut Tensor,
    ) -> Result<()> {
        let (first, second, both) = (x.shape(), other.shape(), y.shape());
        let fits = |d: usize| {
            if d == dimension {
                first[d] + second[d] == both[d]
            } else {
                [first[d], second[d]] == [both[d]; 2]
            }
        };
        ensure!(
            [first.len(), second.len()] == [both.len(); 2]
                && dimension < both.len()
                && (0..both.len()).all(fits),
            Shape,
            "shapes {first:?} and {second:?} don't make {both:?} along dimension {dimension}"
        );
        let mut start = [0; 4];
        start[4 - both.len() + dimension] = first[dimension];
        let (x, other) = (
            any_layout(self, x, &MOVABLE, "x")?,
            any_layout(self, other, &MOVABLE, "the other part")?,
        );
        self.assemble((x, [0; 4]), false, Some((other, start)), any_layout(self, y, &MOVABLE, "y")?)
    }

    /// `y` is `x` with zeros all round: as many `before` it in each dimension, and behind it as many as it takes.
    pub fn pad(&self, x: &Tensor, before: &[usize], y: &mut Tensor) -> Result<()> {
        let (inner, outer) = (x.shape(), y.shape());
        ensure!(
            [inner.len(), before.len()] == [outer.len(); 2]
                && (0..outer.len()).all(|d| before[d].saturating_add(inner[d]) <= outer[d]),
            Shape,
            "shape {inner:?} from {before:?} on doesn't lie inside {outer:?}"
        );
        let mut start = [0; 4];
        start[4 - before.len()..].copy_from_slice(before);
        self.assemble(
            (any_layout(self, x, &MOVABLE, "x")?, start),
            false,
            None,
            any_layout(self, y, &MOVABLE, "y")?,
        )
    }

    /// For parts that lie inside `y`. The first one fills it if it `repeats`.
    pub(super) fn assemble(
        &self,
        (x, x_start): Part,
        repeats: bool,
        other: Option<Part>,
        y: Strided,
    ) -> Result<()> {
        let (other, other_start) = other.unzip();
        check_same_or_apart((&y, "y"), (&x, "x"))?;
        if let Some(other) = &other {
            check_same_or_apart((&y, "y"), (other, "the other part"))?;
        }
        if y.is_empty() {
            return Ok(());
        }
        let (filled, other_start) =
            (if repeats { y.shape } else { x.shape }, other_start.unwrap_or_default());
        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let mut values =
                    Array { shape: y.shape, values: host_buffer(y.shape.iter().product())? };
                values.paste(&cpu.read_as(&x, y.dtype)?, x_start, filled);
                if let Some(other) = &other {
                    values.paste(&cpu.read_as(other, y.dtype)?, other_start, other.shape);
                }
                cpu.write_bits(&y, &values)
            });
        }
        let (partition, config) = thread_per_value(y.shape, &[&x, &other, &y])?;
        let [x_start, other_start] =
            [x_start, other_start].map(|start| from_fn(|d| start[d] as u64));
        self.submit(move |queue| {
            let arguments = (
                x.repeated_to(filled),
                x_start,
                other.scattered(),
                other_start,
                y.scattered_output(),
                partition,
            );
            // SAFETY: the partition is of `y`, and the kernel reads only the places that the parts have.
            unsafe { queue.launch(assemble(), config, arguments) }
        })
    }
}
