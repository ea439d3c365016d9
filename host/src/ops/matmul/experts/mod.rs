//! `y[slot] = x[its token] · w[its expert]ᵀ`.

mod by_slot;
mod grouped;

use super::fused::Fused;
use super::operands::{Destination, Operands};
use super::{cpu, product};
use crate::device::Plan;
use crate::error::ensure;
use crate::ops::experts::{Choices, Matrix};
use crate::ops::matmul::kernel::Activations;
use crate::weight::Resident;
use crate::{Activation, DType, Device, Result, Tensor, Weight};

/// What [`Device::matmul_experts`] does beside the product: `y = activation(x · wᵀ + bias) · (x · upᵀ)`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExpertOptions {
    bias: Option<Tensor>,
    activation: Option<Activation>,
    up: Option<Weight>,
}

impl ExpertOptions {
    /// Adds each expert's own row of F32 `bias[experts, N]`.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Applies an activation.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Multiplies with the product of a second stack of experts, of the first one's type, shape and layout. That makes the
    /// first half of a gated feed-forward one call.
    pub fn up(self, up: &Weight) -> Self {
        Self { up: Some(up.clone()), ..self }
    }
}

/// A product with experts. Its `w` and any second matrix are the first expert's, with the memory of all. Its `y` has a token for each
/// slot, and its bias one for each expert.
#[derive(Clone)]
struct Mixture {
    operands: Operands,
    choices: Choices,
    /// The bytes from one expert's weights to the next one's.
    expert_bytes: usize,
}

impl Device {
    /// Multiplies each token with the experts that it has chosen: `y[t, j] = x[t, j] · w[ids[t, j]]ᵀ`, which is ggml's
    /// `mul_mat_id`. It has the accuracy of [`matmul`](Self::matmul).
    ///
    /// | Operand | Shape | Type |
    /// |---|---|---|
    /// | `x` | `[tokens, 1, K]` if a token's experts share their input, and otherwise `[tokens, used, K]` | F32 |
    /// | `w` | `[experts, N, K]` | any of [`WEIGHT_TYPES`](crate::WEIGHT_TYPES) |
    /// | `ids` | `[tokens, used]` | I32 |
    /// | `y` | `[tokens, used, N]` | F32 |
    ///
    /// The ids are read on the device, so one graph serves any choice. A token may name an expert several times. An id of −1
    /// gives zeros. Any other that names no expert gives NaNs, and is an error of the next `synchronize` or read.
    pub fn matmul_experts(
        &self,
        x: &Tensor,
        w: &Weight,
        ids: &Tensor,
        y: &mut Tensor,
        options: &ExpertOptions,
    ) -> Result<()> {
        w.ggml_type()?;
        let all = w.tensor().strided(self, "the weight")?;
        let ([stacks, experts, n, k], [_, tokens, inputs, _], [.., used]) =
            (all.shape, x.layout().shape, ids.layout().shape);
        ensure!(
            stacks == 1 && experts > 0,
            Shape,
            "the weight has shape {:?}, not [experts, N, K]",
            w.shape()
        );
        ensure!(
            used.is_multiple_of(inputs),
            Shape,
            "a token's {inputs} rows of x can't be repeated for {used} experts"
        );
        let matrix =
            |tensor, shape: &[usize], what| Matrix::new(self, tensor, DType::F32, shape, what);
        let (x, output) =
            (matrix(x, &[tokens, inputs, k], "x")?, matrix(y, &[tokens, used, n], "y")?);
        let bias = options
            .bias
            .as_ref()
            .map(|bias| matrix(bias, &[experts, n], "the bias"))
            .transpose()?;
        let choices = Choices { inputs, ..Choices::new(self, ids, [tokens, used], experts)? };
        output.check_apart([&x, &choices.ids].into_iter().chain(&bias))?;
        let up = options
            .up
            .as_ref()
            .map(|up| up.tensor().strided(self, "the second weight"))
            .transpose()?;
        let are_alike = options.up.iter().all(|up| up.is_like(w))
            && up.iter().all(|up| up.strides == all.strides);
        ensure!(
            are_alike,
            Invalid,
            "two stacks of experts are multiplied together only if they are alike"
        );
        let overlaps =
            up.iter().chain([&all]).any(|weights| weights.region.overlaps(&output.view.region));
        ensure!(!overlaps, Invalid, "the output overlaps the weight");
        if output.rows.is_empty() {
            return Ok(());
        }

        let mut plan = Plan::new(self);
        let matrices =
            [&x, &output, &choices.ids].into_iter().chain(&bias).map(|matrix| &matrix.view);
        matrices.chain(&up).chain([&all]).for_each(|view| plan.keep(&view.region));
        plan.keep(&choices.status);
        let y = Destination {
            bias: bias.map(|bias| bias.rows),
            activation: options.activation,
            ..Destination::bare(output.rows)
        };
        let mut ups = options.up.iter().flat_map(first_expert);
        for (first_row, w) in first_expert(w) {
            let (y, up) =
                (y.map(|rows| rows.some_columns(first_row, w.rows)), ups.next().map(|(_, up)| up));
            let operands = Operands { x: x.rows.clone(), w, y, fused: Fused { norm: None, up } };
            let mixture =
                Mixture { operands, choices: choices.clone(), expert_bytes: all.strides[1] };
            plan.scope(|plan| mixture.plan(plan))?;
        }
        plan.submit()
    }
}

/// The parts of the first expert that are in one layout, each with its first row, and with the memory of all later experts too.
fn first_expert(w: &Weight) -> impl Iterator<Item = (usize, Resident)> {
    let all = w.tensor().layout().region;
    w.residents([0, 0]).into_iter().filter(|(_, part)| part.rows > 0).map(
        move |(first_row, part)| {
            let start = first_row * part.stride;
            (first_row, Resident { region: all.part(start, all.len() - start), ..part })
        },
    )
}

impl Mixture {
    fn plan(mut self, plan: &mut Plan<'_>) -> Result<()> {
        if plan.device.is_reference() {
            plan.push(move |queue| {
                cpu::multiply_experts(queue, &self.operands, &self.choices, self.expert_bytes)
            });
            return Ok(());
        }
        let (is_grouped, columns) = (grouped::pays(plan, &self), self.operands.w.columns);
        let needs_vectors = is_grouped || self.operands.w.dtype().is_quantized() && columns > 0;
        let wanted = if needs_vectors { Activations::AlignedFloats } else { Activations::F32 };
        product::prepare_activations(plan, wanted, columns, &mut self.operands)?;
        if is_grouped { grouped::plan(plan, &self) } else { by_slot::plan(plan, &self) }
    }

    /// For a kernel that takes one matrix. The second finds the first one's result in `y`, as its gate.
    fn one_by_one(&self) -> impl Iterator<Item = Operands> {
        let first = Operands { fused: Fused::default(), ..self.operands.clone() };
        let second = self.operands.fused.up.clone().map(|w| Operands {
            w,
            y: first.y.as_its_own_gate(),
            ..first.clone()
        });
        [first].into_iter().chain(second)
    }
}
