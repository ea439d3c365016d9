//! RMSNorm and LayerNorm.

use kernels::accesses;
use kernels::rowwise::norm::{Settings, norm};

use super::arguments::{Operand, fastest, group_per_row, row_fits};
use super::checks::{Output, check_epsilon};
use crate::reference::rowwise::normalize;
use crate::{Device, Result, Tensor};

/// How [`Device::norm`] normalizes a row.
#[derive(Clone, Debug)]
#[must_use]
pub struct Norm {
    pub(crate) centres: bool,
    /// Whether the mean of the squares goes under the root, rather than their sum.
    pub(crate) takes_mean: bool,
    pub(crate) epsilon: f32,
    pub(crate) gain: Option<Tensor>,
    pub(crate) bias: Option<Tensor>,
}

impl Norm {
    /// RMSNorm: `x / √(mean(x²) + epsilon)`.
    pub fn rms(epsilon: f32) -> Self {
        Self { centres: false, takes_mean: true, epsilon, gain: None, bias: None }
    }

    /// LayerNorm: `(x − mean) / √(variance + epsilon)`, with the population's variance.
    pub fn layer(epsilon: f32) -> Self {
        Self { centres: true, ..Self::rms(epsilon) }
    }

    /// Multiplies the result by `gain`, which has a value for each column.
    pub fn gain(self, gain: &Tensor) -> Self {
        Self { gain: Some(gain.clone()), ..self }
    }

    /// Adds `bias`, which has a value for each column, after any gain.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }
}

impl Device {
    /// Normalizes each row of `x`. It works in place.
    ///
    /// The values may be of any finite size, even if their squares are beyond an f32.
    pub fn norm(&self, x: &Tensor, norm: &Norm, y: &mut Tensor) -> Result<()> {
        self.normalize(x, None, norm, y)
    }

    /// `sum = x + residual` and `y = norm(sum)` in one pass, with the results of the two ops apart.
    ///
    /// All four have one shape. Either output may be either input.
    pub fn add_norm(
        &self,
        x: &Tensor,
        residual: &Tensor,
        norm: &Norm,
        sum: &mut Tensor,
        y: &mut Tensor,
    ) -> Result<()> {
        self.normalize(x, Some([residual, sum]), norm, y)
    }

    fn normalize(
        &self,
        x: &Tensor,
        fused: Option<[&Tensor; 2]>,
        options: &Norm,
        y: &Tensor,
    ) -> Result<()> {
        let Norm { centres, epsilon, .. } = *options;
        check_epsilon(epsilon)?;
        let inputs_of = |output: &Output<'_>| -> Result<_> {
            let columns = output.view.shape[3];
            Ok((
                output.input(x, "x")?,
                fused.map(|[residual, _]| output.input(residual, "the residual")).transpose()?,
                output.vector(options.gain.as_ref(), columns, "the gain")?,
                output.vector(options.bias.as_ref(), columns, "the bias")?,
            ))
        };
        let y = Output::new(self, y, "y")?;
        let (x, residual, gain, bias) = inputs_of(&y)?;
        let sum = fused.map(|[_, sum]| Output::new(self, sum, "the sum")).transpose()?;
        if let Some(sum) = &sum {
            inputs_of(sum)?;
            y.check_apart(&sum.view, "the sum")?;
        }
        let (sum, y) = (sum.map(|sum| sum.view), y.view);
        if y.is_empty() {
            return Ok(());
        }

        let squares = if options.takes_mean { y.shape[3] } else { 1 };
        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let mut values = cpu.read(&x)?;
                if let (Some(residual), Some(sum)) = (cpu.read_optional(&residual)?, &sum) {
                    values.zip(&residual, |x, residual| x + residual);
                    cpu.write(sum, &values)?;
                    values = cpu.read(sum)?;
                }
                let weights = [cpu.read_optional(&gain)?, cpu.read_optional(&bias)?];
                normalize(&mut values, centres, squares, epsilon, weights);
                cpu.write(&y, &values)
            });
        }
        let kernel = accesses!(fastest!([&x, &residual, &gain, &bias, &sum, &y], A => {
            if row_fits(y.shape) { norm::<A, true>() } else { norm::<A, false>() }
        }));
        let (partition, config) = group_per_row(y.shape)?;
        self.submit(move |queue| {
            let settings = Settings {
                gain: gain.input().first,
                bias: bias.input().first,
                epsilon,
                per_column: (squares as f32).recip(),
                centres: centres.into(),
            };
            let arguments =
                (x.input(), residual.input(), sum.output(), y.output(), partition, settings);
            // SAFETY: the partition is of the shape that the arrays have, the gain and the bias are as long
            // as a row, and the instance suits their alignment and that length.
            unsafe { queue.launch(kernel, config, arguments) }
        })
    }
}
