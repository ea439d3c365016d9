//! The tensors of one GPTQ layer.

use compat::DType;
use compat::gguf::TensorView;

use super::{GptqVersion, StoredZeros};
use crate::{Error, Result};

/// How many codes, or zeros, GPTQ packs into an I32. The first is in the lowest four bits.
pub const CODES_PER_WORD: usize = 8;

pub(super) const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// A 4-bit layer of K inputs and N outputs, as GPTQ stores it.
#[derive(Clone, Copy, Debug)]
pub struct Layer<'a> {
    /// The codes, as I32 `[K/8, N]`.
    pub qweight: TensorView<'a>,
    /// Floats `[groups, N]`.
    pub scales: TensorView<'a>,
    /// The zeros, as I32 `[groups, N/8]`.
    pub qzeros: TensorView<'a>,
    /// How `qzeros` holds them.
    pub version: GptqVersion,
    /// The group of each input, as I32 `[K]`.
    pub g_idx: Option<TensorView<'a>>,
    /// Without a `g_idx`, how many neighbouring inputs make a group, if that is known.
    pub group_size: Option<usize>,
}

/// The sizes that a layer's tensors agree on.
#[derive(Clone, Copy, Debug)]
pub struct Extents {
    /// K, in whole words, of which a `g_idx` may leave the last few codes unused.
    pub inputs: usize,
    /// N.
    pub outputs: usize,
    /// How many groups each output has.
    pub groups: usize,
}

impl<'a> Layer<'a> {
    /// A layer that says nothing of its groups.
    pub fn new(
        qweight: TensorView<'a>,
        scales: TensorView<'a>,
        qzeros: TensorView<'a>,
        version: GptqVersion,
    ) -> Self {
        Self { qweight, scales, qzeros, version, g_idx: None, group_size: None }
    }

    /// Its sizes, or why the types or the shapes of its tensors are not those of a layer.
    pub fn extents(&self) -> Result<Extents> {
        require_type("qweight", self.qweight, &[DType::I32])?;
        require_type("qzeros", self.qzeros, &[DType::I32])?;
        require_type("scales", self.scales, &FLOATS)?;
        if let Some(g_idx) = self.g_idx {
            require_type("g_idx", g_idx, &[DType::I32])?;
        }
        match [self.qweight.shape(), self.scales.shape(), self.qzeros.shape()] {
            [&[words, outputs], &[groups, scales], zeros]
                if scales == outputs && zeros == [groups, outputs.div_ceil(CODES_PER_WORD)] =>
            {
                Ok(Extents { inputs: words.saturating_mul(CODES_PER_WORD), outputs, groups })
            }
            [qweight, scales, qzeros] => Err(Error::Shape(format!(
                "4-bit GPTQ has `qweight` [K/8, N], `scales` [groups, N] and `qzeros` [groups, N/8], \
                 but these are {qweight:?}, {scales:?} and {qzeros:?}"
            ))),
        }
    }

    /// Reads `qzeros`.
    pub fn zeros(&self) -> Result<StoredZeros<'a>> {
        Ok(StoredZeros { outputs: self.extents()?.outputs, bytes: self.qzeros.read()? })
    }
}

/// Fails unless `tensor`, which is a layer's `part`, has one of `types`.
pub(super) fn require_type(part: &str, tensor: TensorView<'_>, types: &[DType]) -> Result<()> {
    let dtype = tensor.dtype();
    if types.contains(&dtype) {
        return Ok(());
    }
    let choices = Vec::from_iter(types.iter().map(|dtype| dtype.name())).join(", ");
    Err(Error::Unsupported(format!("can't read `{part}` as {dtype}; the choices are {choices}")))
}
