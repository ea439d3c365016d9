//! Arithmetic and activations, value by value.

use bytemuck::Zeroable;
use kernels::accesses;
use kernels::divisor::Divisor;
use kernels::rowwise::map::{Formula, Operation, map};

use super::arguments::{Operand, divisor, fastest, group_per_tile};
use super::checks::{MAX_ROWS, Output};
use crate::error::ensure;
use crate::tensor::Strided;
use crate::{Activation, Device, Result, Tensor, reference};

/// The arithmetic that goes with an activation `f`.
#[derive(Clone, Copy)]
pub enum Arithmetic<'a> {
    None,
    /// `f(x + other)`, with the name that errors give to the other.
    Add(&'a Tensor, &'static str),
    /// `f(x) · other`.
    Multiply(&'a Tensor, &'static str),
    /// `f(factor · x + shift)`.
    Scale([f32; 2]),
}

/// These ops, like the norms, softmax and RoPE, take F32, F16 and BF16 in any mix, and compute in f32.
/// They work in place if the output is the very same view as an input, such as a clone of it.
impl Device {
    /// `y = x + other`. As in ggml, `other` repeats in each dimension in which it is shorter, so each
    /// of its extents must divide that of `x`.
    ///
    /// ```
    /// # let device = qgemm::Device::from_env()?;
    /// let mut x = device.upload(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2])?;
    /// let bias = device.upload(&[10.0_f32, 20.0], &[2])?;
    /// device.add(&x.clone(), &bias, &mut x)?;
    /// assert_eq!(x.to_vec::<f32>()?, [11.0, 22.0, 13.0, 24.0]);
    /// # Ok::<(), qgemm::Error>(())
    /// ```
    pub fn add(&self, x: &Tensor, other: &Tensor, y: &mut Tensor) -> Result<()> {
        self.map(x, Arithmetic::Add(other, "the addend"), None, y)
    }

    /// `y = x · other`, where `other` repeats as in [`add`](Self::add).
    pub fn mul(&self, x: &Tensor, other: &Tensor, y: &mut Tensor) -> Result<()> {
        self.map(x, Arithmetic::Multiply(other, "the factor"), None, y)
    }

    /// `y = factor · x + shift`.
    pub fn scale(&self, x: &Tensor, factor: f32, shift: f32, y: &mut Tensor) -> Result<()> {
        self.map(x, Arithmetic::Scale([factor, shift]), None, y)
    }

    /// `y = activation(x)`.
    pub fn activate(&self, activation: Activation, x: &Tensor, y: &mut Tensor) -> Result<()> {
        self.map(x, Arithmetic::None, Some(activation), y)
    }

    /// `y = activation(x + bias)`, where `bias` repeats as in [`add`](Self::add).
    pub fn activate_biased(
        &self,
        activation: Activation,
        x: &Tensor,
        bias: &Tensor,
        y: &mut Tensor,
    ) -> Result<()> {
        self.map(x, Arithmetic::Add(bias, "the bias"), Some(activation), y)
    }

    /// `y = activation(x) · up`: SwiGLU with [`Activation::Silu`], and GEGLU with either GELU. The two
    /// inputs may be the halves of one tensor's rows.
    pub fn activate_gated(
        &self,
        activation: Activation,
        x: &Tensor,
        up: &Tensor,
        y: &mut Tensor,
    ) -> Result<()> {
        self.map(x, Arithmetic::Multiply(up, "up"), Some(activation), y)
    }

    pub(super) fn map(
        &self,
        x: &Tensor,
        arithmetic: Arithmetic<'_>,
        activation: Option<Activation>,
        y: &Tensor,
    ) -> Result<()> {
        let y = Output::new(self, y, "y")?;
        let x = y.input(x, "x")?;
        let (operation, other, [factor, shift]) = match arithmetic {
            Arithmetic::None => (Operation::NONE, None, [0.0; 2]),
            Arithmetic::Add(other, what) => {
                (Operation::ADD, Some(y.repeated(other, what)?), [0.0; 2])
            }
            Arithmetic::Multiply(other, what) => {
                (Operation::MULTIPLY, Some(y.repeated(other, what)?), [0.0; 2])
            }
            Arithmetic::Scale(numbers) => (Operation::SCALE, None, numbers),
        };
        if x.is_empty() {
            return Ok(());
        }
        let columns = x.shape[3];
        let period = other.as_ref().map(|other| other.shape[3]).filter(|&length| length < columns);
        ensure!(
            period.is_none() || columns <= MAX_ROWS,
            Shape,
            "an operand can repeat along rows of at most {MAX_ROWS} values, not {columns}"
        );

        if self.is_reference() {
            let (y, [factor, shift]) = (y.view, [factor, shift].map(f64::from));
            let f = move |x| activation.map_or(x, |activation| reference::activate(activation, x));
            return self.submit_to_cpu(move |cpu| {
                let mut values = cpu.read(&x)?;
                match cpu.read_optional(&other)? {
                    Some(other) if operation == Operation::ADD => {
                        values.zip(&other, |x, other| f(x + other))
                    }
                    Some(other) => values.zip(&other, |x, other| f(x) * other),
                    None if operation == Operation::SCALE => values.map(|x| f(factor * x + shift)),
                    None => values.map(f),
                }
                cpu.write(&y, &values)
            });
        }

        let (mut x, mut other, mut y) = (x, other, y.view);
        join_rows([&mut x, &mut y].into_iter().chain(&mut other));
        let kernel = accesses!(fastest!([&x, &other, &y], A => map::<A>()));
        let ((partition, config), period) =
            (group_per_tile(y.shape)?, period.map_or(Divisor::zeroed(), divisor));
        let activation = Activation::for_kernel(activation);
        let formula = Formula { operation, activation, factor, shift };
        self.submit(move |queue| {
            let arguments = (x.input(), other.broadcast(), period, y.output(), partition, formula);
            // SAFETY: the partition is of the shape that `x` and `y` have and that `other` fills, and the
            // instance suits their alignment.
            unsafe { queue.launch(kernel, config, arguments) }
        })
    }
}

/// Makes one row of each view if all are packed alike, so that short rows leave no threads idle.
fn join_rows<'a>(views: impl Iterator<Item = &'a mut Strided>) {
    let mut views: smallvec::SmallVec<[_; 3]> = views.collect();
    let shape = views[0].shape;
    if views.iter().all(|view| view.shape == shape && view.is_packed()) {
        views.iter_mut().for_each(|view| view.shape = [1, 1, 1, shape.iter().product()]);
    }
}
