//! What the graph of ops can have a matmul take in: the norm before it, and a second matrix.

use compat::DType;
use kernels::formats::layout::GROUP_ROWS;
use kernels::matmul::fusion::Fusion;
use kernels::matmul::prologue::norm::RmsNorm;
use simt::Global;

use crate::device::Region;
use crate::error::ensure;
use crate::tensor::{Rows, Strided};
use crate::weight::Resident;
use crate::{Device, MatmulKernel, Result, Tensor, Weight};

/// The parts, as the caller has them.
#[derive(Clone, Debug, Default)]
pub struct FusedOptions {
    /// The gains and the epsilon of an RMSNorm of `x`.
    pub norm: Option<(Tensor, f32)>,
    /// Weights whose product with `x` is the gate. There is then no other gate, and no residual.
    pub up: Option<Weight>,
}

/// The same, checked.
#[derive(Clone, Default)]
pub struct Fused {
    pub norm: Option<(Rows, f32)>,
    pub up: Option<Resident>,
}

impl Fused {
    pub fn new(
        device: &Device,
        options: &FusedOptions,
        x: &Strided,
        w: &Weight,
        y: &Strided,
    ) -> Result<Self> {
        let mut fused = Self::default();
        if let Some((gain, epsilon)) = &options.norm {
            let gain = gain.strided(device, "the gain")?;
            let fits = gain.shape == [1, 1, 1, w.columns()] && gain.dtype == DType::F32;
            let is_usable = fits && is_aligned(&gain) && *epsilon >= 0.0;
            ensure!(is_usable, Invalid, "a fused norm needs an aligned F32 gain for each column");
            fused.norm = Some((gain.matrix([0, 0]), *epsilon));
        }
        if let Some(up) = &options.up {
            ensure!(
                up.is_like(w),
                Invalid,
                "two matrices are multiplied together only if they are alike"
            );
            ensure!(y.dtype == DType::F32, Invalid, "the product with two matrices is F32");
            up.tensor().strided(device, "the second weight")?;
            fused.up =
                up.residents([0, 0]).into_iter().map(|(_, part)| part).find(|part| part.rows > 0);
        }
        let overlaps = fused.regions().any(|region| region.overlaps(&y.region));
        ensure!(!overlaps, Invalid, "the output overlaps what is fused into the matmul");
        let is_plain = is_aligned(x) && !x.dtype.is_quantized() && x.shape[..2] == [1, 1];
        ensure!(is_plain || fused.is_empty(), Invalid, "fusing needs one aligned matrix of floats");
        Ok(fused)
    }

    pub fn is_empty(&self) -> bool {
        self.regions().next().is_none()
    }

    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        let gains = self.norm.iter().map(|(gain, _)| &gain.region);
        gains.chain(self.up.iter().map(|up| &up.region))
    }

    pub fn matrices(&self) -> u32 {
        1 + u32::from(self.up.is_some())
    }

    pub fn for_kernel(&self) -> Fusion {
        let norm = self
            .norm
            .as_ref()
            .map(|(gain, epsilon)| RmsNorm { gain: gain.region.global(), epsilon: *epsilon });
        let up = self.up.as_ref().map_or_else(Global::default, |up| up.region.global());
        Fusion { norm: norm.unwrap_or_default(), up, ..Fusion::default() }
    }
}

fn is_aligned(floats: &Strided) -> bool {
    let is_one_row = floats.shape[2] == 1;
    floats.region.address().is_multiple_of(16)
        && (is_one_row || floats.strides[2].is_multiple_of(16))
}

impl Device {
    /// Whether the matmul of these `tokens` with `w` has kernels that can take the parts in.
    pub(crate) fn can_fuse(&self, x: DType, tokens: usize, w: &Weight) -> bool {
        use MatmulKernel::{GemmMma, GemmWgmma, GemvDirect, GemvDp2a, GemvMma};
        /// llama.cpp's usual batch. Fusing may move a value to memory that its owner has not reckoned with, which mustn't grow without end.
        const MOST_TOKENS: usize = 512;
        let is_one_matrix =
            !w.is_batch() && w.ggml_type().is_ok() && w.rows() > 0 && w.columns() > 0;
        let is_all_tiled = w.is_tiled() && w.rows().is_multiple_of(GROUP_ROWS as usize);
        let has_the_kernel = match self.matmul_kernel(x, tokens, w) {
            // The `cpu` device has no launches to save, but it lets the passes be tested.
            None => true,
            Some(GemvDp2a | GemvDirect) => is_all_tiled,
            Some(GemvMma | GemmMma | GemmWgmma) => {
                let needs_no_panels =
                    w.layout().suits_tensor_cores(w.columns()) && !w.format().is_rare();
                is_all_tiled && x == DType::F32 && needs_no_panels
            }
            Some(_) => false,
        };
        is_one_matrix && tokens <= MOST_TOKENS && has_the_kernel
    }
}
