//! Choosing experts.

use kernels::rowwise::experts::route::{Settings, route};
use simt::{Global, LaunchConfig, warp};

use super::Matrix;
use crate::error::ensure;
use crate::reference::experts::{self as reference, RoutingSettings, Scores};
use crate::reference::rowwise::Array;
use crate::{DType, Device, Result, Tensor};

/// Three words for each must fit in a block's shared memory.
const MOST_EXPERTS: usize = 4096;

/// How [`Device::route`] chooses a token's experts: those with the best scores, which are also their weights.
#[derive(Clone, Debug)]
#[must_use]
pub struct Routing {
    pub(crate) settings: RoutingSettings,
    pub(crate) bias: Option<Tensor>,
}

impl Routing {
    /// The scores are the logits as they are.
    pub fn logits() -> Self {
        Self::new(Scores::Logits)
    }

    /// They are the softmax of the logits.
    pub fn softmax() -> Self {
        Self::new(Scores::Softmax)
    }

    /// Each is the sigmoid of its logit.
    pub fn sigmoid() -> Self {
        Self::new(Scores::Sigmoid)
    }

    fn new(scores: Scores) -> Self {
        let settings = RoutingSettings {
            scores,
            groups: 1,
            groups_used: 1,
            softmax_of_chosen: false,
            least_sum: None,
            scale: 1.0,
        };
        Self { settings, bias: None }
    }

    /// Adds an F32 to each expert's score for choosing it, but not for weighing it.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Takes the experts as up to 32 equal `groups` of neighbours, and chooses only from the `used` ones whose best two have the
    /// greatest sum.
    pub fn groups(mut self, groups: usize, used: usize) -> Self {
        (self.settings.groups, self.settings.groups_used) = (groups, used);
        self
    }

    /// Makes the weights the softmax of the chosen scores.
    pub fn softmax_of_chosen(mut self) -> Self {
        self.settings.softmax_of_chosen = true;
        self
    }

    /// Then divides them by their sum, or by `least_sum` if that is more.
    pub fn normalized(mut self, least_sum: f32) -> Self {
        self.settings.least_sum = Some(least_sum);
        self
    }

    /// And last multiplies them by `scale`.
    pub fn scale(mut self, scale: f32) -> Self {
        self.settings.scale = scale;
        self
    }
}

impl Device {
    /// From F32 `logits[tokens, experts]`, writes the I32 `ids[tokens, used]` of each token's experts, best first, and their F32
    /// `weights` of the same shape.
    ///
    /// Ties and NaNs are ordered as by [`argsort`](Self::argsort), so a token's ids are always distinct and in range.
    pub fn route(
        &self,
        logits: &Tensor,
        routing: &Routing,
        ids: &mut Tensor,
        weights: &mut Tensor,
    ) -> Result<()> {
        let ([.., tokens, experts], [.., used], settings) =
            (logits.layout().shape, ids.layout().shape, routing.settings);
        let RoutingSettings { groups, groups_used, .. } = settings;
        ensure!(
            experts <= MOST_EXPERTS,
            Shape,
            "can choose among at most {MOST_EXPERTS} experts, not {experts}"
        );
        let are_groups = (1..=warp::SIZE as usize).contains(&groups)
            && experts.is_multiple_of(groups)
            && groups_used <= groups;
        ensure!(
            are_groups,
            Invalid,
            "can't use {groups_used} of {groups} equal groups of {experts} experts"
        );
        let allowed = experts / groups * groups_used;
        ensure!(used <= allowed, Shape, "can't choose {used} of {allowed} experts");
        let logits = Matrix::new(self, logits, DType::F32, &[tokens, experts], "the logits")?;
        let bias = routing
            .bias
            .as_ref()
            .map(|bias| Matrix::new(self, bias, DType::F32, &[experts], "the bias"))
            .transpose()?;
        let ids = Matrix::new(self, ids, DType::I32, &[tokens, used], "the ids")?;
        let weights = Matrix::new(self, weights, DType::F32, &[tokens, used], "the weights")?;
        ids.check_apart([&logits, &weights].into_iter().chain(&bias))?;
        weights.check_apart([&logits].into_iter().chain(&bias))?;
        if ids.rows.is_empty() {
            return Ok(());
        }

        if self.is_reference() {
            return self.submit_to_cpu(move |cpu| {
                let (logits, bias) = (
                    cpu.read(&logits.view)?,
                    bias.as_ref().map(|bias| cpu.read(&bias.view)).transpose()?,
                );
                let of_token = |logits| {
                    reference::route(
                        logits,
                        bias.as_ref().map(|bias| &bias.values[..]),
                        used,
                        settings,
                    )
                };
                let (chosen, values) = logits
                    .values
                    .chunks(experts)
                    .flat_map(of_token)
                    .map(|(id, weight)| (id as u32, weight))
                    .unzip();
                cpu.write_bits(&ids.view, &Array { shape: ids.view.shape, values: chosen })?;
                cpu.write(&weights.view, &Array { shape: ids.view.shape, values })
            });
        }
        let config = LaunchConfig::new(tokens as u32, warp::SIZE)
            .shared_bytes(((2 * experts + used) * size_of::<f32>()) as u32);
        self.submit(move |queue| {
            let settings = Settings {
                takes_softmax: (settings.scores == Scores::Softmax).into(),
                takes_sigmoid: (settings.scores == Scores::Sigmoid).into(),
                bias: bias.as_ref().map_or_else(Global::default, |bias| bias.rows.region.global()),
                groups: groups as u32,
                groups_used: groups_used as u32,
                softmax_of_chosen: settings.softmax_of_chosen.into(),
                normalizes: settings.least_sum.is_some().into(),
                least_sum: settings.least_sum.unwrap_or_default(),
                scale: settings.scale,
            };
            let arguments =
                (logits.rows.matrix(), ids.rows.matrix_mut(), weights.rows.matrix_mut(), settings);
            // SAFETY: the shapes fit together, enough experts can be chosen, and the launch is as the kernel documents it.
            unsafe { queue.launch(route(), config.overlapping(), arguments) }
        })
    }
}
