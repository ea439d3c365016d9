//! The rarer elementwise ops.

use kernels::rowwise::functions::{Formula, evaluate};

use super::arguments::{Operand, thread_per_value};
use super::checks::{any_layout, check_periods, check_same_or_apart};
use crate::error::ensure;
use crate::formats::FLOATS;
use crate::reference::rowwise::Array;
use crate::{Device, Function, Operator, Result, Tensor, reference};

/// These take F32, F16 and BF16 in any mix, and with any strides. They compute in f32, and work in place.
impl Device {
    /// `y = function(x)`.
    pub fn apply(&self, function: Function, x: &Tensor, y: &mut Tensor) -> Result<()> {
        self.evaluate(
            function.for_kernel(),
            move |x, _| reference::apply(function, x),
            [Some(x), None],
            y,
        )
    }

    /// `y = operator(x, other)`, where `other` repeats as in [`add`](Self::add).
    pub fn combine(
        &self,
        operator: Operator,
        x: &Tensor,
        other: &Tensor,
        y: &mut Tensor,
    ) -> Result<()> {
        let formula = move |x, other| reference::combine(operator, x, other);
        self.evaluate(operator.for_kernel(), formula, [Some(x), Some(other)], y)
    }

    /// Sets each value of `y` to `start + step · column`. With a step of zero, all are the same.
    pub fn fill(&self, start: f32, step: f32, y: &mut Tensor) -> Result<()> {
        let formula = move |column, _| f64::from(start) + f64::from(step) * column;
        self.evaluate(Formula::count(start, step), formula, [None, None], y)
    }

    /// Without `x`, a value's column stands for it.
    fn evaluate(
        &self,
        formula: Formula,
        on_cpu: impl Fn(f64, f64) -> f64 + Send + Sync + 'static,
        [x, other]: [Option<&Tensor>; 2],
        y: &Tensor,
    ) -> Result<()> {
        let (ours, theirs) = (y.shape(), x.unwrap_or(y).shape());
        ensure!(ours == theirs, Shape, "x has shape {theirs:?}, but y has {ours:?}");
        let y = any_layout(self, y, &FLOATS, "y")?;
        let input = |tensor: Option<&Tensor>, what| -> Result<_> {
            let Some(tensor) = tensor else { return Ok(None) };
            let input = any_layout(self, tensor, &FLOATS, what)?;
            check_periods(&input, &y, what)?;
            check_same_or_apart((&y, "y"), (&input, what)).map(|()| Some(input))
        };
        let (x, other) = (input(x, "x")?, input(other, "the other operand")?);
        if y.is_empty() {
            return Ok(());
        }
        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let mut values =
                    cpu.read_optional(&x)?.map_or_else(|| Array::of_columns(y.shape), Ok)?;
                match cpu.read_optional(&other)? {
                    Some(other) => values.zip(&other, &on_cpu),
                    None => values.map(|x| on_cpu(x, 0.0)),
                }
                cpu.write(&y, &values)
            });
        }
        let (partition, config) = thread_per_value(y.shape, &[&x, &other, &y])?;
        self.submit(move |queue| {
            let arguments = (
                x.scattered(),
                other.repeated_to(y.shape),
                y.scattered_output(),
                partition,
                formula,
            );
            // SAFETY: the partition is of the shape that `x` and `y` have, and that `other` fills.
            unsafe { queue.launch(evaluate(), config, arguments) }
        })
    }
}
